"""Saved policies."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces

from rl_mpi.algorithms.base import PolicyGradientAlgorithm
from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.algorithms.registry import lookup, parse_config
from rl_mpi.envs.batch import TaskSpec
from rl_mpi.errors import UsageError
from rl_mpi.mpi_tools import Group
from rl_mpi.networks.actors import Actor
from rl_mpi.runs.directory import RunDirectory
from rl_mpi.state import State


def snapshot(algorithm: PolicyGradientAlgorithm) -> State:
    """The policy as it is now. The tensors are the live ones."""
    return {"epoch": algorithm.epoch, "task": algorithm.spec.describe(), "actor": algorithm.actor.state_dict()}


@dataclass(frozen=True)
class SavedPolicy:
    config: AlgorithmConfig
    spec: TaskSpec
    actor: Actor
    epoch: int

    @classmethod
    def load(cls, run: RunDirectory, checkpoint: str | int, group: Group) -> Self:
        options, saved = group.on_root(lambda: (run.read_options(), run.load(checkpoint)["policy"]))
        config, spec = parse_config(options), TaskSpec.rebuild(saved["task"])
        with torch.random.fork_rng(devices=[]):
            actor = lookup(config.alg).algorithm.make_actor(config, spec)
        try:
            actor.load_state_dict(saved["actor"])
        except RuntimeError as error:
            raise UsageError(f"config.json in {run.path} does not describe the saved network: {error}") from error
        return cls(config, spec, actor, saved["epoch"])


class Policy:
    """A trained policy, with its observation statistics and action scaling. `load_policy` makes it."""

    def __init__(self, saved: SavedPolicy, seed: int | None) -> None:
        self._actor, self._spec = saved.actor, saved.spec
        self._rng = np.random.default_rng(seed)

    def act(self, observation: Any, *, stochastic: bool = False) -> Any:
        """The action for one raw observation, within the bounds of the action space."""
        spec = self._spec
        row = np.array(spaces.flatten(spec.observation_space, observation), dtype=np.float32)[None]
        if row.size != spec.observation_size or not np.isfinite(row).all():
            raise UsageError(f"act() takes one finite observation of {spec.observation_space}, not {observation}.")
        noise = self._rng.standard_normal((1, spec.actions.size), np.float32) if stochastic else None
        with torch.inference_mode():
            action = self._actor.act(torch.from_numpy(row), None if noise is None else torch.from_numpy(noise))
        decoded = spec.actions.decode(action.numpy())[0]
        return int(decoded) if spec.actions.discrete else decoded


def load_policy(
    directory: str | os.PathLike[str], checkpoint: str | int = "last", *, seed: int | None = None
) -> Policy:
    """Loads the `last` or `best` policy of a run, or that of a kept epoch. Needs neither MPI nor the task.

    `seed` seeds the policy's own random choices, those of `act(..., stochastic=True)`.
    """
    return Policy(SavedPolicy.load(RunDirectory(Path(directory)), checkpoint, Group()), seed)
