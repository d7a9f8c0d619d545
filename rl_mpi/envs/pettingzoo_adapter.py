"""Any environment with PettingZoo's parallel API as a task."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from rl_mpi.envs.costs import CostCheck, as_limit, count_costs
from rl_mpi.envs.global_random import Trial
from rl_mpi.envs.spaces import describe
from rl_mpi.envs.task import Simulators, Step, Task, TaskSpec, declared_frame_rate, separate_copies
from rl_mpi.envs.team import Status, TeamCodec
from rl_mpi.seeding import Purpose, generator


def pettingzoo_task(name: str, probe: Any, make: Callable[[], Any], max_ep_len: int | None) -> Task:
    """The task whose copies come from `make`. `probe` is one of them, and is used up."""
    observations = spaces.Dict([(agent, probe.observation_space(agent)) for agent in probe.possible_agents])
    actions = spaces.Dict([(agent, probe.action_space(agent)) for agent in probe.possible_agents])
    describe(observations)
    with (trial := Trial()):
        num_costs = count_costs(name, _reported_costs(probe, TeamCodec(actions)))
    spec = TaskSpec(
        observations,
        actions,
        num_costs=num_costs,
        cost_limit=as_limit(getattr(probe, "cost_limit", getattr(probe.unwrapped, "cost_limit", None))),
        max_ep_len=max_ep_len,
        multi_agent=True,
    )
    probe.close()
    return Task(name, spec, partial(PettingZooSimulators, trial.seeded(make), spec))


class PettingZooSimulators(Simulators):
    """An episode lasts while any agent acts. The team's cost is the sum of those in the agents' infos."""

    def __init__(self, make: Callable[[], Any], spec: TaskSpec, size: int) -> None:
        self._envs = separate_copies(make, size)
        self.frame_rate = declared_frame_rate(self._envs)
        self._team, self._num_costs, self._check = spec.team, spec.num_costs, CostCheck(spec.num_costs)
        self._lots = np.zeros((size, spec.num_rewards), dtype=np.float32)

    def reset(self, row: int, seed: int) -> np.ndarray:
        env = self._envs[row]
        observations, _ = env.reset(seed=seed)
        self._lots[row] = self._team.draw_lots(generator(seed, Purpose.LOTS))
        return self._team.encode(observations, dict.fromkeys(env.agents, Status.ACTING), self._lots[row])

    def step(self, rows: np.ndarray, actions: Any) -> Step:
        outcomes = [self._step(row, action) for row, action in zip(rows, actions, strict=True)]
        return Step(*map(np.array, zip(*outcomes, strict=True)))

    def draw(self, row: int) -> Any:
        return self._envs[row].render()

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _step(self, row: int, actions: dict[Any, Any]) -> tuple[Any, ...]:
        self.turn_of(row)
        env, acting = self._envs[row], list(self._envs[row].agents)
        observations, rewards, terminated, truncated, infos = env.step({agent: actions[agent] for agent in acting})
        status = dict.fromkeys((a for a in acting if truncated[a] and not terminated[a]), Status.TRUNCATED)
        status |= dict.fromkeys(env.agents, Status.ACTING)
        reward = [float(rewards.get(agent, 0)) for agent in self._team.agents]
        cost = sum(filter(self._check.accepts, _costs(infos)), np.zeros(self._num_costs))
        observation = self._team.encode(observations, status, self._lots[row])
        return observation, reward, cost, not status, bool(status) and not env.agents


def _costs(infos: dict[Any, Any]) -> list[Any]:
    return [info["cost"] for info in infos.values() if isinstance(info, dict) and "cost" in info]


def _reported_costs(env: Any, codec: TeamCodec) -> Iterator[Any]:
    rng = np.random.default_rng(0)
    while True:
        env.reset(seed=0)
        yield None
        while env.agents:
            (actions,) = codec.decode(rng.uniform(-1, 1, (1, codec.size)))
            yield next(iter(_costs(env.step({agent: actions[agent] for agent in env.agents})[-1])), None)
