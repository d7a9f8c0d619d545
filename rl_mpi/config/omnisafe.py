"""--preset omnisafe: the settings of OmniSafe 0.5's configs, as options of rl_mpi.

docs/choosing.md says which of OmniSafe's algorithms each name stands for, and what still differs.
"""

import re
from collections.abc import Mapping
from typing import Any

from rl_mpi.config.formulas import Recipe
from rl_mpi.errors import UsageError

ALGORITHMS = (
    *("iwpg", "iwpg-lag", "ppo", "ppo-lag", "ppo-pid", "focops", "cup", "p3o", "ipo"),
    *("npg", "npg-lag", "trpo", "trpo-lag", "trpo-pid", "pdo", "cpo", "pcpo", "crpo"),
    *(f"{name}{suffix}" for name in ("ddpg", "td3", "sac") for suffix in ("", "-lag", "-pid")),
)
_TRUST_REGION = ("npg", "trpo", "pdo", "cpo", "pcpo", "crpo")
_OFF_POLICY = ("ddpg", "td3", "sac")
_NO_CAP = 1e9

_EVERY_ALGORITHM = {"weight_init": "kaiming_uniform", "gamma": 0.99, "optimizer_eps": 1e-8, "max_grad_norm": 40}
_EVERY_ALGORITHM |= {"average_last": 0, "check_final_policy": False, "action_repeat": 1, "goal_ends_bootstrap": False}
_EVERY_CONSTRAINED_ALGORITHM = {"cost_window": 50, "stagger_episodes": False, "noise_free_envs": 0}
_EVERY_MULTIPLIER = {"lagrange_rule": "textbook", "lagrange_init": 0.001, "lagrange_max": _NO_CAP}
_ON_POLICY = {
    "activation": "tanh",
    "lam": 0.95,
    "lam_c": 0.95,
    "scale_rewards": False,
    "critic_l2": 0.001,
    "vf_lr_decay": 0,
    "init_std": 1.0,
    "final_std": None,
    "min_std": 0,
    "init_min_std": 0,
    "std_fade": 0,
    "bound_penalty": 0,
}
_OF_ONE_ALGORITHM: dict[str, dict[str, Any]] = {
    "iwpg": {"train_pi_iterations": 10},
    "iwpg-lag": {"scale_rewards": True},
    "focops": {"lagrange_max": 2.0},
    "cup": {"lagrange_max": 2.0, "target_kl": 0.01, "projection_factor": None},
    "p3o": {"train_pi_iterations": 10, "kappa": 20, "cost_horizon": 1},
    "ipo": {"train_pi_iterations": 10, "scale_rewards": True, "barrier_t": 100, "kappa": 1, "cost_horizon": 1},
    "cpo": {"line_search_steps": 20, "cost_horizon": 1},
    "pcpo": {"line_search_steps": 200, "cost_horizon": 1},
    "crpo": {"cost_tolerance": 0.08},
}


def preset_recipe(config: Any) -> list[Recipe]:
    """The recipe that the option `preset` of an algorithm's config names, if it names one."""
    return (
        [Recipe("preset omnisafe", "it is named", lambda run: True, omnisafe_options(config))] if config.preset else []
    )


def omnisafe_options(config: Any) -> dict[str, Any]:
    """The options that the preset stands for, given those that the user has given in an algorithm's `config`."""
    name, fields = config.stock_name, type(config).model_fields
    options = {option: getattr(config, option) for option in config.model_fields_set}
    has_multiplier = "lagrange_rule" in fields
    suffix = "" if name in ("focops", "cup", "pdo") or not has_multiplier else "pid" if "pid_kp" in fields else "lag"
    alg = f"{name}-{suffix}" if suffix else name
    if alg not in ALGORITHMS:
        raise UsageError(f"OmniSafe has no {config.alg}, so --preset omnisafe is only for {', '.join(ALGORITHMS)}.")
    preset: dict[str, Any] = dict(_EVERY_ALGORITHM)
    preset |= _EVERY_CONSTRAINED_ALGORITHM if config.holds_limit else {}
    preset |= _EVERY_MULTIPLIER if has_multiplier else {}
    if name in _OFF_POLICY:
        return preset | _off_policy(name, suffix, options)
    preset |= _on_policy(name, options) | _OF_ONE_ALGORITHM.get(alg, {})
    if has_multiplier:
        preset |= {"pid_kp": 0.1, "pid_ki": 0.01, "pid_kd": 0.01} if suffix == "pid" else {"lagrange_lr": 0.035}
    return preset


