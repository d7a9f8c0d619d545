"""Starting one algorithm from the networks of another."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_mpi.algorithms.base import PolicyGradientAlgorithm
from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.algorithms.stochastic import StochasticConfig
from rl_mpi.errors import UsageError
from rl_mpi.networks.custom import Custom
from rl_mpi.networks.mlp import MLP
from rl_mpi.networks.normalisers import SignalScale
from rl_mpi.networks.targets import Target
from rl_mpi.options import flag

_STRUCTURE = (
    "hidden_sizes",
    "activation",
    "critic_hidden_sizes",
    "critic_activation",
    "network",
    "critic_network",
    "standardize_obs",
    "saute",
    "shared_weights",
    "sub_policy_num",
)


def require_compatible(config: AlgorithmConfig, source: AlgorithmConfig) -> None:
    if isinstance(config, StochasticConfig) != isinstance(source, StochasticConfig):
        raise UsageError(f"--init-from names a run of {source.alg}, whose networks {config.alg} cannot use.")
    for name in _STRUCTURE:
        if (theirs := getattr(source, name, False)) != getattr(config, name, False):
            raise UsageError(f"--init-from names a run with {flag(name)} {theirs}, and this one needs the same.")


@torch.no_grad()
def warm_start(algorithm: PolicyGradientAlgorithm, replicated: Mapping[str, Any], critics: tuple[int, ...]) -> None:
    """Copies from those two entries of a `state_dict`. What the source lacks, such as a cost's critic, stays fresh."""
    algorithm.actor.normaliser.set_extra_state(replicated["actor"]["normaliser._extra_state"])
    for name, parameter in algorithm.actor.named_parameters():
        if name in replicated["actor"]:
            _copy_overlap(parameter, replicated["actor"][name])  # SAC's outputs are DDPG's, and then deviations.
    shared = np.ndindex(*map(min, algorithm.critic_layout, critics))
    members = {np.ravel_multi_index(i, algorithm.critic_layout): np.ravel_multi_index(i, critics) for i in shared}
    for prefix, network in algorithm.critic.named_modules():
        saved = {name.removeprefix(f"{prefix}."): value for name, value in replicated["critic"].items()}
        if isinstance(network, Custom):
            for own, theirs in members.items():
                copy = network.copies[int(own)]
                copy.load_state_dict({name: saved[f"copies.{theirs}.{name}"] for name in copy.state_dict()})
            break
        for name, parameter in network.named_parameters(recurse=False):
            rows = (list(members), list(members.values())) if isinstance(network, MLP) else (..., ...)
            parameter[rows[0]] = saved[name][rows[1]]
    for name, part in algorithm.replicated().items():
        if isinstance(part, Target):
            part.follow(1)
        elif isinstance(part, SignalScale) and len(part.mean) == len(replicated[name]["mean"]):
            part.load_state_dict(replicated[name])


def _copy_overlap(own: Tensor, saved: Tensor) -> None:
    shared = tuple(slice(min(sizes)) for sizes in zip(own.shape, saved.shape, strict=True))
    own[shared] = saved[shared]
