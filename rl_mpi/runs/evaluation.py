"""Playing episodes over all ranks, and the files that record them."""

import math
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from rl_mpi.constraints import require_one_per_cost
from rl_mpi.envs.batch import EnvBatch, Task
from rl_mpi.envs.loading import EnvFactory, load_task
from rl_mpi.envs.watchdog import watchdog
from rl_mpi.errors import UsageError
from rl_mpi.experience.episodes import Episodes
from rl_mpi.mpi_tools import Group
from rl_mpi.networks.actors import Actor
from rl_mpi.options import Count, Natural, PerCost
from rl_mpi.runs.directory import RunDirectory
from rl_mpi.runs.files import make_directory, write_json, write_text
from rl_mpi.runs.job import WatchedOptions
from rl_mpi.runs.policy import SavedPolicy
from rl_mpi.runs.safety import safety_report
from rl_mpi.runs.threads import one_math_thread
from rl_mpi.seeding import Purpose, episode_seed, generator

BLOCK = 8
"""Episodes played side by side. A float32 product depends on its batch size, so this never varies."""
LONGEST_EPISODE = 100_000
"""Steps after which an episode without any time limit is taken to be endless."""


class EvaluationConfig(WatchedOptions):
    episodes: Annotated[Count, Field(le=1_000_000)] = 128
    """How many episodes to play."""
    checkpoint: Annotated[str, Field(coerce_numbers_to_str=True)] = "last"
    """last, best, or an epoch that --keep-freq kept."""
    stochastic: bool = False
    """Sample actions as in training, instead of taking the deterministic one."""
    seed: Natural = 0
    """Seeds the episodes. No seed gives an episode that training used."""
    out: Path | None = None
    """Where the files go. Unset, into the run directory, in place of its last evaluation."""
    cost_limit: PerCost | None = None
    """Judge against this limit instead of the run's."""
    max_ep_len: Count | None = None
    """Truncate episodes at this many steps, instead of at the run's --max-ep-len."""
    env: str | None = None
    """module:NAME of the task, for a run whose factory could not be imported by name."""


def play_episodes(
    actor: Actor, task: Task, group: Group, *, count: int, seed: int, purpose: Purpose, stochastic: bool
) -> Episodes:
    """Collective. The same `count` episodes, in the same order, on any number of ranks."""
    tables = [Episodes.none(task.spec).table]
    if blocks := group.share(math.ceil(count / BLOCK)):
        with closing(EnvBatch(task, BLOCK)) as envs, torch.inference_mode():
            for block in blocks:
                numbers = range(block * BLOCK, min((block + 1) * BLOCK, count))
                seeds = [episode_seed(seed, purpose, number) for number in numbers]
                tables.append(_play_block(actor, envs, seeds, stochastic))
    return Episodes(group.concatenate(np.concatenate(tables)), task.spec)


def _play_block(actor: Actor, envs: EnvBatch, seeds: Sequence[int], stochastic: bool) -> np.ndarray:
    spec = envs.task.spec
    for row, seed in enumerate(seeds):
        envs.reset(row, seed)
    streams = [generator(seed, Purpose.ACTION_NOISE) for seed in seeds]
    noise = np.zeros((BLOCK, spec.actions.size), dtype=np.float32)
    playing = envs.rows[: len(seeds)]
    while len(playing):
        for row in playing if stochastic else ():
            noise[row] = streams[row].standard_normal(spec.actions.size)
        actions = actor.act(torch.from_numpy(envs.observation), torch.from_numpy(noise) if stochastic else None)
        if spec.max_ep_len is None and envs.lengths[playing[0]] >= LONGEST_EPISODE:
            raise UsageError(
                f"An episode of {envs.task.name} has not ended in {LONGEST_EPISODE} steps; evaluate with --max-ep-len."
            )
        step = envs.step(actions.numpy()[playing], playing)
        playing = playing[~(step.terminated | step.truncated)]
    return Episodes.running_in(envs).table[: len(seeds)]


@one_math_thread()
def evaluate_run(
    directory: Path, options: EvaluationConfig, group: Group, factory: EnvFactory | None = None
) -> dict[str, Any]:
    """Collective. Writes the evaluation files, and returns the content of evaluation.json."""
    run = RunDirectory(directory)
    saved = SavedPolicy.load(run, options.checkpoint, group)
    with watchdog(options.env_timeout, group.member, saved.config.env):
        return _evaluate(run, saved, options, group, factory)


def _evaluate(
    run: RunDirectory, saved: SavedPolicy, options: EvaluationConfig, group: Group, factory: EnvFactory | None
) -> dict[str, Any]:
    config = saved.config
    task = load_task(options.env or config.env, config.env_kwargs, options.max_ep_len or config.max_ep_len, factory)
    task.require_like(saved.spec)
    task = config.on_budget(task)
    if limit := options.cost_limit or config.cost_limit:
        require_one_per_cost("--cost-limit", limit, task.spec.num_costs)
    out = (options.out or run.path).expanduser()
    group.on_root(lambda: make_directory(out))

    episodes = play_episodes(
        saved.actor,
        task,
        group,
        count=options.episodes,
        seed=options.seed,
        purpose=Purpose.EVALUATION_EPISODE,
        stochastic=options.stochastic,
    )
    report = {
        "checkpoint": options.checkpoint,
        "epoch": saved.epoch,
        "actions": "stochastic" if options.stochastic else "deterministic",
        "seed": options.seed,
        "max_ep_len": task.spec.max_ep_len,
        "length_mean": float(episodes.lengths.mean()),
        **safety_report(episodes.returns, episodes.costs, limit),
    }
    group.on_root(lambda: _write(out, episodes, report))
    return report


def _write(out: Path, episodes: Episodes, report: dict[str, Any]) -> None:
    tables = {"returns": episodes.returns, "costs": episodes.costs, "lengths": episodes.lengths[:, None]}
    for name, table in tables.items():
        write_text(out / f"{name}.csv", "".join(",".join(map(repr, row)) + "\n" for row in table.tolist()))
    write_json(out / "evaluation.json", report)
