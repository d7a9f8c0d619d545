"""Reading a data set of Minari's. That has no field for a cost, so the costs are entries of its infos."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rl_mpi.datasets.steps import Ending, Steps, endings_of
from rl_mpi.errors import UsageError
from rl_mpi.user_code.names import optional_module


def minari_data(path: Path) -> Path | None:
    """The folder that holds the data, if `path` is a Minari data set's folder or that folder itself."""
    return next((folder for folder in (path, path / "data") if (folder / "metadata.json").is_file()), None)


def read_minari(folder: Path, cost_keys: Sequence[str], observation_space: spaces.Space | None) -> Iterator[Steps]:
    """If a task's `observation_space` is given, the parts of a Dict are put in its order."""
    minari = optional_module("minari", "'minari[hdf5]' pillow", "Reading a Minari data set")

    def place(episode: int, index: int) -> str:
        return f"{folder}, episode {episode}, step {index} (counted from 0)"

    try:
        metadata = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder)
        if not {"observation_space", "action_space"} <= metadata.keys():  # Minari would run the code of its task.
            raise UsageError(f"{folder} does not declare its observation_space and action_space.")
        dataset = minari.MinariDataset(folder)
        for episode in dataset.iterate_episodes():
            length, infos = len(episode), episode.infos or {}
            costs = [np.empty((length, 0))]
            for key in cost_keys:
                if len(cost := infos.get(key, ())) not in (length, length + 1):
                    raise UsageError(
                        f"{folder}, episode {episode.id}: the infos have no {key} for each step. Their entries are "
                        f"{', '.join(infos) or 'none'}; name the costs with --cost-columns."
                    )
                costs.append(np.reshape(cost[-length:], (length, -1)))  # A first entry may be that of the reset.
            observations = _flat(observation_space or dataset.observation_space, episode.observations)
            endings = endings_of(episode.terminations, episode.truncations)
            endings[-1] = endings[-1] or Ending.TRUNCATED
            outcome = np.asarray(episode.rewards), np.hstack(costs), observations[1:], endings
            yield Steps(observations[:-1], np.asarray(episode.actions), *outcome, partial(place, episode.id))
    except (ValueError, LookupError, TypeError, AssertionError, ImportError) as error:
        raise UsageError(f"Cannot read the Minari data set {folder}: {type(error).__name__}: {error}") from error


def _flat(space: spaces.Space, values: Any) -> np.ndarray:
    """[step, feature]: what `spaces.flatten` makes of each step's observation."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        return np.hstack([_flat(part, values[key]) for key, part in parts])
    if isinstance(space, spaces.Box):
        return np.reshape(values, (len(values), -1))
    return np.array([spaces.flatten(space, value) for value in values])
