"""Stepping a batch of environments, with the bookkeeping that training and evaluation both need."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numpy as np
from gymnasium.error import DependencyNotInstalled

from rl_mpi.envs.failures import locate, not_finite, place
from rl_mpi.envs.masks import NO_ALLOWED_ACTION
from rl_mpi.envs.positions import draw_position
from rl_mpi.envs.task import Step, Task
from rl_mpi.envs.values import as_numbers
from rl_mpi.envs.watchdog import ANY, environment_name, simulator_call
from rl_mpi.errors import UsageError
from rl_mpi.kernels.jit import compiled

RESET_ATTEMPTS = 2
"""How often an evaluation tries the same seed in an isolated simulator, before that episode counts as failed."""

Owner = TypeVar("Owner", bound=Any)


@contextmanager
def closed_unless_broken(owner: Owner) -> Iterator[Owner]:
    """Yields `owner`, and closes it afterwards, unless an unexpected exception was raised.

    A simulator that has just failed may hang in `close`, which would keep its failure from being reported.
    """
    try:
        yield owner
    except (UsageError, SystemExit):
        with suppress(Exception):  # A second error would hide the first.
            owner.close()
        raise
    owner.close()


class EnvBatch:
    """`size` copies of a task's environment, which take the networks' flat actions and give float32 observations.

    Each copy is addressed by its row in the arrays. Row 0 is environment number `first_index` of the whole job. The
    batch applies the task's time limit and cost budget, and refuses numbers that are not finite. It does not reset a
    copy by itself when an episode ends.

    Attributes:
        observation: The latest observation of each copy, of shape [env, feature].
        seeds: The seed of each copy's current episode, of shape [env].
        returns: The sum of the rewards in the current episode so far, of shape [env, agent].
        costs: The sum of the costs in the current episode so far, of shape [env, cost].
        infos: The sums of the entries of --log-info in the current episode so far, of shape [env, key].
        lengths: The number of steps in the current episode so far, of shape [env].
    """

    def __init__(self, task: Task, size: int, first_index: int = 0) -> None:
        self.task = task
        self.rows = np.arange(size)
        self.observation = np.zeros((size, task.spec.observation_size), dtype=np.float32)
        self.seeds = np.zeros(size, dtype=np.int64)
        self.returns = np.zeros((size, task.spec.num_rewards))
        self.costs = np.zeros((size, task.spec.num_costs))
        self.infos = np.zeros((size, len(task.spec.info_keys)))
        self.lengths = np.zeros(size, dtype=np.int64)
        self._positions = np.zeros((size, int(task.spec.has_position)), dtype=np.float32)
        self.cut_short = np.zeros(size, dtype=bool)
        """Whether rl_mpi's time limit ended each copy's episode in its last step, while the simulator would go on."""
        self.terminated = np.zeros(size, dtype=bool)
        """Whether the task itself terminated each copy's episode in its last step."""
        self.failed = np.zeros(size, dtype=bool)
        """Whether each copy's episode was broken off because its isolated simulator failed."""
        self._withheld: Any = 0.0
        """The part of the budget that counts as spent from the start of an episode."""
        self.lowest_mean_reward = 0.0
        """Training sets this to the lowest mean reward of a step in its episodes so far, if that is negative."""
        self._simulators = task.simulators(size)
        self._simulators.first_index = first_index

    def reset(self, row: int, seed: int) -> None:
        """Starts a new episode in one copy, and puts its first observation into `observation`."""
        self.reset_all([row], [seed])

    def reset_all(self, rows: Sequence[int], seeds: Sequence[int]) -> None:
        """Starts episodes in `rows`. A vector's other rows lose theirs. A row that keeps failing is marked `failed`."""
        seed_of = dict(zip(rows, seeds, strict=True))
        self._simulators.give_up_episodes()
        for _ in range(RESET_ATTEMPTS):
            rows = self.try_reset(rows, [seed_of[row] for row in rows]) if rows else []
        self.failed[list(rows)] = True

    def try_reset(self, rows: Sequence[int], seeds: Sequence[int]) -> list[int]:
        """Starts episodes in `rows`. Returns the rows that cannot start yet, which must not be stepped."""
        for row, seed in zip(rows, seeds, strict=True):
            self.seeds[row] = seed
            self.returns[row] = self.costs[row] = self.infos[row] = self.lengths[row] = self.failed[row] = 0
            self.terminated[row] = False
        try:
            with simulator_call:
                observations = self._simulators.reset_rows(rows, seeds)
        except Exception as error:
            self._locate(error, unfinished_steps=0)
            raise
        budget, waiting = self.task.spec.budget, []
        for row, observation in zip(rows, observations, strict=True):
            if observation is None:
                waiting.append(row)
                continue
            if self.task.spec.has_position:
                self._positions[row] = draw_position(int(self.seeds[row]))
                observation = np.append(observation, self._positions[row])
            self.observation[row] = (
                budget.extend(observation, self.costs[row] + self._withheld) if budget else observation
            )
            self._require_finite("observation", self.observation[row : row + 1], self.rows[row : row + 1])
        return waiting

    def set_budget_share(self, share: float) -> None:
        """From now on, episodes may spend only this share of their observed budget. That includes the present ones."""
        budget = self.task.spec.budget
        assert budget
        self._withheld = (1 - share) * np.array(budget.limit)
        self.observation[:] = budget.extend(self.observation[:, : -len(budget.limit)], self.costs + self._withheld)

    def totals(self) -> np.ndarray:
        """For each copy, a row with its episode's figures so far, as `Episodes.table` has them."""
        return np.column_stack([self.returns, self.costs, self.infos, self._positions, self.terminated, self.lengths])

    def step(self, actions: np.ndarray, rows: np.ndarray | None = None) -> Step:
        """Takes one step in the copies in `rows`, or by default in all of them.

        `actions` has the shape [env, action], with one row of network outputs for each copy that steps.
        """
        index: Any = slice(None) if rows is None else rows  # A slice is several times faster to index with.
        rows = self.rows[index]
        spec = self.task.spec
        if spec.mask and not (can_act := spec.mask.allows_an_action(self.observation[index])).all():
            raise UsageError(f"{NO_ALLOWED_ACTION} It happened in {self._location(rows[can_act.argmin()])}.")
        applied = spec.applied(actions, self.observation[index]) if spec.has_controller else actions
        try:
            with simulator_call:
                step = self._simulators.step(rows, spec.actions.decode(applied))
        except Exception as error:
            self._locate(error, unfinished_steps=1)
            raise
        if spec.termination_cost is not None:
            step.cost[:, spec.termination_cost] = np.maximum(step.cost[:, spec.termination_cost], step.terminated)
        observation = step.observation.astype(np.float32)
        reward, terminated, truncated = step.reward, step.terminated, step.truncated
        all_finite = _add_to_episode_totals(
            rows, observation, reward, step.cost, self.returns, self.costs, self.lengths
        )
        if not all_finite:
            if not np.isfinite(actions).all():  # Then the environment is not to blame.
                raise FloatingPointError("The policy gave a NaN or infinite action. Try a lower learning rate.")
            for what, values in ("observation", observation), ("reward", reward), ("cost", step.cost):
                self._require_finite(what, values, rows)
        if step.info is not None:
            self.infos[index] += step.info
        if step.failed is not None:
            self.failed[index] = step.failed
            self.lengths[index] -= step.failed
        self.terminated[index] = terminated
        budget = spec.budget
        if budget:
            spent = self.costs[index] + self._withheld
            observation, overspent = budget.extend(observation, spent), budget.overspent(spent)
            terminated = terminated | (overspent & budget.terminal)
        if spec.has_position:
            observation = np.concatenate([observation, self._positions[index]], axis=1)
        self.observation[index] = observation
        if spec.max_ep_len:
            truncated = _with_time_limit(rows, terminated, truncated, self.lengths, spec.max_ep_len, self.cut_short)
        if budget:
            mean_reward = self.returns[index, 0] / np.maximum(self.lengths[index], 1)
            floor = np.minimum(mean_reward, self.lowest_mean_reward)
            reward, terminated = budget.for_learning(reward, overspent, terminated, truncated, floor)
        return Step(observation, reward, step.cost, terminated, truncated, step.info, step.failed, step.goal_met)

    @property
    def frame_rate(self) -> float:
        return self._simulators.frame_rate

    def render_copy(self, row: int) -> np.ndarray:
        """Renders one copy, as RGB or RGBA bytes of shape [height, width, channel], or in grey as [height, width]."""
        try:
            with simulator_call:
                self._simulators.mark_active(row)
                image = as_numbers(self._simulators.render_copy(row))
        except (NotImplementedError, ImportError, DependencyNotInstalled) as error:
            raise UsageError(f"{self.task.name} cannot render: {str(error) or 'it has no render()'}.") from error
        if image is None:
            raise UsageError(f'{self.task.name} gave no image. With render_mode="rgb_array", render() must return one.')
        is_grey = image.ndim == 2
        is_colour = image.ndim == 3 and image.shape[2] in (3, 4) and image.dtype == np.uint8
        if not (is_grey or is_colour):
            raise UsageError(
                f"{self.task.name} gave an image of shape {image.shape} and dtype {image.dtype}. "
                "render() must return one of shape (height, width, 3) and dtype uint8."
            )
        return image

    def close(self) -> None:
        with simulator_call:
            self._simulators.close()

    def _locate(self, error: Exception, unfinished_steps: int) -> None:
        """Adds to an error of the simulators which copy it came from, as far as that is known."""
        active_env = simulator_call.shared_state[1]
        if active_env == ANY:
            locate(error, f"{environment_name(ANY)} of {self.task.name}")
        else:
            locate(error, self._location(active_env - self._simulators.first_index, unfinished_steps))

    def _location(self, row: int, unfinished_steps: int = 0) -> str:
        """Names a copy, its episode and its step, for an error message."""
        index = self._simulators.first_index + row
        steps = self.lengths[row] + unfinished_steps
        return place(self.task.name, index, steps, self.seeds[row])

    def _require_finite(self, what: str, values: np.ndarray, rows: np.ndarray) -> None:
        finite = np.isfinite(values)
        if not finite.all():
            row = rows[finite.all(axis=1).argmin()]
            raise not_finite(what, self._location(row))


