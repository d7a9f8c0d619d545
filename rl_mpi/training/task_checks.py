"""Checks that one process can hold as many copies of an environment as a job needs.

Training, dry runs and the doctor command share these checks.
"""

import math

from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.envs.batch import EnvBatch
from rl_mpi.envs.copies import find_interference
from rl_mpi.envs.task import Task
from rl_mpi.errors import UsageError

ONE_COPY_A_RANK = (
    "Give each copy a simulator of its own (in PyBullet, a BulletClient), pass --isolate-envs, or start one rank for "
    "each of --num-envs."
)


def check_copies(config: AlgorithmConfig, task: Task, ranks: int, *, is_new_run: bool) -> list[str]:
    """Refuses a task whose copies disturb each other, if the job needs several in a process. Returns any warnings.

    A run that has already begun gets a warning instead of an error, so that it can always be resumed as it was trained.
    """
    copies_per_rank = math.ceil(config.num_envs / config.acting_ranks(ranks))
    if copies_per_rank > 1:
        warnings = check_side_by_side(task, is_new_run=is_new_run)
        if warnings:
            return warnings
    option = option_with_extra_copies(config)
    if not option:
        return []
    found = find_interference(task, second_copy_is_brief=True)
    if not found:
        return []
    message = f"{option} needs another copy of {task.name} beside training's, but {found.evidence}."
    if is_new_run:
        raise UsageError(f"{message} Leave the option out; --keep-freq keeps policies to look at afterwards.")
    return [message]


def check_side_by_side(task: Task, *, is_new_run: bool) -> list[str]:
    """Returns a warning if copies of the task that step side by side in one process seem to disturb each other.

    If they certainly do, a new run is refused instead.
    """
    found = find_interference(task)
    if not found:
        return []
    message = f"Copies of {task.name} in one process disturb each other: {found.evidence}."
    if found.certain and is_new_run:
        raise UsageError(f"{message} {ONE_COPY_A_RANK}")
    return [f"{message} Unless they share only a random generator, training will learn nonsense. {ONE_COPY_A_RANK}"]


def option_with_extra_copies(config: AlgorithmConfig) -> str | None:
    """Returns the option, if any, that makes the job play episodes while the training environments are open."""
    if config.eval_freq:
        return "--eval-freq"
    return "--video-freq" if config.video_freq else None


def require_room(task: Task, copies: int, purpose: str) -> None:
    """Makes `copies` environments and closes them, so that a simulator with too few licences fails at the start.

    `purpose` begins the error message, and says what the copies are needed for.
    """
    try:
        EnvBatch(task, copies).close()
    except Exception as error:
        raise UsageError(
            f"{purpose}, and making them failed with {type(error).__name__}: {error}. Lower --num-envs, start more "
            "ranks, or leave out --eval-freq if it is set."
        ) from error
