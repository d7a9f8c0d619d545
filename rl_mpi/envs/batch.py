"""The one interface through which rl_mpi sees any environment."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np
from gymnasium import spaces
from gymnasium.error import DependencyNotInstalled

from rl_mpi.compiling import compiled
from rl_mpi.envs.budget import Budget
from rl_mpi.envs.images import Image, find_images
from rl_mpi.envs.spaces import ActionCodec, describe, rebuild
from rl_mpi.envs.team import TeamCodec, TeamLayout
from rl_mpi.envs.watchdog import ANY, pulse, which
from rl_mpi.errors import UsageError
from rl_mpi.state import State

Owner = TypeVar("Owner", bound=Any)


class Step(NamedTuple):
    """The outcome of one step, one row for each environment that took it."""

    observation: np.ndarray
    """[env, feature]. At an episode's end, its true last observation."""
    reward: np.ndarray
    """[env, agent]."""
    cost: np.ndarray
    """[env, cost]."""
    terminated: np.ndarray
    truncated: np.ndarray


class Simulators(ABC):
    """Copies of one environment, addressed by row. None resets by itself."""

    first_index = 0
    """The global index of row 0."""
    frame_rate = 10.0
    """Steps a second, when an episode is shown."""

    def turn_of(self, row: int) -> None:
        """Says which copy is at work, so that a crash or a hang can name it."""
        pulse.at(self.first_index + row)

    @abstractmethod
    def reset(self, row: int, seed: int) -> np.ndarray:
        """Starts an episode in one copy, and returns its flat observation."""

    @abstractmethod
    def step(self, rows: np.ndarray, actions: Any) -> Step:
        """Steps the copies in `rows`, with actions that are already in the environment's own space."""

    def draw(self, row: int) -> np.ndarray | None:
        """One copy as an RGB image, if the task can show itself."""
        return None

    def close(self) -> None:  # noqa: B027 - most simulators hold nothing to release.
        pass


def separate_copies(make: Callable[[], Any], count: int) -> list[Any]:
    envs = []
    for _ in range(count):
        with pulse:
            envs.append(make())
    if len({id(env.unwrapped) for env in envs}) < count:
        raise UsageError("The environment factory returned the same object twice; it must build a new one.")
    return envs


@contextmanager
def closed_unless_broken(owner: Owner) -> Iterator[Owner]:
    """A simulator that has just failed may hang in `close`, which would keep the failure from being told."""
    try:
        yield owner
    except (UsageError, SystemExit):
        owner.close()
        raise
    owner.close()


def declared_frame_rate(envs: list[Any]) -> float:
    return (envs and getattr(envs[0], "metadata", {}).get("render_fps")) or Simulators.frame_rate


@dataclass(frozen=True)
class TaskSpec:
    """What networks need to know of a task. A checkpoint holds it, so a policy loads without the task."""

    observation_space: spaces.Space
    action_space: spaces.Space
    num_costs: int
    cost_limit: tuple[float, ...] | None
    """The limit that the task itself declares."""
    max_ep_len: int | None
    multi_agent: bool = False
    """If so, both spaces are Dicts by agent."""
    budget: Budget | None = None

    @cached_property
    def observation_size(self) -> int:
        own = self.team.size if self.multi_agent else spaces.flatdim(self.observation_space)
        return own + (self.num_costs if self.budget and self.budget.observed else 0)

    @property
    def sensed_size(self) -> int:
        """How many of an observation's numbers are the task's own. They come first."""
        return spaces.flatdim(self.observation_space)

    @cached_property
    def images(self) -> tuple[Image, ...]:
        return () if self.multi_agent else tuple(find_images(self.observation_space))

    @property
    def num_rewards(self) -> int:
        return len(self.team.agents) if self.multi_agent else 1

    @cached_property
    def actions(self) -> ActionCodec | TeamCodec:
        return self.team_actions if self.multi_agent else self.solo_actions

    @cached_property
    def solo_actions(self) -> ActionCodec:
        return ActionCodec(self.action_space)

    @cached_property
    def team(self) -> TeamLayout:
        return TeamLayout(cast(spaces.Dict, self.observation_space))

    @cached_property
    def team_actions(self) -> TeamCodec:
        return TeamCodec(cast(spaces.Dict, self.action_space))

    def describe(self) -> State:
        return {
            "observation_space": describe(self.observation_space),
            "action_space": describe(self.action_space),
            "num_costs": self.num_costs,
            "cost_limit": self.cost_limit,
            "max_ep_len": self.max_ep_len,
            "multi_agent": self.multi_agent,
            "budget": self.budget and asdict(self.budget),
        }

    @classmethod
    def rebuild(cls, state: Mapping[str, Any]) -> Self:
        rebuilt = {name: rebuild(state[name]) for name in ("observation_space", "action_space")}
        return cls(**{**state, **rebuilt, "budget": state.get("budget") and Budget(**state["budget"])})


