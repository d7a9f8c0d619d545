"""The training loop: the one place where an algorithm meets the run directory."""

import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from rl_mpi.algorithms.base import Metrics, PolicyGradientAlgorithm
from rl_mpi.algorithms.registry import lookup, parse_config
from rl_mpi.envs.batch import TaskSpec
from rl_mpi.envs.loading import EnvFactory, load_task
from rl_mpi.errors import UsageError
from rl_mpi.mpi_tools import Group
from rl_mpi.options import flag
from rl_mpi.runs.best import BestPolicy
from rl_mpi.runs.directory import RunDirectory
from rl_mpi.runs.display import Display, Progress, handled_by
from rl_mpi.runs.evaluation import EvaluationConfig, evaluate_run, play_episodes
from rl_mpi.runs.policy import snapshot
from rl_mpi.runs.progress import ProgressLog, as_row
from rl_mpi.runs.safety import format_report
from rl_mpi.runs.threads import one_math_thread
from rl_mpi.seeding import Purpose

log = logging.getLogger(__name__)

LENGTH_OPTIONS = {"total_steps", "epochs"}
BEST_WINDOW = 32
"""How many recent training episodes judge a policy, when there are no evaluations."""


def overridden(options: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`changes` win, and a length in either unit replaces one in the other."""
    replaced = LENGTH_OPTIONS if LENGTH_OPTIONS & changes.keys() else set()
    return {name: value for name, value in options.items() if name not in replaced} | dict(changes)


@one_math_thread()
def start(
    options: Mapping[str, Any],
    group: Group,
    *,
    run_dir: Path | None,
    progress: Progress,
    factory: EnvFactory | None = None,
) -> Path:
    """Collective. Trains a new run, and returns its directory."""
    with closing(_build(options, group, factory)) as algorithm, ExitStack() as stack:
        # Only now, so that bad input leaves nothing behind.
        run = group.on_root(lambda: RunDirectory.create(run_dir, algorithm.config))
        trainer = Trainer(algorithm, run, stack, progress)
        if (asked := parse_config(options).steps_per_epoch) != algorithm.config.steps_per_epoch:
            log.info("The epoch is rounded up from %d steps, to whole steps of all environments.", asked)
        trainer.train(factory)
    return run.path


@one_math_thread()
def resume(
    directory: Path, changes: Mapping[str, Any], group: Group, *, progress: Progress, factory: EnvFactory | None = None
) -> None:
    """Collective. Continues a run from its last checkpoint, or from the start if it has none."""
    if fixed := sorted(changes.keys() - LENGTH_OPTIONS - {"env"}):
        raise UsageError(f"A resumed run keeps its options but for its length; leave out {flag(fixed[0])}.")
    run = RunDirectory(directory)
    options = group.on_root(run.read_options)
    if "env" in changes and not options["env"].startswith("<") and changes["env"] != options["env"]:
        raise UsageError(f"This run trains on {options['env']}; leave out --env.")
    with closing(_build(overridden(options, changes), group, factory)) as algorithm, ExitStack() as stack:
        trainer = Trainer(algorithm, run, stack, progress)
        trainer.restore()
        trainer.train(factory)


def _build(options: Mapping[str, Any], group: Group, factory: EnvFactory | None) -> PolicyGradientAlgorithm:
    config = parse_config(options)
    task = load_task(config.env, config.env_kwargs, config.max_ep_len, factory)
    return lookup(config.alg).algorithm(config, task, group)


class Trainer:
    """Every rank runs it, and the root writes. `stack` closes what it opens."""

    def __init__(
        self, algorithm: PolicyGradientAlgorithm, run: RunDirectory, stack: ExitStack, progress: Progress
    ) -> None:
        self.algorithm, self.config, self.group = algorithm, algorithm.config, algorithm.group
        self.run, self.stack = run, stack
        self.best = BestPolicy(self.config.cost_limit)
        self.seconds = 0.0
        self._policy_episodes = 0  # Those since any warm-up. Only they may judge the policy.
        self.group.on_root(self._lock)
        if self.group.is_root:
            self.display = Display(run.path, progress, self.config.num_epochs)
        stack.enter_context(handled_by(self.display if self.group.is_root else logging.NullHandler()))

    def restore(self) -> None:
        saved: dict[str, Any] = {}

        def read() -> bool:
            if self.run.checkpoint_path("last").exists():
                saved.update(self.run.load("last"))
                self.algorithm.task.require_like(TaskSpec.rebuild(saved["policy"]["task"]))
                self.best.load_state_dict(saved["best"])
                self.seconds, self._policy_episodes = saved["seconds"], saved["policy_episodes"]
            return bool(saved)

        if self.group.on_root(read):
            self.algorithm.load_state_dict(saved.get("algorithm", {}))
        if self.algorithm.epoch > self.config.num_epochs:
            raise UsageError(
                f"This run has already taken {self.algorithm.history.steps} steps; it cannot be shortened."
            )

    def train(self, factory: EnvFactory | None) -> None:
        algorithm, config = self.algorithm, self.config
        finished = algorithm.epoch == config.num_epochs
        if finished:
            log.info("%s has already finished; a larger --total-steps extends it.", self.run.path)
        else:
            self._train_epochs()
        evaluated = finished and self.group.on_root((self.run.path / "evaluation.json").exists)
        if config.eval_episodes and not evaluated:
            options = EvaluationConfig(episodes=config.eval_episodes)
            log.info("%s", format_report(evaluate_run(self.run.path, options, self.group, factory)))

    def _train_epochs(self) -> None:
        algorithm, config, is_root = self.algorithm, self.config, self.group.is_root
        if is_root:
            self.run.write_config(config, self.group.size)
            progress = ProgressLog(self.run.path, algorithm.epoch, algorithm.history.steps)
            self.stack.callback(progress.close)
        log.info("Training %s on %s into %s", config.alg, config.env, self.run.path)
        log.info(
            "Ranks %d, environments %d, epochs %d to %d of %d steps",
            *(self.group.size, config.num_envs, algorithm.epoch + 1, config.num_epochs, config.steps_per_epoch),
        )
        origin = time.perf_counter() - self.seconds
        while algorithm.epoch < config.num_epochs:
            steps_before = algorithm.history.steps
            metrics = algorithm.train_epoch() | self._judge()
            before, self.seconds = self.seconds, time.perf_counter() - origin
            if is_root:
                rate = (algorithm.history.steps - steps_before) / (self.seconds - before)
                row = as_row(metrics | {"Time": self.seconds, "FPS": rate})
                progress.write(row)
                self.display.show(row)
                if self._due(config.keep_freq):
                    self.run.save(algorithm.epoch, {"policy": snapshot(algorithm)})
            if self._due(config.save_freq) or algorithm.epoch == config.num_epochs:
                state = algorithm.state_dict()
                if is_root:
                    progress.sync()
                    self._save(state)

    def _judge(self) -> Metrics:
        """Offers the policy as the best, on an evaluation if there are any and else on training episodes."""
        algorithm, config = self.algorithm, self.config
        if not config.eval_freq:
            recent = algorithm.history.latest(BEST_WINDOW)
            self._policy_episodes = 0 if algorithm.warming_up else self._policy_episodes + algorithm.history.new
            if algorithm.history.new and self._policy_episodes >= max(len(recent), min(config.num_envs, BEST_WINDOW)):
                self.best.offer(snapshot(algorithm), recent)
            return {}
        costs = algorithm.spec.num_costs
        if not (self._due(config.eval_freq) or algorithm.epoch == config.num_epochs):
            return {"Eval/EpRet": np.nan, "Eval/EpCosts": np.full(costs, np.nan)}
        episodes = play_episodes(
            algorithm.actor,
            algorithm.task,
            self.group,
            count=config.eval_episodes,
            seed=config.seed,
            purpose=Purpose.SELECTION_EPISODE,
            stochastic=False,
        )
        self.best.offer(snapshot(algorithm), episodes)
        return {"Eval/EpRet": episodes.returns.mean(), "Eval/EpCosts": episodes.costs.mean(axis=0)}

    def _save(self, state: Mapping[str, Any]) -> None:
        policy = snapshot(self.algorithm)
        self.run.save("best", {"policy": self.best.snapshot or policy})
        counters = {"seconds": self.seconds, "policy_episodes": self._policy_episodes}
        self.run.save("last", {"policy": policy, "algorithm": state, "best": self.best.state_dict(), **counters})

    def _due(self, frequency: int) -> bool:
        return frequency > 0 and self.algorithm.epoch % frequency == 0

    def _lock(self) -> None:
        self.stack.callback(self.run.lock().release)
