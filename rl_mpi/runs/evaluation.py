"""Evaluating a run, and the files that record it."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from rl_mpi.constraints import require_one_per_cost
from rl_mpi.envs.loading import EnvFactory
from rl_mpi.envs.task import Task, TaskSpec
from rl_mpi.envs.watchdog import watchdog
from rl_mpi.errors import UsageError
from rl_mpi.experience.episodes import Episodes
from rl_mpi.mpi_tools import Group
from rl_mpi.names import file_name
from rl_mpi.options import Count, Natural, NonNegative, PerCost, brief
from rl_mpi.runs.directory import RunDirectory
from rl_mpi.runs.files import make_directory, write_json, write_text
from rl_mpi.runs.job import WatchedOptions
from rl_mpi.runs.playing import Player
from rl_mpi.runs.policy import PlayedOptions, SavedPolicy
from rl_mpi.runs.process import one_math_thread
from rl_mpi.runs.safety import safety_report
from rl_mpi.seeding import Purpose


class EvaluationConfig(WatchedOptions, PlayedOptions):
    episodes: Annotated[Count, Field(le=1_000_000)] = 128
    """How many episodes to play."""
    seed: Natural = 0
    """Seeds the episodes. No seed gives an episode that training used."""
    out: Path | None = None
    """Where the files go. Unset, into the run directory, in place of its last evaluation; or, if the task is
    changed or there is noise, into a folder of their own under its robustness/."""
    cost_limit: PerCost | None = None
    """Judge against this limit instead of the run's."""
    observation_noise: NonNegative = 0.0
    """The standard deviation of normal noise on what the policy observes, in the observation's own units."""
    action_noise: NonNegative = 0.0
    """The standard deviation of normal noise on continuous actions, where the bounds are -1 and 1."""

    def changes(self, saved: SavedPolicy, task: Task) -> dict[str, Any]:
        """How the task differs from the one that was trained on.

        Where the run has no time limit, or no name for its task, giving one is no change.
        """
        changes = self.model_dump(include={"env_kwargs", "observation_noise", "action_noise"}, exclude_defaults=True)
        if task.name != saved.config.env and not saved.config.env.startswith("<"):
            changes["env"] = task.name
        if saved.spec.max_ep_len not in (None, task.spec.max_ep_len):
            changes["max_ep_len"] = task.spec.max_ep_len
        return changes

    def destination(self, run: Path, changes: dict[str, Any]) -> Path:
        if not changes:
            return (self.out or run).expanduser()
        if self.out and self.out.expanduser().resolve() == run.resolve():
            raise UsageError("An evaluation of a changed task must not replace the run's own; choose another --out.")
        others = {name: value for name, value in changes.items() if name != "env_kwargs"}
        label = ",".join(f"{name}={brief(value)}" for name, value in (self.env_kwargs | others).items())
        return (self.out or run / "robustness" / file_name(label)).expanduser()

    def require_fit(self, spec: TaskSpec) -> None:
        codecs = spec.team_actions.parts if spec.multi_agent else [spec.solo_actions]
        if self.action_noise and any(codec.discrete for codec in codecs):
            raise UsageError("--action-noise is for continuous actions; --stochastic samples discrete ones.")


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
    task = saved.task(options, factory)
    options.require_fit(task.spec)
    if limit := options.cost_limit or saved.config.cost_limit:
        require_one_per_cost("--cost-limit", limit, task.spec.num_costs)
    changes = options.changes(saved, task)
    out = options.destination(run.path, changes)
    group.on_root(lambda: make_directory(out))

    player = Player(saved.actor, options.stochastic, options.observation_noise, options.action_noise)
    episodes = player.episodes(
        task, group, count=options.episodes, seed=options.seed, purpose=Purpose.EVALUATION_EPISODE
    )
    report = {
        "checkpoint": options.checkpoint,
        "epoch": saved.epoch,
        "actions": "stochastic" if options.stochastic else "deterministic",
        "seed": options.seed,
        "changes": changes,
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
