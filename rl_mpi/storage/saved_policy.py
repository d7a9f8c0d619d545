"""Putting a policy into a checkpoint, and rebuilding it from one."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from rl_mpi.algorithms.base import PolicyGradientAlgorithm
from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.algorithms.registry import lookup, parse_config
from rl_mpi.core.state import State, on_cpu
from rl_mpi.envs.task import TaskSpec
from rl_mpi.errors import UsageError
from rl_mpi.mpi_tools import Group
from rl_mpi.networks.actors import Actor
from rl_mpi.storage.checkpoints import Checkpoints
from rl_mpi.storage.directory import RunDirectory


def snapshot(algorithm: PolicyGradientAlgorithm) -> State:
    """Returns the current policy as a checkpoint stores it, with the range of the recent episodes' costs.

    The weights are not copied, so they change as training goes on. Use `deepcopy` to keep them.
    """
    return {
        "epoch": algorithm.epoch,
        "task": algorithm.spec.describe(),
        "actor": on_cpu(algorithm.actor.state_dict()),
        "cost_range": recent_cost_range(algorithm),
    }


def recent_cost_range(algorithm: PolicyGradientAlgorithm) -> torch.Tensor:
    """[2, cost]: the lowest and highest costs of the recent training episodes. It has no rows if none has ended."""
    costs = algorithm.history.remembered().costs
    return torch.tensor(np.stack([costs.min(axis=0), costs.max(axis=0)]) if len(costs) else costs)


def actor_of(policy: State, config: AlgorithmConfig, spec: TaskSpec) -> Actor:
    """Returns a new actor on the CPU, with the weights of a `snapshot`."""
    with torch.random.fork_rng(devices=[]):  # Initialising the weights must not disturb the caller's generator.
        actor = lookup(config.alg).algorithm.make_actor(config, spec)
    actor.load_state_dict(policy["actor"])
    return actor


@dataclass(frozen=True)
class SavedPolicy:
    """A policy that was loaded from a checkpoint, with the config and the task spec that it was trained with."""

    config: AlgorithmConfig
    spec: TaskSpec
    actor: Actor
    epoch: int
    cost_range: np.ndarray
    """[2, cost]: the lowest and highest costs of the training episodes before it. It has no rows if none is known."""

    @classmethod
    def load(cls, run: RunDirectory, checkpoint: str | int, group: Group) -> Self:
        """Collective. Loads the policy of `checkpoint`, which is "last", "best", "certified" or a kept epoch."""
        options, saved = group.on_root(lambda: (run.read_options(), Checkpoints(run).load(checkpoint)["policy"]))
        config = parse_config(options)
        spec = TaskSpec.rebuild(saved["task"])
        try:
            actor = actor_of(saved, config, spec)
        except RuntimeError as error:
            raise UsageError(f"config.json in {run.path} does not describe the saved network: {error}") from error
        cost_range = saved.get("cost_range", torch.empty(0, spec.num_costs))  # Format 1 does not have it.
        return cls(config, spec, actor, saved["epoch"], cost_range.numpy())
