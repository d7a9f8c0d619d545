"""Comparing two policies on the same episodes, where the luck of the episodes cancels out of their difference."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from rl_mpi.algorithms.config import MOST_EVALUATION_EPISODES
from rl_mpi.config.options import Count, Natural, flag
from rl_mpi.core.seeding import Purpose
from rl_mpi.envs.isolation.processes import ending_simulator_processes
from rl_mpi.envs.watchdog import watchdog
from rl_mpi.errors import UsageError
from rl_mpi.kernels.threads import one_math_thread
from rl_mpi.mpi_tools import Group
from rl_mpi.policies.copies import evaluation_copies, undisturbed_copies
from rl_mpi.policies.episode_runner import EpisodeRunner
from rl_mpi.policies.saved import SavedPolicy
from rl_mpi.runs.evaluation.options import PlayedOptions, WatchedOptions
from rl_mpi.runs.storage.directory import RunDirectory
from rl_mpi.runs.storage.policies import load_saved_policy
from rl_mpi.safety.report import student_interval
from rl_mpi.tasks.loading import EnvFactory

_OF_THE_TASK = "env", "env_kwargs", "wrappers", "cost_keys", "cost_fn", "early_termination"


class ComparisonConfig(WatchedOptions, PlayedOptions):
    """The options of the compare command. Each applies to both runs."""

    episodes: Annotated[Count, Field(ge=2, le=MOST_EVALUATION_EPISODES)] = 128
    """How many episodes each policy plays."""
    seed: Natural = 0
    """The seed of the episodes. It gives the same episodes as an evaluation with this seed and --episodes."""


@one_math_thread()
def compare_runs(
    first: Path, second: Path, options: ComparisonConfig, group: Group, factory: EnvFactory | None = None
) -> dict[str, Any]:
    """Collective. For the return and each cost, both means, and the first less the second with its 95% interval."""
    runs = RunDirectory(first), RunDirectory(second)
    policies = [load_saved_policy(run, options.checkpoint, group) for run in runs]
    if not any(own.serves_other_limits for own in policies):
        options.refuse_changed("cost_limit", because="on two runs that each have one policy")
    policies = [own.for_limit_if_offered(options.cost_limit) for own in policies]
    one, other = (
        {name: getattr(own.config, name) for name in _OF_THE_TASK} | {"max_ep_len": own.spec.max_ep_len}
        for own in policies
    )
    if not (one["env"] and other["env"]):  # A run without a task has the time limit of the one that it is given.
        one["max_ep_len"] = other["max_ep_len"]
    for name in (name for name in one if one[name] != other[name] and not getattr(options, name, None)):
        raise UsageError(
            f"The two runs have different tasks: {flag(name)} is {one[name] or 'unset'} and {other[name] or 'unset'}."
        )
    ours, theirs = (_play(run, own, options, group, factory) for run, own in zip(runs, policies, strict=True))
    figures = [
        {
            "first": own.mean(),
            "second": its.mean(),
            "difference": (own - its).mean(),
            "interval": student_interval(own - its),
        }
        for own, its in zip(ours.T, theirs.T, strict=True)
    ]
    return {
        "episodes": options.episodes,
        "return": figures[0],
        "costs": figures[1:],
        "cost_names": list(policies[0].spec.cost_names),
    }


def _play(
    run: RunDirectory, saved: SavedPolicy, options: ComparisonConfig, group: Group, factory: EnvFactory | None
) -> np.ndarray:
    """[episode, signal]: the return, and then each cost."""
    with ending_simulator_processes(), watchdog(options.env_timeout, group.rank_name, saved.config.env):
        task = options.load_task(saved, factory)
        copies = evaluation_copies(task, saved.config.num_envs, group.on_root(run.read_ranks), group)
        episodes, _, failed = EpisodeRunner(saved.actor, saved.samples(options.stochastic)).episodes(
            task,
            group,
            count=options.episodes,
            seed=options.seed,
            purpose=Purpose.EVALUATION_EPISODE,
            copies=undisturbed_copies(task, copies, group),
        )
    if failed.any():
        raise UsageError(f"The simulator failed in {failed.sum()} episodes of {run.path}, whose scores are unknown.")
    return np.column_stack([episodes.returns.mean(axis=1), episodes.costs])
