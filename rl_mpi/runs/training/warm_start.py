"""Warm starts (--init-from): a new run begins with the networks of an earlier run, perhaps of another algorithm."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rl_mpi.algorithms.base import PolicyGradientAlgorithm
from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.algorithms.stochastic_config import StochasticConfig
from rl_mpi.config.options import flag
from rl_mpi.constraints.config import limit_range, limits_tail
from rl_mpi.envs.task import TaskSpec
from rl_mpi.errors import UsageError
from rl_mpi.networks.custom import CustomNetwork
from rl_mpi.networks.mlp import MLP
from rl_mpi.networks.normalisers import SignalScale
from rl_mpi.networks.targets import TargetNetwork

_NETWORK_OPTIONS = (
    "hidden_sizes",
    "activation",
    "critic_hidden_sizes",
    "critic_activation",
    "network",
    "critic_network",
    "standardize_obs",
    "saute",
    "controller",
    "correction",
    "shield",
    "shared_weights",
    "recurrent",
    "memory_size",
    "sub_policy_num",
    "share_parameters",
)
"""The options that decide the networks' structure and inputs. Both runs must agree in them."""


class Source(NamedTuple):
    """What a warm start takes from the run that --init-from names."""

    config: AlgorithmConfig
    spec: TaskSpec
    """It gives the order of the features and the agents that the networks expect."""
    parts: Mapping[str, Any]
    """The saved states of that run's actor, critic and other replicated parts, by name."""
    critic_layout: tuple[int, ...] | None
    """That run's numbers of twin critics, signals (the reward and the costs) and agents. None if only its actor is
    left.
    """
    is_of_another_task: bool


def require_compatible(config: AlgorithmConfig, source: AlgorithmConfig) -> None:
    """Raises a `UsageError` unless a run with `config` can use the networks of a run with `source`."""
    if isinstance(config, StochasticConfig) != isinstance(source, StochasticConfig):
        raise UsageError(f"--init-from names a run of {source.alg}, whose networks {config.alg} cannot use.")
    if limits_tail(config) != limits_tail(source):
        raise UsageError(
            "With --constraint chance or cvar, a policy also sees its cost so far. So this run and the one that "
            "--init-from names must both limit the tail, or neither."
        )
    if bool(limit_range(config)) != bool(limit_range(source)):
        raise UsageError(
            "With a range of limits, a policy also sees its position in that range. So this run and the one that "
            "--init-from names must both have --cost-limit-range, or neither."
        )
    for name in _NETWORK_OPTIONS:
        value = getattr(source, name, False)
        if value != getattr(config, name, False):
            raise UsageError(f"--init-from names a run with {flag(name)} {value}, and this one needs the same.")


@torch.no_grad()
def warm_start(algorithm: PolicyGradientAlgorithm, source: Source) -> list[str]:
    """Copies the source's networks into the algorithm, and returns any warnings.

    A network that the source lacks, such as the critic of a cost, keeps its random initial weights.
    """
    warnings = []
    _copy_actor(algorithm, source.parts["actor"])
    if source.critic_layout is None:
        warnings.append("--init-from names a run without a state_*.pt, so only the policy in its best.pt is copied.")
    elif getattr(source.config, "scale_rewards", None) != getattr(algorithm.config, "scale_rewards", None):
        warnings.append(
            "--init-from names a run with another --scale-rewards, whose critics have other units, so only its "
            "policy is copied."
        )
    elif not _critics_fit(algorithm, source.parts["critic"]):
        warnings.append(
            f"--init-from names a run of {source.config.alg} whose critics have other inputs or outputs, so only its "
            "policy is copied."
        )
    else:
        _copy_critics(algorithm, source.parts["critic"], source.critic_layout)
        for name, part in algorithm.replicated().items():
            if isinstance(part, SignalScale):
                part.start_from(source.parts[name], is_provisional=source.is_of_another_task)
    _copy_added_networks(algorithm, source.parts)
    _reset_targets(algorithm)
    return warnings


