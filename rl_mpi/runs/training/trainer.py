"""The training loop. It runs the algorithm's epochs, and writes the log and the checkpoints to the run directory."""

import logging
import time
from functools import partial
from typing import Any, Self

from rl_mpi.core.clocks import Stopwatch
from rl_mpi.core.files import write_json
from rl_mpi.core.state import State
from rl_mpi.envs.isolation.processes import sparing_new_processes
from rl_mpi.envs.task import episode_cap
from rl_mpi.errors import SimulatorError, Stopped
from rl_mpi.loops.base import Loop
from rl_mpi.loops.online import OnlineLoop
from rl_mpi.policies.copies import evaluation_copies, undisturbed_copies
from rl_mpi.policies.saved import snapshot
from rl_mpi.policies.video import training_video, write_video
from rl_mpi.runs.evaluation.evaluate import evaluate_run
from rl_mpi.runs.evaluation.options import EvaluationConfig
from rl_mpi.runs.logs.display import Display, handled_by
from rl_mpi.runs.logs.frontier import delete_frontier, write_frontier
from rl_mpi.runs.logs.graphs import write_graphs
from rl_mpi.runs.logs.progress import ProgressLog, Row, as_row, read_progress
from rl_mpi.runs.logs.trackers import SECONDS_AT_END, SECONDS_AT_STOP, Trackers
from rl_mpi.runs.storage.certificate_files import set_aside_certificate
from rl_mpi.runs.storage.checkpoints import Checkpoints
from rl_mpi.runs.storage.directory import RunDirectory
from rl_mpi.runs.training.hosts import list_processes
from rl_mpi.runs.training.job import JobOptions
from rl_mpi.runs.training.resuming import read_state_to_resume
from rl_mpi.runs.training.stopping import StopRequest, resume_command
from rl_mpi.runs.training.summary import NEVER_RUN, describe_job, format_summary
from rl_mpi.runs.training.task_checks import endless_episodes
from rl_mpi.runs.training.timing import EpochTimer
from rl_mpi.safety.baseline_delivery import BaselineDelivery
from rl_mpi.safety.best_policy import BestPolicyTracker
from rl_mpi.safety.candidates import LateMeans
from rl_mpi.safety.ladder_delivery import LadderDelivery
from rl_mpi.safety.ordered_delivery import OrderedDelivery
from rl_mpi.safety.sequential import SequentialTest
from rl_mpi.tasks.loading import EnvFactory

log = logging.getLogger(__name__)

# These checkpoint keys are part of the run format, so they keep their spelling although the code uses other words.
_BEST_TRACKER_KEY = "judge"
_ENDED_BY_CALLBACK_KEY = "called_off"


