"""Warnings about mistakes in a user's subclass of an algorithm that would otherwise go unnoticed."""

import logging
from collections.abc import Iterable

import torch
from torch import nn

from rl_mpi.algorithms.overrides import built_in_parent

log = logging.getLogger(__name__)

_FAMILY_HOOKS = "transform_rollout", "policy_advantage", "policy_loss", "actor_loss", "next_value"
"""The methods that a user may override in some algorithms, and that the other algorithms never call."""


def warn_of_unsaved_networks(algorithm: object, saved_parts: Iterable[object]) -> None:
    """Names each attribute that learns, but that was not added with `add_network` or `add_optimiser`."""
    networks = (part for part in saved_parts if isinstance(part, nn.Module))
    saved = {id(weight) for network in networks for weight in network.parameters()}
    for name, value in vars(algorithm).items():
        weights = value.parameters() if isinstance(value, nn.Module) else ()
        learns_unsaved = any(weight.requires_grad and id(weight) not in saved for weight in weights)
        if learns_unsaved or isinstance(value, torch.optim.Optimizer):
            log.warning(
                "self.%s is neither saved nor kept equal on all ranks; use add_network and add_optimiser.", name
            )


def warn_of_unused_hooks(algorithm: object) -> None:
    """Names each hook that the subclass defines although its parent has none, unless its own `update` may call it."""
    algorithm_class, parent = type(algorithm), built_in_parent(algorithm)
    if getattr(algorithm_class, "update", None) is not getattr(parent, "update", None):
        return
    for hook in _FAMILY_HOOKS:
        if hasattr(algorithm_class, hook) and not hasattr(parent, hook):
            log.warning("%s never calls %s, so defining it changes nothing; override update.", parent.__name__, hook)