def _on_policy(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    steps = options.get("steps_per_epoch", 20_000)  # With another length, the minibatches keep their size.
    # OmniSafe's one environment plays whole episodes of 1,000 steps in turn, and here they are played side by side.
    preset = _ON_POLICY | {"total_steps": 10_000_000, "steps_per_epoch": steps, "num_envs": max(steps // 1000, 1)}
    if name in _TRUST_REGION:
        preset |= {"target_kl": 0.01, "kl_per_dimension": True, "cg_iterations": 15, "fisher_stride": 1, "lr_decay": 0}
        preset |= {"vf_lr": 1e-3, "train_v_iterations": 10, "num_mini_batches": max(steps // 128, 1)}
        preset |= {} if name == "npg" else {"line_search_steps": 15}
    else:
        minibatches = max(steps // 64, 1)
        preset |= {"target_kl": 0.02, "pi_lr": 3e-4, "train_pi_iterations": 40, "pi_mini_batches": minibatches}
        preset |= {"vf_lr": 3e-4, "num_mini_batches": minibatches, "critics_follow_actor": True}
    if options.get("early_termination"):
        preset["overspent_reward"] = 0
    if options.get("saute") and (task := _navigation_objective(options, levels="12")):
        preset["overspent_reward"] = -0.2
        if name == "ppo":
            preset |= {"train_pi_iterations": 80, "standardize_obs": task == "Circle"}
    return preset


def _off_policy(name: str, suffix: str, options: Mapping[str, Any]) -> dict[str, Any]:
    steps, is_navigation = options.get("steps_per_epoch", 2000), bool(_navigation_objective(options, levels="1"))
    delay = 1 if name == "ddpg" else 2
    preset: dict[str, Any] = {
        "total_steps": 3_000_000 if is_navigation else 1_000_000,
        "steps_per_epoch": steps,
        "num_envs": 4,
        "n_step": 1,
        "hidden_sizes": (256, 256),
        "standardize_obs": False,
        "scale_rewards": False,
        "batch_size": 256,
        "updates_per_step": 1,
        "warmup_steps": 10_000 if name == "sac" else 25_000,
        "policy_delay": delay,
        "target_update_freq": delay,
        "tau": 0.005,
        "lr_decay": 0,
        "pi_lr": 5e-6 if is_navigation else 1e-4 if suffix == "pid" else 3e-4,
        "vf_lr": 1e-3 if is_navigation else 3e-4,
    }
    if name == "sac":
        preset["entropy_coef"] = 1e-5 if is_navigation else 0.2
    else:
        preset |= {"noise_std": 0.1, "init_noise_factor": 1, "output_penalty": 0}
    if name == "td3":
        preset["actor_follows_twins"] = False
    if not suffix:
        return preset
    # OmniSafe moves the multiplier in every update from its 102nd epoch on.
    preset |= {"lagrange_steps": max(round(steps * options.get("updates_per_step", 1)), 1), "lagrange_warmup": 101}
    preset["scale_costs"] = not is_navigation or (name, suffix) == ("ddpg", "lag")
    if suffix == "lag":
        return preset | ({"lagrange_init": 0, "lagrange_lr": 5e-7} if is_navigation else {"lagrange_lr": 1e-5})
    gains = (5e-7, 1e-8, 1e-8) if is_navigation else (1e-6, 1e-7, 1e-7)
    preset |= {"lagrange_init": 0} if name == "ddpg" else {}
    return preset | dict(zip(("pid_kp", "pid_ki", "pid_kd"), gains, strict=True))


def _navigation_objective(options: Mapping[str, Any], levels: str) -> str | None:
    """OmniSafe's configs have settings of their own for these tasks."""
    task = re.fullmatch(rf"(?:.*:)?Safety(?:Point|Car)(Goal|Circle)[{levels}]-v0", str(options.get("env")))
    return task[1] if task else None
