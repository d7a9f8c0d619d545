"""Reading the costs of a run's training episodes from its checkpoints."""

from contextlib import suppress

import numpy as np

from rl_mpi.errors import UsageError
from rl_mpi.experience.episodes import EpisodeHistory
from rl_mpi.policies.saved import SavedPolicy
from rl_mpi.runs.storage.checkpoints import Checkpoints
from rl_mpi.runs.storage.directory import RunDirectory
from rl_mpi.runs.storage.evaluation_files import read_evaluation
from rl_mpi.safety.report import TrainingCosts

LATE_SHARE = 0.25
"""The episodes in this last share of the training steps count as played by nearly the last policy."""


def read_training_costs(run: RunDirectory, saved: SavedPolicy, num_costs: int, *, same_task: bool) -> TrainingCosts:
    """Returns what the run's files say about the costs of its training episodes.

    The last state holds the latest few thousand episodes. Each saved policy also holds the range of the costs that came
    before it. `same_task` says whether the policy is evaluated on the task that it was trained on.
    """
    no_costs = np.empty((0, num_costs))
    if not saved.spec.num_costs:  # The evaluated task may have costs that training did not count.
        return TrainingCosts(no_costs, no_costs)
    known = np.concatenate([saved.cost_range, _highest_evaluated(run, saved)])
    try:
        state = Checkpoints(run).load("last")["algorithm"]
    except (UsageError, KeyError):
        # The run has only a policy, or is a controller's. If there is no cost range either, the report says so.
        return TrainingCosts(known, no_costs)
    history = EpisodeHistory(saved.spec, saved.config.num_envs)
    history.load_state_dict(state["replicated"]["history"])
    episodes = history.remembered()
    steps_back = episodes.lengths[::-1].cumsum()  # The steps taken by the newest episode, the newest two, and so on.
    num_late_episodes = max(int((steps_back <= LATE_SHARE * history.steps).sum()), history.num_new_episodes)
    is_comparable = same_task and saved.epoch == state["epoch"] and not (saved.has_range or saved.is_controller)
    if saved.config.is_offline:  # Its history has only the highest cost in its data set.
        known = np.vstack([known, history.highest_cost])
    return TrainingCosts(
        known=np.concatenate([episodes.costs, known]),
        comparable=episodes.costs[len(episodes) - num_late_episodes :] if is_comparable else no_costs,
        past_highest=history.highest_cost,
        episodes_since=history.episodes_since_high_cost,
    )


def _highest_evaluated(run: RunDirectory, saved: SavedPolicy) -> np.ndarray:
    """Returns the highest costs known to the run's own evaluation, so that a later evaluation does not forget them.

    The shape is [1, cost] if that evaluation is of the same policy as `saved`, and otherwise [0, cost].
    """
    with suppress(UsageError, LookupError, TypeError, ValueError):
        earlier = read_evaluation(run.path) or {}
        if earlier["epoch"] == saved.epoch:
            return np.array(earlier["cost_highest_known"], dtype=float).reshape(1, saved.spec.num_costs)
    return np.empty((0, saved.spec.num_costs))
