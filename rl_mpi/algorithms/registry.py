"""From an algorithm's name to its class and its config."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from inspect import get_annotations
from typing import Any

from rl_mpi.algorithms import controller
from rl_mpi.algorithms.actor_learner.appo import APPO
from rl_mpi.algorithms.actor_learner.impala import IMPALA
from rl_mpi.algorithms.base import PolicyGradientAlgorithm
from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.algorithms.multi_agent.macpo import MACPO
from rl_mpi.algorithms.multi_agent.maddpg import MADDPG
from rl_mpi.algorithms.multi_agent.mappo import IPPO, MAPPO
from rl_mpi.algorithms.off_policy.config import OffPolicyConfig
from rl_mpi.algorithms.off_policy.cvpo import CVPO
from rl_mpi.algorithms.off_policy.ddpg import DDPG, DDPGPER
from rl_mpi.algorithms.off_policy.sac import SAC
from rl_mpi.algorithms.off_policy.td3 import TD3
from rl_mpi.algorithms.offline.bc_safe import BCSafe
from rl_mpi.algorithms.offline.caps import CAPS
from rl_mpi.algorithms.on_policy.c_trpo import CTRPO
from rl_mpi.algorithms.on_policy.cpo import CPO
from rl_mpi.algorithms.on_policy.crpo import CRPO
from rl_mpi.algorithms.on_policy.cup import CUP
from rl_mpi.algorithms.on_policy.focops import FOCOPS
from rl_mpi.algorithms.on_policy.ipo import IPO
from rl_mpi.algorithms.on_policy.iwpg import IWPG
from rl_mpi.algorithms.on_policy.npg import NPG
from rl_mpi.algorithms.on_policy.p3o import P3O
from rl_mpi.algorithms.on_policy.pcpo import PCPO
from rl_mpi.algorithms.on_policy.ppo import PPO
from rl_mpi.algorithms.on_policy.trpo import PDO, TRPO
from rl_mpi.config.options import Options, flag
from rl_mpi.constraints.config import ConstraintConfig, DualAscentConfig, PenaltyConfig, PIDConfig
from rl_mpi.errors import NoEffectError, UsageError, suggestion
from rl_mpi.user_code.names import imported_subclass

_VARIANTS: dict[str, type[Options]] = {"": PenaltyConfig, "-lag": DualAscentConfig, "-pid": PIDConfig}
"""The suffixes of an algorithm that does not hold a limit by itself, with the options that each one adds."""


@dataclass(frozen=True)
class Entry:
    """An algorithm as a name stands for it: its class, and the options that the name's suffix adds, if any."""

    algorithm: type[PolicyGradientAlgorithm]
    variant: type[Options] | None

    @cached_property
    def config(self) -> type[AlgorithmConfig]:
        own = _annotated_config(self.algorithm)
        if self.variant is None:
            return own
        # The variant comes first among the bases, so a default that the algorithm gives one of its options is repeated.
        shared = {name: field for name, field in own.model_fields.items() if name in self.variant.model_fields}
        annotations = {name: field.annotation for name, field in shared.items()}
        return type(
            own.__name__, (self.variant, own), {"__module__": __name__, "__annotations__": annotations, **shared}
        )


def _annotated_config(algorithm: type[PolicyGradientAlgorithm]) -> type[AlgorithmConfig]:
    """The class in the nearest annotation `config: MyConfig`."""
    annotations = (get_annotations(base, eval_str=True) for base in algorithm.__mro__)
    return next(own["config"] for own in annotations if "config" in own)


def _entries(name: str, algorithm: type[PolicyGradientAlgorithm]) -> dict[str, Entry]:
    if issubclass(_annotated_config(algorithm), ConstraintConfig):
        return {name: Entry(algorithm, None)}
    return {name + suffix: Entry(algorithm, variant) for suffix, variant in _VARIANTS.items()}


_BUILT_IN: dict[str, type[PolicyGradientAlgorithm]] = {
    "iwpg": IWPG,
    "ppo": PPO,
    "npg": NPG,
    "trpo": TRPO,
    "cpo": CPO,
    "pcpo": PCPO,
    "pdo": PDO,
    "focops": FOCOPS,
    "cup": CUP,
    "p3o": P3O,
    "ipo": IPO,
    "crpo": CRPO,
    "c-trpo": CTRPO,
    "impala": IMPALA,
    "appo": APPO,
    "ddpg": DDPG,
    "ddpg-per": DDPGPER,
    "td3": TD3,
    "sac": SAC,
    "cvpo": CVPO,
    "maddpg": MADDPG,
    "mappo": MAPPO,
    "ippo": IPPO,
    "macpo": MACPO,
    "bc-safe": BCSafe,
    "caps": CAPS,
}
ALGORITHMS = {name: entry for plain, own in _BUILT_IN.items() for name, entry in _entries(plain, own).items()}
_CONTROLLER = Entry(controller.ControllerAlone, None)


def lookup(name: object) -> Entry:
    """The algorithm that --alg names."""
    if name is None:
        raise UsageError(f"--alg is required. The algorithms are {', '.join(ALGORITHMS)}.")
    if name == controller.NAME:
        return _CONTROLLER
    if isinstance(name, str) and ":" in name:
        return _users_own(name)
    if not isinstance(name, str) or name not in ALGORITHMS:
        nearest = suggestion(str(name), ALGORITHMS)
        raise UsageError(f"Unknown algorithm {name}.{nearest} The algorithms are {', '.join(ALGORITHMS)}.")
    return ALGORITHMS[name]


@cache
def _users_own(name: str) -> Entry:
    plain = name.removesuffix("-lag").removesuffix("-pid")
    algorithm = imported_subclass(plain, "--alg", PolicyGradientAlgorithm)
    if missing := sorted(algorithm.__abstractmethods__):
        raise UsageError(f"--alg {plain} must define the method {missing[0]}.")
    entries = _entries(plain, algorithm)
    if name in entries:
        return entries[name]
    if len(entries) == 1:
        raise UsageError(f"--alg {plain} holds the cost limit by itself, so it takes neither -lag nor -pid.")
    raise UsageError(f"--alg {name} may have one of -lag and -pid, not both.")


def parse_config(options: Mapping[str, Any], sources: Mapping[str, str] | None = None) -> AlgorithmConfig:
    """The config of the algorithm that `options["alg"]` names. `sources` says where the options came from."""
    config = lookup(options.get("alg")).config
    for name in (name for name in options if name not in config.model_fields):
        if name == "recurrent" and issubclass(config, OffPolicyConfig):
            raise UsageError(
                f"--recurrent does not apply to {options['alg']}, which replays single steps. Stack frames instead, "
                "with --wrappers 'gymnasium.wrappers:FrameStackObservation(4)'."
            )
        if owners := [alg for alg, entry in ALGORITHMS.items() if name in entry.config.model_fields]:
            raise NoEffectError(f"{flag(name)} does not apply to {options['alg']}, only to {', '.join(owners)}.")
    parsed = config.parse(options, sources)
    if parsed.is_offline and not parsed.dataset:
        raise UsageError(f"{parsed.alg} learns from recorded steps, so it needs --dataset.")
    if not (parsed.env or parsed.is_offline):
        raise UsageError("--env is required.")
    return parsed