@torch.no_grad()
def start_actor(algorithm: PolicyGradientAlgorithm, state: Mapping[str, Any]) -> None:
    """Gives the algorithm an actor's state, and leaves its critics as they are."""
    algorithm.actor.load_state_dict(state)
    _reset_targets(algorithm)


def _reset_targets(algorithm: PolicyGradientAlgorithm) -> None:
    for part in algorithm.replicated().values():
        if isinstance(part, TargetNetwork):
            part.soft_update(1)  # A step of 1 makes the target an exact copy of its network.


def _copy_actor(algorithm: PolicyGradientAlgorithm, saved: Mapping[str, Any]) -> None:
    """Copies the weights and observation statistics that the saved actor has in common with the algorithm's."""
    state = algorithm.actor.state_dict()
    # A log_std that is a buffer is not learned. It follows this run's own schedule, so it is not copied.
    scheduled = {name for name, _ in algorithm.actor.named_buffers() if name.startswith("log_std")}
    saved = {name: value for name, value in saved.items() if name not in scheduled}
    for name in state.keys() & saved.keys():
        if isinstance(state[name], Tensor):
            # The shapes may differ: SAC's last layer has DDPG's outputs, followed by the log standard deviations.
            _copy_overlap(state[name], saved[name])
        else:
            state[name] = saved[name]
    algorithm.actor.load_state_dict(state)


def _copy_added_networks(algorithm: PolicyGradientAlgorithm, saved: Mapping[str, Any]) -> None:
    """Copies the networks that a user's method added, where the source has one of the same name and shapes."""

    def shapes(state: Mapping[str, Any]) -> dict[str, Any]:
        return {key: getattr(value, "shape", None) for key, value in state.items()}

    for name, part in algorithm.replicated().items():
        is_added = isinstance(part, torch.nn.Module) and name not in ("actor", "critic", "log_temperature")
        if is_added and name in saved and shapes(saved[name]) == shapes(part.state_dict()):
            part.load_state_dict(saved[name])


def _critics_fit(algorithm: PolicyGradientAlgorithm, state: Mapping[str, Any]) -> bool:
    """Whether the source has each of the critics' layers, in the same shape. It may have more or fewer critics."""
    for name, weight in algorithm.critic.named_parameters():
        saved = state.get(re.sub(r"copies\.\d+\.", "copies.0.", name))
        first_axis = 0 if "copies." in name else 1  # The first axis of an MLP's weights counts the critics.
        if saved is None or saved.shape[first_axis:] != weight.shape[first_axis:]:
            return False
    return True


def _copy_critics(algorithm: PolicyGradientAlgorithm, state: Mapping[str, Any], layout: tuple[int, ...]) -> None:
    """Copies each critic that both runs have, given the `state` and the `layout` of the source's critics.

    All of a run's critics are the members of one batched network, numbered in the order [twin, signal, agent]. The two
    runs may have different numbers of each, so the same critic can have a different member number in each.
    """
    own_layout = algorithm.critic_layout
    common_layout = tuple(map(min, own_layout, layout))
    own_members = [np.ravel_multi_index(index, own_layout) for index in np.ndindex(common_layout)]
    source_members = [np.ravel_multi_index(index, layout) for index in np.ndindex(common_layout)]
    for prefix, network in algorithm.critic.named_modules():
        saved = {name.removeprefix(f"{prefix}."): value for name, value in state.items()}
        if isinstance(network, CustomNetwork):
            for own_member, source_member in zip(own_members, source_members, strict=True):
                copy = network.copies[int(own_member)]
                copy.load_state_dict({name: saved[f"copies.{source_member}.{name}"] for name in copy.state_dict()})
            break  # The remaining modules are the layers of those copies.
        for name, parameter in network.named_parameters(recurse=False):
            if isinstance(network, MLP):
                parameter[own_members] = saved[name][source_members].to(parameter.device)
            else:  # A layer that all members share, such as an image encoder's.
                parameter[...] = saved[name]


def _copy_overlap(own: Tensor, saved: Tensor) -> None:
    """Copies the leading block that both tensors have, and leaves the rest of `own` as it is."""
    shared = tuple(slice(min(sizes)) for sizes in zip(own.shape, saved.shape, strict=True))
    own[shared] = saved[shared]