@compiled
def _add_to_episode_totals(
    rows: np.ndarray,
    observation: np.ndarray,
    reward: np.ndarray,
    cost: np.ndarray,
    returns: np.ndarray,
    costs: np.ndarray,
    lengths: np.ndarray,
) -> bool:
    """Adds a step to `returns`, `costs` and `lengths` in place, and returns whether all of its numbers are finite."""
    is_finite = True
    for i, row in enumerate(rows):
        for feature in range(observation.shape[1]):
            is_finite &= abs(observation[i, feature]) < np.inf
        for agent in range(reward.shape[1]):
            returns[row, agent] += reward[i, agent]
            is_finite &= abs(reward[i, agent]) < np.inf
        for signal in range(cost.shape[1]):
            costs[row, signal] += cost[i, signal]
            is_finite &= abs(cost[i, signal]) < np.inf
        lengths[row] += 1
    return is_finite


@compiled
def _with_time_limit(
    rows: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    lengths: np.ndarray,
    limit: int,
    cut_short: np.ndarray,
) -> np.ndarray:
    """Returns `truncated` with the episodes that have reached the time limit, and sets `cut_short`."""
    result = np.empty(len(rows), np.bool_)
    for i, row in enumerate(rows):
        cut_short[row] = lengths[row] >= limit and not (terminated[i] or truncated[i])
        result[i] = truncated[i] or lengths[row] >= limit
    return result
