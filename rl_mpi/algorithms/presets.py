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
_TUNED_LEARNED_STD = {"std_fade": 0.5}


def preset_options(config: type[AlgorithmConfig], options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that `options["preset"]` stands for, given the algorithm's `config` and the other `options`."""
    if config.has_users_default("preset"):  # A user's method may have an option of its own with this name.
        return {}
    match options.get("preset"):
        case None:
            return {}
        case "tuned":  # Where nothing better is known, the defaults are the best.
            is_velocity_task = re.fullmatch(r"Safety\w+Velocity-v1", str(options.get("env")))
            is_ppo = str(options["alg"]).split("-")[0] == "ppo"
            if not (is_ppo and is_velocity_task):
                return {}
            is_learned = options.get("final_std") is None
            return _TUNED_PPO_ON_VELOCITY | (_TUNED_LEARNED_STD if is_learned else {})
        case "release-1":
            return _first_defaults(config)
        case name:
            raise UsageError(
                f"Unknown preset {name}.{suggestion(str(name), PRESETS)} The presets are {', '.join(PRESETS)}."
            )


def _first_defaults(config: type[AlgorithmConfig]) -> dict[str, Any]:
    options: dict[str, Any] = {"lagrange_rule": "additive"} if issubclass(config, LagrangianConfig) else {}
    if issubclass(config, PPOConfig):  # PPO had the defaults of its family.
        family, own = SGDConfig.model_fields, PPOConfig.model_fields
        options |= {name: field.default for name, field in family.items() if field.default != own[name].default}
        options["num_envs"] = config.usual_num_envs
    return options
