"""--check-final-policy, which measures the policy that a run would end with, and replaces it if it is off the limit.

Training steers by the policy that explores, and by episodes of weights that were still changing. Here fixed policies
play, without exploration noise, and all of them play the same episodes.
"""

import logging
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np

from rl_mpi.algorithms.base import PolicyGradientAlgorithm
from rl_mpi.core.seeding import Purpose
from rl_mpi.core.state import State
from rl_mpi.evaluation.episode_runner import EpisodeRunner, with_episode_cap
from rl_mpi.storage.saved_policy import actor_of
from rl_mpi.training.best_policy import BestPolicy
from rl_mpi.training.late_policies import blend

log = logging.getLogger(__name__)

EPISODE_SHARE, FEWEST_EPISODES, MOST_EPISODES = 0.01, 16, 2048
"""Each policy plays this share of the number of episodes that the run had room for, within these bounds."""
SHORTEST_RUN = 500
"""A run with room for fewer episodes is too short to pay for the check, unless it has never kept its limit."""
STANDARD_ERRORS = 2.0
NEAR = 0.03
"""A cost is near its limit if it is below it by at most this share."""
PRECISE, FAR = 0.1, 0.3
"""If a cost is not known to the first share of its limit, a search for a higher return might choose by chance. So it is
made only if the cost is below the limit by the second share."""
EXTRAPOLATION = 3.0
"""To find a policy beyond the limit, the step from a safer policy to the best one is multiplied by this."""
BISECTIONS = 5


@dataclass(frozen=True)
class Measured:
    """A policy with its mean return. An excess is that of its worst cost over the target, as a share of the limit."""

    policy: State
    mean_return: float
    excess: float
    lowest_excess: float
    highest_excess: float
    """The true excess probably lies between these two."""


def choose(policies: Sequence[State], measure: Callable[[State], Measured]) -> Measured:
    """Returns the first of `policies`, unless it is clearly above the limit or clearly below it.

    Otherwise it returns the best policy within the limit, among the others and among blends of two that lie on either
    side of the limit. If none is within the limit, it returns the least costly.
    """
    first = measure(policies[0])
    is_precise = first.highest_excess - first.excess <= PRECISE
    is_far_below = first.highest_excess < -(NEAR if is_precise else FAR)
    if first.lowest_excess <= 0 and not is_far_below:
        return first
    measured = [first, *map(measure, policies[1:])]
    within = [one for one in measured if one.highest_excess <= 0]
    if not within:
        return min(measured, key=lambda one: one.excess)
    safe = max(within, key=lambda one: one.mean_return)
    bolder = [one for one in measured if one.mean_return > safe.mean_return]
    safer = [one for one in measured if one.excess < safe.excess - NEAR]
    if bolder:
        bold = min(bolder, key=lambda one: one.excess)
    elif safer and safe.highest_excess < -NEAR:
        # No policy spends the whole limit, so the weights are extrapolated from a safer policy through the best one.
        bold = measure(blend(max(safer, key=lambda one: one.excess).policy, safe.policy, EXTRAPOLATION))
    else:
        return safe
    best = safe
    for _ in range(BISECTIONS):
        middle = measure(blend(bold.policy, safe.policy, 0.5))
        if middle.highest_excess > 0:
            bold = middle
        else:
            safe = middle
            best = max(best, middle, key=lambda one: one.mean_return)
    return best


def checked_final_policy(
    algorithm: PolicyGradientAlgorithm,
    policies: Sequence[State],
    best: BestPolicy,
    copies: int,
    check_stop: Callable[[], None],
) -> State:
    """Collective. Returns the policy that the run ends with, and warns if none keeps the limit."""
    config, spec, group, constraint = algorithm.config, algorithm.spec, algorithm.group, algorithm.constraint
    if not constraint.episodes:
        return policies[0]
    episodes_in_run = algorithm.history.steps / constraint.episode_length
    score, best_policy = group.broadcast((best.score, best.snapshot))
    has_never_kept_limit = score is not None and score[0] < 0
    if episodes_in_run < SHORTEST_RUN:
        if not has_never_kept_limit:
            return policies[0]
        policies = policies[:1]
    task = with_episode_cap(algorithm.task)
    count = int(np.clip(EPISODE_SHARE * episodes_in_run, FEWEST_EPISODES, MOST_EPISODES))

    def measure(policy: State) -> Measured:
        check_stop()
        runner = EpisodeRunner(actor_of(policy, config, spec), stochastic=config.delivers_sampled_actions(spec))
        episodes, _ = runner.episodes(
            task, group, count=count, seed=config.seed, purpose=Purpose.SELECTION_EPISODE, copies=copies
        )
        statistic = copy(constraint.statistic)
        statistic.fit(episodes.costs)
        values = statistic.of_episodes(episodes.costs)
        # A sample may miss a rare cost altogether. So it is joined by one imagined episode that is as costly as any
        # of the run's latest, as in the verdict of an evaluation.
        highest = statistic.of_episodes(constraint.episodes.costs).max(axis=0)
        error = STANDARD_ERRORS * values.std(axis=0, ddof=1) / np.sqrt(count)
        unseen = np.maximum(highest - values.max(axis=0), 0) / count
        size = np.where(constraint.limit > 0, constraint.limit, 1)
        excess = values.mean(axis=0) - constraint.target
        shares = (float((amount / size).max()) for amount in (excess, excess - error, excess + error + unseen))
        return Measured(policy, float(episodes.returns.mean()), *shares)

    log.info("Checking the final policy on %d episodes.", count)
    chosen = choose([*policies, best_policy] if has_never_kept_limit and best_policy else policies, measure)
    if chosen.lowest_excess > 0:
        log.warning(
            "No policy that this run found keeps its cost limit, so the limit may be out of reach, or may need a "
            "longer run. The run ends with the least costly policy, which is that of epoch %d.",
            chosen.policy["epoch"],
        )
    elif chosen.policy is not policies[0]:
        log.info("That policy is off the limit, so the run ends with a better one from its late epochs.")
    return chosen.policy
