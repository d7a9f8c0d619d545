"""Evaluating a run: playing episodes with a saved policy, and writing the safety report on them."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rl_mpi.algorithms.config import MOST_EVALUATION_EPISODES
from rl_mpi.constraints.claim import MOST_EPISODES, Claim
from rl_mpi.constraints.config import cost_statistic, require_one_per_cost
from rl_mpi.constraints.statistics import ConditionalValueAtRisk
from rl_mpi.core.seeding import Purpose
from rl_mpi.envs.budget import exceeds
from rl_mpi.envs.isolation.processes import ending_simulator_processes
from rl_mpi.envs.task import Task, episode_cap
from rl_mpi.envs.watchdog import watchdog
from rl_mpi.errors import UsageError
from rl_mpi.kernels.threads import one_math_thread
from rl_mpi.mpi_tools import Group
from rl_mpi.policies.copies import evaluation_copies, undisturbed_copies
from rl_mpi.policies.description import describe_policy, without_secrets
from rl_mpi.policies.episode_runner import EpisodeRunner, PlayedEpisodes
from rl_mpi.policies.saved import SavedPolicy
from rl_mpi.runs.evaluation.certificate import certificate_of, store_certificate, withdraw_if_disproved
from rl_mpi.runs.evaluation.folders import folder_of_test, make_folder
from rl_mpi.runs.evaluation.options import EvaluationConfig
from rl_mpi.runs.evaluation.player import Player
from rl_mpi.runs.evaluation.training_costs import read_training_costs
from rl_mpi.runs.storage.directory import RunDirectory
from rl_mpi.runs.storage.evaluation_files import complete_evaluation, read_episodes, read_evaluation, write_evaluation
from rl_mpi.runs.storage.policies import load_saved_policy
from rl_mpi.runs.storage.provenance import code_fingerprints
from rl_mpi.runs.storage.trust import TASK_CODE
from rl_mpi.safety.independence import has_independent_episodes, require_independent_episodes
from rl_mpi.safety.report import safety_report
from rl_mpi.safety.sequential import SequentialTest
from rl_mpi.safety.verdict import RISK, lacks_reported_cost
from rl_mpi.tasks.loading import EnvFactory, factory_name

log = logging.getLogger(__name__)

USUAL_EPISODES = 128
"""Without --episodes, an evaluation plays at least so many."""
PILOT_EPISODES_IN_TAIL, LARGEST_PILOT = 25, 2000
"""The threshold of a CVaR is chosen on episodes of its own, as many as put so many into the tail."""

Show = Callable[[str], None]
_OTHER_CODE = (
    "The task's code differs from the code that trained the run, so this result is not the run's own. If it makes "
    "the same task, say so with --same-code."
)


class Evaluation(NamedTuple):
    """The result of `evaluate_run`: the report, the folder that it was written to, and warnings about the task."""

    report: dict[str, Any]
    """The content of evaluation.json, which --certify does not write."""
    certificate: dict[str, Any] | None
    """The content of certificate.json, if the episodes were those of a sequential test."""
    folder: Path
    warnings: tuple[str, ...]


@one_math_thread()
def evaluate_run(
    directory: Path,
    options: EvaluationConfig,
    group: Group,
    factory: EnvFactory | None = None,
    show: Show = log.info,
    delivered: SequentialTest | None = None,
) -> Evaluation:
    """Collective. Plays episodes with a saved policy of the run in `directory`, and writes the evaluation's files.

    The root passes lines on a test's progress to `show`. `delivered` is the test that the policy has had at the end of
    training. It gets only as many more episodes as the run's --eval-episodes asks for.
    """
    run = RunDirectory(directory)
    saved = load_saved_policy(run, options.checkpoint, group).for_limit_if_offered(options.cost_limit)
    with ending_simulator_processes(), watchdog(options.env_timeout, group.rank_name, saved.config.env):
        evaluator = _Evaluator(run, saved, options, group, factory)
        with evaluator.player.saving(options.save_episodes, evaluator.policy):
            return evaluator.evaluate(show, delivered)


class _Evaluator:
    """One evaluation. All its methods are collective. Making it checks all that can be checked without an episode."""

    def __init__(
        self, run: RunDirectory, saved: SavedPolicy, options: EvaluationConfig, group: Group, factory: EnvFactory | None
    ) -> None:
        # Making the task may change what a factory holds, and so its name.
        name = group.on_root(lambda: factory_name(factory)) if factory else options.env or saved.config.env
        task = options.load_task(saved, factory, num_costs=len(options.cost_limit or ()))
        # How far the probe looks for a cost depends on the time that it takes, which differs between ranks.
        task = replace(task, spec=replace(task.spec, unreported_costs=group.broadcast(task.spec.unreported_costs)))
        options.require_fit(task.spec)
        self.limit = options.cost_limit or saved.config.cost_limit
        if self.limit:
            require_one_per_cost("--cost-limit", self.limit, task.spec.num_costs)
        changes = _task_changes(options, saved, task, name)
        is_known = options.same_code or "env" in changes
        if not is_known and (code := group.on_root(lambda: _changed_code(run, saved, name))):
            changes["code"], task = code, replace(task, warnings=(*task.warnings, _OTHER_CODE))
        self.run, self.saved, self.options, self.group = run, saved, options, group
        self.task, self.changes = task, changes
        self.statistic = cost_statistic(saved.config, self.limit or ())
        num_costs = task.spec.num_costs
        self.training = group.on_root(lambda: read_training_costs(run, saved, num_costs, same_task=not changes))
        # Training's episodes may already have disproved a bound, or have shown a cost that random steps do not.
        is_changed = changes.keys() - (set() if saved.config.env else {"env"})  # A data set is about the task named.
        self.highest_known = np.full(num_costs, -np.inf) if is_changed else self.training.highest
        self.claim = self._claim() if options.certify or (options.is_testing and self.limit) else None
        # The folder is made before any episode is played, so that a refusal wastes no time.
        self.folder = group.on_root(lambda: make_folder(run, saved, options, changes))

        copies = evaluation_copies(task, saved.config.num_envs or 1, group.on_root(run.read_ranks), group)
        noises = options.observation_noise, options.action_noise
        self.runner = EpisodeRunner(saved.actor, saved.samples(options.stochastic), *noises)
        self.player = Player(self.runner, task, group, undisturbed_copies(task, copies, group))
        self.policy = describe_policy(saved, stochastic=options.stochastic)

    def _claim(self) -> Claim:
        claim = Claim.of(self.options.with_claim_of(self.saved, self.changes), self.statistic, self.task.spec)
        if self.options.certify:
            claim.require_bound_holds(self.highest_known)
        # Training's costs show how large a cost can be on a changed task too, but cannot disprove that task's bound.
        highest = self.training.highest if claim.declared_bound is None else self.highest_known
        return replace(claim, highest_known=np.maximum(highest, 0))

    def evaluate(self, show: Show, delivered: SequentialTest | None) -> Evaluation:
        options, saved, task, group = self.options, self.saved, self.task, self.group
        is_own = self.folder == self.run.path and (delivered is not None or group.on_root(lambda: self.run.finished))
        test = delivered
        if test is not None:
            self._play_on(test, show, fewest=max(saved.config.eval_episodes, 1), most=0)
        elif self.claim:
            test = self._test(self.claim, show)
        if test is None:
            seed, count = options.seed or 0, options.episodes or min(USUAL_EPISODES, options.max_episodes or np.inf)
            played = self._play(seed, Purpose.EVALUATION_EPISODE, range(int(count)))
        else:
            seed, played = test.seed, test.played
        report = self._report(played, seed, test)

        certificate = None
        if test is not None:
            env_kwargs = saved.config.env_kwargs | options.env_kwargs
            certificate = self.policy | certificate_of(test, report, task) | {"seed": seed}
            certificate |= {"checkpoint": options.checkpoint}
            certificate |= without_secrets({"changes": self.changes, "env_kwargs": env_kwargs})
        if not options.certify:
            # The episodes may have added to `changes`, and so to the folder's name.
            self.folder = group.on_root(lambda: make_folder(self.run, saved, options, self.changes, report))
            group.on_root(lambda: write_evaluation(self.folder, played.episodes, report))
        is_asked_for = options.certify or (delivered is not None and saved.config.certify)
        costs, is_own = played.episodes.costs, is_own and not self.changes
        warnings = [] if self.changes else group.on_root(lambda: withdraw_if_disproved(self.run, costs))
        if certificate:
            folder = self.run.path if is_own else self.folder
            group.on_root(lambda: store_certificate(self.run, folder, certificate, is_own=is_own, always=is_asked_for))
        return Evaluation(report, certificate, self.folder, (*task.warnings, *warnings))

    def _test(self, claim: Claim, show: Show) -> SequentialTest:
        """Plays until the verdict is decided, after the episodes that an earlier test has left in the folder."""
        options, group = self.options, self.group
        if options.certify:
            fewest = claim.fewest_episodes
            group.on_root(lambda: require_independent_episodes(self.task, self.runner, "A certificate", fewest))
        test = None if options.certify else group.on_root(lambda: self._earlier_test(claim))
        if test is None:
            seed, statistic = options.seed or 0, claim.statistic
            if isinstance(statistic, ConditionalValueAtRisk):
                numbers = range(min(math.ceil(PILOT_EPISODES_IN_TAIL / statistic.risk), LARGEST_PILOT))
                pilot = self._play(seed, Purpose.SELECTION_EPISODE, numbers).episodes
                claim = replace(claim, statistic=statistic.fitted_to(pilot.costs))
            test = SequentialTest(claim, seed, PlayedEpisodes.none(self.task.spec))
        most = options.max_episodes or min(len(test) + MOST_EPISODES, MOST_EVALUATION_EPISODES)
        self._play_on(test, show, fewest=0 if options.certify else min(len(test) + USUAL_EPISODES, most), most=most)
        return test

    def _earlier_test(self, claim: Claim) -> SequentialTest | None:
        """Only the root calls this method."""
        same = self._subject() | {"cost_limit": list(self.limit or ())}
        same |= {} if self.options.seed is None else {"seed": self.options.seed}
        kept = [] if self.options.out else [folder_of_test(self.run, self.folder, is_made=False)]
        for folder in self.folder, *kept:
            with suppress(UsageError, OSError, LookupError, TypeError, ValueError):
                complete_evaluation(folder)
                earlier = read_evaluation(folder) or {}
                if earlier["test"]["may_pass"] and all(earlier[name] == value for name, value in same.items()):
                    test = SequentialTest.resumed(
                        claim, earlier["test"], read_episodes(folder, earlier, self.task.spec)
                    )
                    return replace(test, earlier_episodes=len(test))
        return None

    def _play_on(self, test: SequentialTest, show: Show, *, fewest: int, most: int) -> None:
        play, next_line = partial(self._play, test.seed, Purpose.CERTIFICATE_EPISODE), 0
        if len(test) < fewest:
            test.play_round(play, most=fewest - len(test), smallest=fewest)
        can_pass = math.isfinite(test.claim.fewest_episodes)  # It cannot at a limit of 0.
        while can_pass and len(test) < most and test.verdict.needs_more_episodes:
            test.play_round(play, most=most - len(test))
            if self.group.is_root and len(test) >= next_line:
                next_line = 5 * len(test) // 4
                show(f"{test.progress()}  at most {most - len(test):,} episodes left")

    def _play(self, seed: int, purpose: Purpose, numbers: range) -> PlayedEpisodes:
        """An episode counts as cut short if its whole cost, which is what the cost limit is about, is unknown."""
        spec, budget = self.task.spec, self.task.spec.budget
        episodes, cut_short, failed = self.player.play(seed, purpose, numbers)
        # If training ended its episodes no later, the cost limit is about episodes of this length.
        if spec.max_ep_len and spec.max_ep_len >= (self.saved.spec.max_ep_len or np.inf):
            cut_short = 0
        if cut_short and spec.max_ep_len != episode_cap(self.saved.spec):
            self.changes["max_ep_len"] = spec.max_ep_len
        if budget and budget.terminal and self.limit and exceeds(self.limit, budget.limit).any():
            if self.options.certify:
                raise UsageError("--early-termination ends episodes at the run's own limit; leave out the higher one.")
            # These episodes were ended at the run's limit. Under the higher one, they would have gone on.
            cut_short += int(budget.overspent(episodes.costs).sum())
        if self.claim and self.options.certify:
            self.claim.require_bound_holds(episodes.costs.max(axis=0, initial=0))
            if cut_short:
                raise UsageError(
                    f"An episode was cut short after {spec.max_ep_len} steps, so its whole cost is unknown and nothing "
                    "can be certified. Keep the run's own time limit. If episodes never end, train with --max-ep-len."
                )
        return PlayedEpisodes(episodes, cut_short, failed)

    def _subject(self) -> dict[str, Any]:
        """The entries of the report that say which policy played which task."""
        return {
            "changes": self.changes,
            "policy_sha256": self.policy["policy_sha256"],
            "actions": self.policy["actions"],
        }

    def _report(self, played: PlayedEpisodes, seed: int, test: SequentialTest | None) -> dict[str, Any]:
        (episodes, cut_short, failed), spec = played, self.task.spec
        training = replace(self.training, comparable=self.training.comparable[:0]) if self.changes else self.training
        report = {
            "checkpoint": self.options.checkpoint,
            "epoch": self.saved.epoch,
            "seed": seed,
            **self._subject(),
            "max_ep_len": spec.max_ep_len,
            "early_termination": self.saved.config.early_termination,
            "length_mean": float(episodes.lengths.mean()),
            "terminated_share": episodes.terminated_share,
            "cost_names": list(spec.cost_names),
            "info_mean": episodes.info_means(),
            **safety_report(
                episodes.returns,
                episodes.costs,
                self.limit,
                training,
                cut_short=cut_short,
                failed=int(failed.sum()),
                statistic=self.statistic,
            ),
            "confidence": 1 - RISK,
            "test": None,
        }
        is_proof = test is not None and test.is_proof
        if test is not None:
            report |= test.verdict.entries() | {"confidence": test.claim.confidence, "test": test.describe()}
            if self.statistic.kind == "mean":
                report["cost_upper_bound"] = report["test"]["upper_bound"]
        if report["verdict"] == "safe" and lacks_reported_cost(spec, self.highest_known, episodes.costs):
            report |= {"verdict": "undecided", "verdict_reason": "cost_never_reported"}
        if report["verdict"] in ("safe", "unsafe") and not self.options.certify:  # That has checked it already.
            # The rarer a cost that could break the limit, the more episodes it takes to see whether it is random.
            fewest = min(test.claim.fewest_episodes, len(test)) if test is not None and is_proof else 0
            if not self.group.on_root(lambda: has_independent_episodes(self.task, self.runner, fewest)):
                report |= {"verdict": "undecided", "verdict_reason": "episodes_not_independent"}
        return report | {"certified": is_proof and report["verdict"] == "safe"}


def _task_changes(options: EvaluationConfig, saved: SavedPolicy, task: Task, name: str) -> dict[str, Any]:
    """Returns how the evaluated task differs from the trained one, as far as that is known before any episode.

    If the run has no importable name for its task, giving one with --env is no change. If the run has no time limit,
    giving one is a change only if it cuts an episode short, which the caller finds out later.
    """
    changes = options.model_dump(include={"env_kwargs", "observation_noise", "action_noise"}, exclude_defaults=True)
    trained_on = saved.config.env
    if name != trained_on and not (trained_on.startswith("<") or (trained_on and options.same_code)):
        changes["env"] = name
    if saved.spec.max_ep_len not in (None, task.spec.max_ep_len):
        changes["max_ep_len"] = task.spec.max_ep_len
    return changes


def _changed_code(run: RunDirectory, saved: SavedPolicy, name: str) -> str:
    """Returns the hashes of the task's code that are not those of the run's latest job."""
    options = saved.config.model_dump(mode="json", include=set(TASK_CODE)) | {"env": name}
    then, now = run.read_latest_code(), code_fingerprints(options, as_imported=True)
    return "+".join(now.get(option, name) for option in TASK_CODE if then.get(option) not in (None, now.get(option)))
