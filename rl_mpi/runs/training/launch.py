"""Starting a new run or resuming an old one: from its options to the algorithm, and on to the training loop."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.algorithms.configured_task import configured_task
from rl_mpi.algorithms.registry import parse_config
from rl_mpi.algorithms.subclass_checks import subclass_faults
from rl_mpi.config.options import flag
from rl_mpi.config.resolver import STORED, resolve
from rl_mpi.envs.batch import closed_unless_broken
from rl_mpi.envs.isolation.processes import ending_simulator_processes
from rl_mpi.envs.task import Task, TaskSpec
from rl_mpi.envs.watchdog import watchdog
from rl_mpi.errors import NotSafe, UsageError
from rl_mpi.kernels.threads import keep_freed_memory, one_math_thread
from rl_mpi.loops.base import Loop
from rl_mpi.loops.building import build_loop, require_enough_memory
from rl_mpi.mpi_tools import Group
from rl_mpi.policies.copies import evaluation_copies
from rl_mpi.policies.video import training_video
from rl_mpi.runs.logs.display import announcing_compilation
from rl_mpi.runs.storage.checkpoints import Checkpoints
from rl_mpi.runs.storage.config_file import LENGTH_OPTIONS, Start, overridden
from rl_mpi.runs.storage.directory import RunDirectory
from rl_mpi.runs.storage.evaluation_files import read_evaluation
from rl_mpi.runs.storage.migrations import changed_rules
from rl_mpi.runs.storage.policies import require_same_controller
from rl_mpi.runs.training.cloning import Cloning
from rl_mpi.runs.training.data_source import read_dataset
from rl_mpi.runs.training.job import JobOptions
from rl_mpi.runs.training.stopping import StopRequest
from rl_mpi.runs.training.task_checks import NeedsIsolation, check_copies, require_room
from rl_mpi.runs.training.trainer import Trainer
from rl_mpi.runs.training.warm_source import config_of_new_run, read_source
from rl_mpi.runs.training.warm_start import start_actor, warm_start
from rl_mpi.tasks.loading import EnvFactory, factory_name, load_task
from rl_mpi.tasks.trained import load_trained_task

log = logging.getLogger(__name__)

CHANGEABLE = {
    *LENGTH_OPTIONS,
    "save_freq",
    "keep_freq",
    "video_freq",
    "check_freq",
    "num_learners",
    "env",
    "dataset",
    "max_ep_len",
    "cost_bound",
    "max_episodes",
    "isolate_envs",
    "max_env_restarts",
    "name",
    "track",
}
"""The options of a run that may change when it is resumed."""


def start(
    given: Start,
    job: JobOptions,
    group: Group,
    *,
    run_dir: Path | None,
    factory: EnvFactory | None = None,
) -> Path:
    """Collective. Trains a new run, and returns its directory."""
    config = _with_absolute_paths(config_of_new_run(given.options, given.sources, group))
    with (
        StopRequest(job.max_time) as stop,
        _open_loop(config, job, group, factory, is_new_run=True) as loop,
        ExitStack() as stack,
    ):
        chosen = given.chosen and _as_json(config, given.chosen)

        # The directory is made only after all the checks, so that bad input leaves nothing behind.
        def create() -> RunDirectory:
            run = RunDirectory.create(run_dir, config)
            stack.enter_context(run.locked())
            run.require_empty()
            run.write_config(loop.algorithm.config, group.size, chosen, job.kept())
            return run

        trainer = stack.enter_context(Trainer(loop, group.on_root(create), job, stop, chosen))
        if "steps_per_epoch" in config.model_fields_set and config.steps_per_epoch != trainer.config.steps_per_epoch:
            log.info(
                "The epoch is rounded up from %d steps, so that it divides evenly among the environments.",
                config.steps_per_epoch,
            )
        trainer.train(factory)
    _enforce_safety(trainer.run, job, group)
    return trainer.run.path


def resume(
    directory: Path, changes: Mapping[str, Any], job: JobOptions, group: Group, *, factory: EnvFactory | None = None
) -> None:
    """Collective. Continues a run from its last checkpoint, or from the start if it has none."""
    fixed = sorted(changes.keys() - CHANGEABLE)
    if fixed:
        raise UsageError(f"A resumed run keeps the options that shape what it learns; leave out {flag(fixed[0])}.")
    run = RunDirectory(directory)
    group.on_root(run.require_trusted)
    options, chosen, kept, version = group.on_root(
        lambda: (run.read_options(), run.read_chosen(), run.read_job(), run.read_format())
    )
    trained_on = group.on_root(Checkpoints(run).trained_task)
    require_same_controller(run, options.get("controller"), group.on_root(run.read_latest_code).get("controller"))
    # A name in angle brackets stands for a factory that could not be imported by name. Only then may --env differ.
    if "env" in changes and not options["env"].startswith("<") and changes["env"] != options["env"]:
        raise UsageError(f"This run trains on {options['env'] or 'a data set alone'}; leave out --env.")
    renamed = {"env": group.on_root(lambda: factory_name(factory))} if factory and options["env"][:1] == "<" else {}
    sources = dict.fromkeys(options.keys() - changes.keys(), STORED)
    config, job = _with_absolute_paths(parse_config(overridden(options | renamed, changes), sources)), job.after(kept)
    if "dataset" in changes and not config.is_offline:
        raise UsageError("An online run reads a data set only at its start; leave out --dataset.")
    if config.max_ep_len != options["max_ep_len"] and (options["max_ep_len"] or (trained_on and trained_on.max_ep_len)):
        raise UsageError("A resumed run keeps its time limit; leave out --max-ep-len.")
    chosen = chosen and overridden(chosen, _as_json(config, changes))
    with (
        StopRequest(job.max_time) as stop,
        _open_loop(config, job, group, factory, is_new_run=False, trained_on=trained_on) as loop,
        ExitStack() as stack,
    ):
        group.on_root(lambda: stack.enter_context(run.locked()))
        trainer = stack.enter_context(Trainer(loop, run, job, stop, chosen))
        changed = {name: value for name, value in _as_json(config, changes).items() if value != options.get(name)}
        extends_test = bool(changed.keys() & {"max_episodes", "cost_bound"}) and not group.on_root(
            lambda: run.is_certified
        )
        is_done = group.on_root(lambda: run.finished) and loop.algorithm.config.total_steps == options["total_steps"]
        if is_done and not extends_test:
            if kept_for_later := {name: changed[name] for name in changed.keys() - {*LENGTH_OPTIONS, "max_ep_len"}}:
                group.on_root(lambda: run.change_options(kept_for_later))
            log.info("%s has already finished; a larger --total-steps extends it.", run.path)
            trainer.start_trackers()  # They send what they lack.
        else:
            if rules := changed_rules(version):
                log.info("%s", rules)
            trainer.restore()
            trainer.train(factory)
    _enforce_safety(run, job, group)


def _enforce_safety(run: RunDirectory, job: JobOptions, group: Group) -> None:
    def is_safe() -> bool:
        verdict = (read_evaluation(run.path) or {}).get("verdict")
        return verdict == "safe" or (run.is_certified and verdict != "unsafe")

    if job.require_safe and not group.on_root(is_safe):
        raise NotSafe(run.path)


def _with_absolute_paths(config: AlgorithmConfig) -> AlgorithmConfig:
    paths = {"init_from": config.init_from, "dataset": config.dataset}
    return config.model_copy(update={name: path.expanduser().absolute() for name, path in paths.items() if path})


def _as_json(config: AlgorithmConfig, names: Mapping[str, Any]) -> dict[str, Any]:
    return config.model_dump(mode="json", include=set(names))


@contextmanager
def _open_loop(
    config: AlgorithmConfig,
    job: JobOptions,
    group: Group,
    factory: EnvFactory | None,
    *,
    is_new_run: bool,
    trained_on: TaskSpec | None = None,
) -> Iterator[Loop]:
    """Collective. Loads the task, checks it against the options, and yields the loop, which it later closes.

    `trained_on` is the spec in the run's checkpoints. A run without any starts from the networks of its --init-from.
    """
    keep_freed_memory()
    with one_math_thread(), ending_simulator_processes(), watchdog(job.env_timeout, group.rank_name, config.env):
        with announcing_compilation(is_shown=group.is_root and job.progress != "quiet"):
            try:
                played = _checked_task(config, group, factory, is_new_run, trained_on) if config.env else None
            except NeedsIsolation as error:
                config = config.model_copy(update={"isolate_envs": True})
                played = _checked_task(config, group, factory, is_new_run, trained_on)
                played = replace(played, warnings=(*played.warnings, str(error)))
            needs_data = config.is_offline or (config.dataset and not trained_on)
            dataset, task = (None, played) if played and not needs_data else read_dataset(config, played, group)
            resolved, source = resolve(config, task.spec, group.size), None
            job.require_fit(resolved)
            if config.init_from and not (trained_on or dataset):
                source = group.on_root(lambda: read_source(resolved, configured_task(task, resolved), plays=True))
                task = task.matched_to(source.spec)
            loop = build_loop(config, task, group, job.device, dataset)
        algorithm = loop.algorithm
        with closed_unless_broken(loop):
            # A run that has begun must go on as it was trained, so it gets a warning where a new one is refused.
            warnings = group.on_root(lambda: subclass_faults(algorithm))
            if warnings and is_new_run:
                raise UsageError(warnings[0])
            if config.eval_freq:
                copies = evaluation_copies(task, resolved.num_envs, group.size, group)
                require_room(task, copies, f"--eval-freq needs {copies} more copies of {task.name} beside training's")
            # Try the callback and the rendering now, so that a fault in either is found before training begins.
            job.make_callback()
            if config.video_freq:
                group.on_root(lambda: bool(next(training_video(algorithm, factory).frames())))
            if source:
                warnings += warm_start(algorithm, source)
            elif dataset and not config.is_offline:
                start_actor(algorithm, group.on_root(lambda: Cloning(resolved, task, dataset).cloned_actor()))
            loop.task = replace(loop.task, warnings=(*loop.task.warnings, *warnings))
            yield loop


def _checked_task(
    config: AlgorithmConfig, group: Group, factory: EnvFactory | None, is_new_run: bool, trained_on: TaskSpec | None
) -> Task:
    """Collective. Returns the task, after checking that the job can train on it."""
    task = _load_task(config, group, factory, is_new_run, trained_on)
    resolved = resolve(config, task.spec, group.size)
    require_enough_memory(resolved, task.spec, group.size, group)
    warnings = group.on_root(lambda: check_copies(resolved, task, group.size, is_new_run=is_new_run))
    return replace(task, warnings=(*task.warnings, *warnings))


def _load_task(
    config: AlgorithmConfig, group: Group, factory: EnvFactory | None, is_new_run: bool, trained_on: TaskSpec | None
) -> Task:
    """Collective. Returns the task, which every rank reads in the same way, and as the run has read it so far."""
    if trained_on:
        task = load_trained_task(config.env, config.env_kwargs, config.max_ep_len, factory, config, trained_on)
        if task.spec.num_costs and not trained_on.num_costs:  # The run's logs and critics have no place for them.
            task = task.with_spec(num_costs=0, cost_limit=None, unreported_costs=())
    else:
        options = config if is_new_run else config.for_existing_run()
        task = load_task(config.env, config.env_kwargs, config.max_ep_len, factory, options=options)
    if task.builtin:
        return task
    # A team's agents may come from a set, whose order differs between processes, and an offset from the wall clock.
    of_root, unreported = group.broadcast((task.spec.describe(), task.spec.unreported_costs))
    return task.matched_to(TaskSpec.rebuild(of_root)).with_spec(unreported_costs=unreported)
