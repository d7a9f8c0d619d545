"""The other sides of bench.py's ratios. `python experiments/rivals.py NAME SIZE` prints steps a second."""

import sys
import time
from functools import partial
from importlib.resources import files


def mj_step(steps: int) -> float:
    """A step's cost depends on the contacts, so the robot gets random torques, and resets off the clock."""
    import mujoco
    import numpy as np

    model = mujoco.MjModel.from_xml_path(str(files("gymnasium") / "envs/mujoco/assets/hopper.xml"))
    data, spent = mujoco.MjData(model), 0.0
    for torques in np.random.default_rng(0).uniform(-1, 1, (steps, model.nu)):
        data.ctrl = torques
        start = time.perf_counter()
        mujoco.mj_step(model, data, 4)
        spent += time.perf_counter() - start
        if data.qpos[1] < 0.7 or abs(data.qpos[2]) > 0.2:
            mujoco.mj_resetData(model, data)
    return steps / spent


def cartpole(steps: int) -> float:
    import gymnasium
    import numpy as np

    env, actions = gymnasium.make("CartPole-v1"), np.random.default_rng(0).integers(2, size=steps).tolist()
    env.reset(seed=0)
    start = time.perf_counter()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    return steps / (time.perf_counter() - start)


def rate(model, warm_up: int, steps: int) -> float:
    model.learn(warm_up)
    start = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return steps / (time.perf_counter() - start)


def ppo(epochs: int) -> float:
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    model = PPO("MlpPolicy", make_vec_env("CartPole-v1", 16), n_steps=512, batch_size=512, n_epochs=10, seed=0)
    return rate(model, 8192, 8192 * epochs)


def recurrent_ppo(epochs: int) -> float:
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env

    settings = {"n_steps": 128, "batch_size": 512, "n_epochs": 4, "policy_kwargs": {"lstm_hidden_size": 64}}
    return rate(RecurrentPPO("MlpLstmPolicy", make_vec_env("CartPole-v1", 16), seed=0, **settings), 2048, 2048 * epochs)


def off_policy(name: str, width: int, batch_size: int, steps: int) -> float:
    import stable_baselines3

    settings = {"learning_starts": 200, "batch_size": batch_size, "policy_kwargs": {"net_arch": [width, width]}}
    return rate(getattr(stable_baselines3, name)("MlpPolicy", "Pendulum-v1", seed=0, **settings), 210, steps)


def point_goal(episodes: int) -> float:
    """Safety-Gymnasium's own task, with random actions and with its resets. This needs that package's Python."""
    import safety_gymnasium

    env = safety_gymnasium.make("SafetyPointGoal1-v0")
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(1000)]
    start = time.perf_counter()
    for _ in range(episodes):
        env.reset()
        for action in actions:
            env.step(action)
    return episodes * len(actions) / (time.perf_counter() - start)


if __name__ == "__main__":
    sides = {
        "mj_step": mj_step,
        "cartpole": cartpole,
        "point_goal": point_goal,
        "ppo": ppo,
        "recurrent_ppo": recurrent_ppo,
        "ddpg_small": partial(off_policy, "DDPG", 64, 128),
        "ddpg_large": partial(off_policy, "DDPG", 256, 256),
        "sac_small": partial(off_policy, "SAC", 64, 128),
        "sac_large": partial(off_policy, "SAC", 256, 256),
    }
    print(sides[sys.argv[1]](int(sys.argv[2])))
