"""The named sets of options that --preset gives."""

import re
from collections.abc import Mapping
from typing import Any

from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.algorithms.on_policy.ppo import PPOConfig
from rl_mpi.algorithms.on_policy.sgd import SGDConfig
from rl_mpi.constraints.config import LagrangianConfig
from rl_mpi.errors import UsageError, suggestion

PRESETS = ("tuned", "release-1")

_TUNED_PPO_ON_VELOCITY = {
    # The simulator takes most of the time here, so more passes over each step are nearly free.
    "num_envs": 32,
    "steps_per_epoch": 4096,
    "train_pi_iterations": 6,
    "train_v_iterations": 5,
    "pi_lr": 1e-3,
    "vf_lr": 2e-3,
    "target_kl": 0,
    "gamma": 0.995,
}
_TUNED_NOISE = {"std_fade": 0.5}
_TUNED_NOISE_ON_SWIMMER = _TUNED_NOISE | {"init_std": 0.7, "init_min_std": 0.6}
"""With as much noise as Hopper needs in order to hop, Swimmer does not find its stroke."""


def preset_options(config: type[AlgorithmConfig], options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that `options["preset"]` stands for, given the algorithm's `config` and the other `options`."""
    preset = options.get("preset")
    if preset is None or config.has_users_default("preset"):  # A user's method may have an option of that name.
        return {}
    if preset not in PRESETS:
        nearest = suggestion(str(preset), PRESETS)
        raise UsageError(f"Unknown preset {preset}.{nearest} The presets are {', '.join(PRESETS)}.")
    return _tuned(options) if preset == "tuned" else _first_defaults(config)


def _tuned(options: Mapping[str, Any]) -> dict[str, Any]:
    """Where nothing better is known, the defaults are the best."""
    velocity_task = re.fullmatch(r"Safety(\w+)Velocity-v1", str(options.get("env")))
    if not (velocity_task and options["alg"] in ("ppo", "ppo-lag", "ppo-pid")):
        return {}
    noise = _TUNED_NOISE_ON_SWIMMER if velocity_task[1] == "Swimmer" else _TUNED_NOISE
    has_noise_schedule = options.get("final_std") is not None
    return _TUNED_PPO_ON_VELOCITY | ({} if has_noise_schedule else noise)


def _first_defaults(config: type[AlgorithmConfig]) -> dict[str, Any]:
    options: dict[str, Any] = {"lagrange_rule": "additive"} if issubclass(config, LagrangianConfig) else {}
    if issubclass(config, PPOConfig):  # PPO had the defaults of its family.
        family, own = SGDConfig.model_fields, PPOConfig.model_fields
        options |= {name: field.default for name, field in family.items() if field.default != own[name].default}
        options["num_envs"] = config.usual_num_envs
    return options