class Trainer:
    """Trains an algorithm epoch by epoch, and logs, saves and finally evaluates it.

    Every rank runs a trainer, and only the root writes files. Inside its `with` block, log messages go to the terminal
    and to train.log, and any exception gets a note that says how to resume the run.
    """

    def __init__(
        self,
        loop: Loop,
        run: RunDirectory,
        job: JobOptions,
        stop: StopRequest,
        chosen: dict[str, Any] | None,
    ) -> None:
        """`chosen` are the options that the user gave, for config.json."""
        self.loop, algorithm = loop, loop.algorithm
        self.algorithm, self.config, self.group = algorithm, algorithm.config, algorithm.group
        self.run, self.job, self.stop, self._chosen = run, job, stop, chosen
        self._copies = evaluation_copies(self.loop.task, self.config.num_envs, self.group.size, self.group)
        self.checkpoints = Checkpoints(run)
        self.best_tracker = BestPolicyTracker(loop, self._copies)
        self.late_means = LateMeans(algorithm)
        test_steps = algorithm.constraint.test_share * self.config.total_steps * self.config.is_testing
        self.display = Display(
            run.path,
            job.progress,
            self.config.num_epochs,
            None if algorithm.spec.has_position else self.config.cost_limit,
            algorithm.spec.cost_names,
            test_steps,
        )
        self.seconds = 0.0
        """The time that the run has trained for, over all of its jobs."""
        self._ended_by_callback: int | None = None
        """If the callback has ended the run, its `total_steps` at that time. With another length, it trains on."""
        self._logging = handled_by(self.display if self.group.is_root else logging.NullHandler())
        self._trackers = Trackers((), run.path)
        self._resume_command = resume_command(run.path, self.group.size, job, self.config.env)

    def __enter__(self) -> Self:
        self._logging.__enter__()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._trackers.close(SECONDS_AT_STOP if error else SECONDS_AT_END)
        self._logging.__exit__(None, None, None)
        if isinstance(error, Exception):
            note = f"This ended {self.config.alg} on {self.config.subject}, after epoch {self.algorithm.epoch}."
            if self.checkpoints.epoch or isinstance(error, SimulatorError):
                note += f" To continue from epoch {self.checkpoints.epoch or 0}:\n  {self._resume_command}"
            error.add_note(note)

    def restore(self) -> None:
        """Collective. Loads the checkpoint that the run continues from, if there is one."""
        saved: State = {}  # Filled on the root alone. Returning it from `on_root` would send it to every rank.

        def read() -> bool:
            saved.update(read_state_to_resume(self.run, self.checkpoints, self.algorithm) or {})
            if saved:
                self.best_tracker.load_state_dict(saved[_BEST_TRACKER_KEY])
                self.seconds = saved["seconds"]
            return bool(saved)

        if self.group.on_root(read):
            self.checkpoints.restore(self.loop, saved)
            self._ended_by_callback = self.group.broadcast(saved.get(_ENDED_BY_CALLBACK_KEY))
            self.late_means.load_state_dict(self.group.on_root(lambda: saved["late_means"]))

    def train(self, factory: EnvFactory | None) -> None:
        """Collective. Trains the remaining epochs, delivers and scores a policy, and marks the run as finished.

        `factory` is the function that makes the task, if the task was given as one.

        Raises:
            Stopped: If a signal or --max-time stops the job early. The run has then been saved.
        """
        config = self.config
        self._begin_job()
        self._train_epochs(factory)
        self.loop.close()  # The evaluation makes its own environments, and some simulators allow only so many.
        self.group.on_root(lambda: set_aside_certificate(self.run.path))  # `evaluate` may have written one meanwhile.
        candidates = self.late_means.candidates(self.group.broadcast(self.best_tracker.best.snapshot))
        if config.is_testing:
            self._deliver(candidates, factory)
        else:
            if config.average_last:
                self.group.on_root(lambda: self.checkpoints.replace_last_policy(next(iter(candidates.values()))))
            if config.eval_episodes:
                report = self._score(factory, None)
                self.group.on_root(lambda: self._summarise(report, None))
            elif not config.env:
                log.info(NEVER_RUN, self.run.path)
        self.group.on_root(lambda: setattr(self.run, "finished", True))

    def _deliver(self, candidates: dict[str, State], factory: EnvFactory | None) -> None:
        """Collective. Tests the candidates, and makes the checkpoint "last" deliver the one that the test chooses."""
        group, has_range = self.group, self.algorithm.spec.has_position
        kind = LadderDelivery if has_range else BaselineDelivery if self.config.controller else OrderedDelivery
        delivery = kind(self.loop, candidates, undisturbed_copies(self.loop.task, self._copies, group))
        if saved := group.on_root(self.checkpoints.load_test):
            delivery.load_state_dict(saved)
        log.info("Testing %s on fresh episodes.", "the limits" if has_range else f"{len(candidates)} candidates")
        for progress in delivery.rounds():
            if group.is_root:
                self.display.show_test(*progress)
            group.on_root(lambda: self.checkpoints.save_test(delivery.state_dict()))
            self._raise_if_stopped(self.stop.reason(group, 0))
        self.display.stop_bar()
        policy, test = delivery.result()
        group.on_root(lambda: self.checkpoints.replace_last_policy(policy))
        report = self._score(factory, test)
        record = delivery.record(test)
        group.on_root(lambda: write_json(self.run.path / "delivery.json", record))
        if has_range:
            title = f"{self.config.name or self.config.alg} on {self.config.env}"
            group.on_root(lambda: write_frontier(self.run.path, record["frontier"], title))
        group.on_root(lambda: self._summarise(report, record))

    def _score(self, factory: EnvFactory | None, test: SequentialTest | None) -> dict[str, Any]:
        """Collective. Writes the run's evaluation, of the episodes of `test` or else of new ones, and returns it."""
        options = EvaluationConfig(
            episodes=self.config.eval_episodes if test is None else None,
            max_ep_len=episode_cap(self.algorithm.spec),
            env_timeout=self.job.env_timeout,
            same_code=True,
        )
        return evaluate_run(self.run.path, options, self.group, factory, delivered=test).report

    def _summarise(self, report: dict[str, Any], delivery: dict[str, Any] | None) -> None:
        rows = read_progress(self.run.path)
        summary, verdict = format_summary(self.algorithm, self.run.path, self.seconds, rows, report, delivery)
        log.info("%s", summary)
        self.display.show_verdict(verdict, is_warning=bool(delivery) and report["verdict"] != "safe")

    def _raise_if_stopped(self, reason: str | None) -> None:
        if reason:
            message = f"Stopped on {reason}, and saved epoch {self.algorithm.epoch}."
            raise Stopped(f"{message} To continue:\n  {self._resume_command}", self.run.path)

    def _begin_job(self) -> None:
        """Collective. Prepares the run's files for this job, and logs what is about to be trained."""
        config, epoch = self.config, self.algorithm.epoch

        def open_log() -> None:
            self.progress = ProgressLog(self.run.path, epoch)
            self.run.finished = False
            if not self._has_ended:  # None would be about the policy that the run will deliver.
                self.checkpoints.delete_test()
                delete_frontier(self.run.path)
                set_aside_certificate(self.run.path)
            if changes := self.run.write_config(config, self.group.size, self._chosen, self.job.kept()):
                log.warning("This job's software differs from that of the run's previous job: %s.", "; ".join(changes))
            # The previous job may have been killed after it saved its state, but before it saved best.pt.
            if self.checkpoints.epoch is not None:
                self._save_best()
            if config.log_graph and not (self.run.path / "tb/graphs").exists():
                write_graphs(self.algorithm, self.run.subdirectory("tb", "graphs"))

        self.group.on_root(open_log)
        self.start_trackers()
        log.info("Training %s on %s into %s", config.alg, config.subject, self.run.path)
        if config.action_repeat > 1:
            log.info("Each action is held for %d steps. --action-repeat sets that.", config.action_repeat)
        for line in *describe_job(self.loop), *list_processes(self.group):
            log.info("%s", line)
        if self.job.device == "cuda":
            log.info("The learners are on GPUs, and rank 0 is on %s.", self.algorithm.device)
        for warning in self.loop.task.warnings:
            log.warning("%s", warning)
        if (config.init_from or (config.dataset and not config.is_offline)) and self.checkpoints.epoch is None:
            self._save()  # Saved at once, so that resuming never needs what the run has started from.

    def start_trackers(self) -> None:
        """Starts sending the run's files to the trackers of --track, until the `with` block ends."""
        if self.group.is_root:
            self._trackers = Trackers(self.config.track, self.run.path)

    @property
    def _has_ended(self) -> bool:
        return self.algorithm.epoch == self.config.num_epochs or self._ended_by_callback == self.config.total_steps

    def _train_epochs(self, factory: EnvFactory | None) -> None:
        """Collective. Runs epochs until the last one, or until the callback or a stop request ends the loop."""
        algorithm, config = self.algorithm, self.config
        start_time = time.perf_counter() - self.seconds  # As if all the run's jobs had trained without a break.
        timer = EpochTimer(self.group)
        saving = Stopwatch()
        is_last = self._has_ended
        while not is_last:
            steps_before = algorithm.history.steps
            self.best_tracker.before_epoch()
            timer.skip()
            metrics = self.loop.train_epoch() | timer.split()
            metrics["Time/Save"] = saving.seconds  # An epoch is saved after it is logged, so this is the previous save.
            metrics |= self.best_tracker.after_epoch()
            self.late_means.after_epoch()
            if config.certify and (claim := algorithm.constraint.claim):
                claim.require_bound_holds(algorithm.history.highest_cost)

            seconds_before = self.seconds
            self.seconds = time.perf_counter() - start_time
            epoch_seconds = self.seconds - seconds_before
            epoch_steps = algorithm.history.steps - steps_before
            metrics |= {"Time": self.seconds, "FPS": epoch_steps / epoch_seconds}
            ended_by_callback = self.group.on_root(partial(self._report_epoch, as_row(metrics), factory))
            self._ended_by_callback = config.total_steps if ended_by_callback else None
            is_last = ended_by_callback or algorithm.epoch == config.num_epochs
            stop_reason = None if is_last else self.stop.reason(self.group, epoch_seconds)

            saving = Stopwatch()
            # One failure too many ends the job in the middle of an epoch, where the ranks cannot save together.
            restarts = self.loop.task.restarts
            endless = self._sign_of_endless_episodes(is_last)
            if is_last or stop_reason or restarts or endless or self.loop.is_due(config.save_freq):
                with saving:
                    self._save()
            if restarts:
                self.group.on_root(restarts.require_allowed)
            if endless:
                raise endless_episodes(
                    self.loop.task, f"The run is saved, and --resume accepts a time limit. {endless}"
                )
            self._raise_if_stopped(stop_reason)

    def _sign_of_endless_episodes(self, is_last: bool) -> str | None:
        """Collective. Without finished episodes there is no measured cost, and the run would ignore its limit."""
        algorithm, cap = self.algorithm, episode_cap(self.algorithm.spec)
        if algorithm.spec.max_ep_len or not (self.config.needs_episodes_to_end and isinstance(self.loop, OnlineLoop)):
            return None
        if self.loop.longest_episode_in_progress > cap:
            return f"An episode has not ended in {cap:,} steps"
        return "No episode has ended" if is_last and not algorithm.history.remembered() else None

    def _report_epoch(self, row: Row, factory: EnvFactory | None) -> bool:
        """Logs the epoch, writes the kept policy and the video if they are due, and calls the callback.

        Only the root calls this method. It returns whether the callback ends the run.
        """
        algorithm, config = self.algorithm, self.config
        self.progress.write(row)
        self.display.show(row)
        self._trackers.warn_of_failures()
        if self.loop.is_due(config.keep_freq):
            self.checkpoints.save_policy(algorithm.epoch, snapshot(algorithm))
        if self.loop.is_due(config.video_freq):
            write_video(
                training_video(algorithm, factory), self.run.subdirectory("videos") / f"epoch_{algorithm.epoch}.gif"
            )
        with sparing_new_processes():
            callback = self.job.make_callback()
            ended_by_callback = bool(callback and callback(row))
        if ended_by_callback:
            log.info("The callback ends the run after epoch %d.", algorithm.epoch)
        return ended_by_callback

    def _save(self) -> None:
        """Collective. Writes a checkpoint from which the run can be resumed, and then best.pt."""
        self.loop.check_before_saving()
        if self.group.is_root:
            self.progress.sync()
        self.checkpoints.save(
            self.loop,
            {
                "policy": snapshot(self.algorithm),
                _BEST_TRACKER_KEY: self.best_tracker.state_dict(),
                "late_means": self.late_means.state_dict(),
                "seconds": self.seconds,
                _ENDED_BY_CALLBACK_KEY: self._ended_by_callback,
            },
        )
        if self.group.is_root:
            self._save_best()

    def _save_best(self) -> None:
        """Writes best.pt. Until some policy has been scored, the current one counts as the best."""
        self.checkpoints.save_policy("best", self.best_tracker.best.snapshot or snapshot(self.algorithm))