@dataclass(frozen=True)
class Task:
    name: str
    spec: TaskSpec
    simulators: Callable[[int], Simulators]

    def require_like(self, trained_on: TaskSpec) -> None:
        for part in ("observation_space", "action_space", "num_costs"):
            if (now := getattr(self.spec, part)) != (then := getattr(trained_on, part)):
                raise UsageError(f"{self.name} has the {part} {now}, but the run was trained with {then}.")


class EnvBatch:
    """Simulators as networks see them: flat actions in, float32 observations out, under time limit and budget.

    It keeps each row's running episode totals, and refuses numbers that are not finite.
    """

    def __init__(self, task: Task, size: int, first_index: int = 0) -> None:
        self.task = task
        self.rows = np.arange(size)
        self.observation = np.zeros((size, task.spec.observation_size), dtype=np.float32)
        self.seeds = np.zeros(size, dtype=np.int64)
        self.returns = np.zeros((size, task.spec.num_rewards))
        self.costs = np.zeros((size, task.spec.num_costs))
        self.lengths = np.zeros(size, dtype=np.int64)
        self._simulators = task.simulators(size)
        self._simulators.first_index = first_index

    def reset(self, row: int, seed: int) -> None:
        self.seeds[row] = seed
        self.returns[row] = self.costs[row] = self.lengths[row] = 0
        try:
            with pulse:
                self._simulators.turn_of(row)
                observation, budget = self._simulators.reset(row, seed), self.task.spec.budget
        except Exception as error:
            error.add_note(f"It happened in {self._place(row)}.")
            raise
        self.observation[row] = budget.extend(observation, self.costs[row]) if budget else observation
        self._require_finite("observation", self.observation[row : row + 1], self.rows[row : row + 1])

    def step(self, actions: np.ndarray, rows: np.ndarray | None = None) -> Step:
        """Steps `rows`, or all of them."""
        index: Any = slice(None) if rows is None else rows  # A slice is several times faster to index with.
        rows, spec = self.rows[index], self.task.spec
        try:
            with pulse:
                step = self._simulators.step(rows, spec.actions.decode(actions))
        except Exception as error:
            busy = pulse.cells[1]
            place = (
                f"{which(ANY)} of {self.task.name}" if busy == ANY else self._place(busy - self._simulators.first_index)
            )
            error.add_note(f"It happened in {place}.")
            raise
        observation, reward, terminated = step.observation.astype(np.float32), step.reward, step.terminated
        if not _add_up(rows, observation, reward, step.cost, self.returns, self.costs, self.lengths):
            for what, values in ("observation", observation), ("reward", reward), ("cost", step.cost):
                self._require_finite(what, values, rows)
        if budget := spec.budget:
            observation, overspent = budget.extend(observation, self.costs[index]), budget.overspent(self.costs[index])
            reward = np.where(overspent[:, None], budget.overspent_reward, reward)
            terminated = terminated | (overspent & budget.terminal)
        self.observation[index], truncated = observation, step.truncated
        if spec.max_ep_len:
            truncated = truncated | (self.lengths[index] >= spec.max_ep_len)
        return Step(observation, reward, step.cost, terminated, truncated)

    @property
    def frame_rate(self) -> float:
        return self._simulators.frame_rate

    def draw(self, row: int) -> np.ndarray:
        try:
            image = self._simulators.draw(row)
        except (NotImplementedError, ImportError, DependencyNotInstalled) as error:
            raise UsageError(f"{self.task.name} cannot render: {str(error) or 'it has no render()'}.") from error
        if not isinstance(image, np.ndarray):
            raise UsageError(f'{self.task.name} gave no image. With render_mode="rgb_array", render() must return one.')
        return image

    def close(self) -> None:
        with pulse:
            self._simulators.close()

    def _place(self, row: int) -> str:
        name = f"{which(self._simulators.first_index + row)} of {self.task.name}"
        return f"{name}, {self.lengths[row]} steps into the episode with seed {self.seeds[row]}"

    def _require_finite(self, what: str, values: np.ndarray, rows: np.ndarray) -> None:
        finite = np.isfinite(values)
        if not finite.all():
            row = rows[finite.all(axis=1).argmin()]
            raise FloatingPointError(f"A NaN or infinite {what} came from {self._place(row)}.")


@compiled
def _add_up(
    rows: np.ndarray,
    observation: np.ndarray,
    reward: np.ndarray,
    cost: np.ndarray,
    returns: np.ndarray,
    costs: np.ndarray,
    lengths: np.ndarray,
) -> bool:
    """Adds a step to the last three, and tells whether all of its numbers are finite."""
    total = observation.astype(np.float64).sum() + reward.sum() + cost.sum()
    for i, row in enumerate(rows):
        for agent in range(reward.shape[1]):
            returns[row, agent] += reward[i, agent]
        for signal in range(cost.shape[1]):
            costs[row, signal] += cost[i, signal]
        lengths[row] += 1
    return np.isfinite(total)
