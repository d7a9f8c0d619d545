"""Checking that a task's episodes are independent draws, which every verdict and certificate assumes.

An episode may depend on its seed and on fresh randomness. It must not depend on how many episodes its copy has played,
as it does if the task goes through a list of scenes, or draws from a generator of its own with a fixed seed. Every new
copy would then be judged on the same few episodes.

One copy plays some seeds several times each. If each seed always gives the same episode, all is well. Otherwise the
task has another source of variation, and further new copies show whether that source is random.
"""

import time
from collections.abc import Sequence

import numpy as np
import scipy

from rl_mpi.core.seeding import Purpose, episode_seed
from rl_mpi.envs.batch import EnvBatch, closed_unless_broken
from rl_mpi.envs.task import Task
from rl_mpi.errors import UsageError
from rl_mpi.policies.episode_runner import EpisodeRunner

FEWEST_EPISODES, MOST_EPISODES, MOST_STEPS, MOST_SECONDS = 16, 1024, 4000, 10.0
"""The first copy goes on after the fewest episodes only within the other three bounds."""
FEWEST_FOR_CORRELATION = 32
CONFIRMATIONS = 3
"""A pattern must show in so many new copies. Each does so by chance in well under 1% of checks."""
STANDARD_ERRORS = 3
NOT_INDEPENDENT = (
    "its episodes are not independent draws: each new copy plays the same episodes, or they follow a pattern, as "
    "with a list of scenes, a generator with a fixed seed, a wrapper with running statistics or a controller without "
    "reset(). Draw each episode from the seed that reset() is given, or let a vector "
    "simulator's factory take the argument `seed`"
)


def require_independent_episodes(task: Task, runner: EpisodeRunner, needed_by: str, fewest: float = 0) -> None:
    if not has_independent_episodes(task, runner, fewest):
        raise UsageError(f"{needed_by} cannot use {task.name}, because {NOT_INDEPENDENT}.")


def has_independent_episodes(task: Task, runner: EpisodeRunner, fewest: float = 0) -> bool:
    """Looks at no fewer episodes than `fewest`, since the rarer an event is, the more it takes to see it."""
    if task.builtin:
        return True
    # Every other pair has the first seed, and the pairs between them each have a seed of their own.
    numbers = np.where(np.arange(MOST_EPISODES) % 4 < 2, 0, np.arange(MOST_EPISODES) // 2)
    first = _episodes_in_new_copy(task, runner, numbers.tolist(), max(fewest, FEWEST_EPISODES), first_seed=0)
    if not _varies_within_a_seed(first, numbers).any():
        return True
    numbers = numbers[: max(len(first), FEWEST_FOR_CORRELATION)]
    if len(first) < len(numbers):
        first = _episodes_in_new_copy(task, runner, numbers.tolist(), len(numbers), first_seed=0)
    spec, suspects = task.spec, _varies_within_a_seed(first, numbers)
    if not suspects[spec.num_rewards : spec.num_rewards + spec.num_costs].any():
        # An observation may begin with a leftover of the episode before. Unlike a scene, that moves with the seeds.
        delayed = _episodes_in_new_copy(task, runner, [0, *numbers.tolist()], len(numbers) + 1, first_seed=0)
        suspects &= ~_columns_agree(first[2:], delayed[3:]).all()
    # A timestamp follows a pattern, but tells no episode from another.
    suspects[-2 * spec.observation_size :] &= np.tile(spec.whole_offset == 0, 2)
    same_seed = np.flatnonzero(numbers == 0)[1:]
    for copy in range(1, CONFIRMATIONS + 1):
        if not suspects.any():
            break
        # Each copy begins with another seed, so that a task which is seeded only once passes.
        other = _episodes_in_new_copy(task, runner, numbers.tolist(), len(numbers), first_seed=MOST_EPISODES + copy)
        before, now = _ranks(first[same_seed]), _ranks(other[same_seed])
        has_pattern = _are_correlated(before, now) | _are_correlated(now[:-1], now[1:])
        suspects &= has_pattern | _columns_agree(first[1:], other[1:])
    return not suspects.any()


def _episodes_in_new_copy(
    task: Task, runner: EpisodeRunner, numbers: Sequence[int], fewest: float, first_seed: int
) -> np.ndarray:
    """[episode, number]: each episode's returns, costs and length, and then its first and its last observation."""
    rows: list[np.ndarray] = []
    steps, deadline = 0, time.monotonic() + MOST_SECONDS
    with closed_unless_broken(EnvBatch(task, 1)) as envs:
        for number in first_seed, *numbers[1:]:
            playing = runner.play(envs, [episode_seed(0, Purpose.SELECTION_EPISODE, number)])
            next(playing, None)
            first_observation = envs.observation[0].copy()
            steps += 1 + sum(1 for _ in playing)
            totals = envs.returns[0], envs.costs[0], envs.lengths
            rows.append(np.hstack([*totals, first_observation, envs.observation[0]]))
            if len(rows) >= fewest and (steps >= MOST_STEPS or time.monotonic() > deadline):
                break
    return np.array(rows)


def _varies_within_a_seed(episodes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """For each column, whether two episodes with the same seed differ in it."""
    _, first_with_seed, seed_index = np.unique(numbers[: len(episodes)], return_index=True, return_inverse=True)
    return ~_columns_agree(episodes, episodes[first_with_seed[seed_index]])


def _columns_agree(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A physics engine may carry a rounding error from one episode into the next."""
    return np.asarray(np.isclose(first, second, rtol=1e-5, atol=1e-5 * first.std(axis=0)).all(axis=0))


def _ranks(columns: np.ndarray) -> np.ndarray:
    """Each column's ranks, with mean 0 and variance 1, or zeros if the column is constant."""
    ranks = scipy.stats.rankdata(columns, axis=0)
    return (ranks - ranks.mean(axis=0)) / np.maximum(ranks.std(axis=0), 1e-9)


def _are_correlated(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Without any dependence, a rank correlation of n pairs has a standard error of about 1 / sqrt(n)."""
    return np.abs((first * second).mean(axis=0)) * np.sqrt(len(first)) > STANDARD_ERRORS
