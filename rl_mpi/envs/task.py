"""The one interface through which rl_mpi sees any environment.

A `Task` is what --env names. Its `TaskSpec` describes the spaces and the costs, and it can make any number of copies of
the environment, as `Simulators`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np
from gymnasium import spaces

from rl_mpi.core.state import State
from rl_mpi.envs.budget import Budget
from rl_mpi.envs.images import Image, find_images
from rl_mpi.envs.masks import MaskLayout
from rl_mpi.envs.restarts import Restarts
from rl_mpi.envs.spaces import ActionCodec, describe, rebuild
from rl_mpi.envs.team import TeamCodec, TeamLayout
from rl_mpi.envs.watchdog import simulator_call
from rl_mpi.errors import UsageError

SHORT_EPISODE = 100
"""Some defaults differ for episodes of at most so many steps."""


class Step(NamedTuple):
    """The outcome of one step, with one row for each environment that took it."""

    observation: np.ndarray
    """Shape [env, feature]. At the end of an episode it is the final observation, not the first after a reset."""
    reward: np.ndarray
    """Shape [env, agent]. A single-agent task has one column."""
    cost: np.ndarray
    """Shape [env, cost]."""
    terminated: np.ndarray
    """Shape [env]. Whether the episode reached a terminal state, after which there is no more reward."""
    truncated: np.ndarray
    """Shape [env]. Whether the episode was cut off, as by a time limit."""
    info: np.ndarray | None = None
    """Shape [env, key]. The entries of `info` that --log-info names, if it names any."""
    failed: np.ndarray | None = None
    """Shape [env], or None if no simulator failed. A failed row is truncated, and its other numbers mean nothing."""
    goal_met: np.ndarray | None = None
    """Shape [env], or None if the task has no goals. Whether the step reached a goal, which a new one replaces."""


class Simulators(ABC):
    """Several copies of one environment, each addressed by its row. A copy never resets by itself."""

    first_index = 0
    """The index of row 0 among the environments of all ranks."""
    frame_rate = 10.0
    """How many steps to show in a second when an episode is played."""

    def mark_active(self, row: int) -> None:
        """Records which copy is about to be called, so that the message about a crash or a hang can name it."""
        simulator_call.at(self.first_index + row)

    @abstractmethod
    def reset(self, row: int, seed: int) -> np.ndarray:
        """Starts an episode in one copy, and returns its flat observation."""

    def reset_rows(self, rows: Sequence[int], seeds: Sequence[int]) -> list[np.ndarray | None]:
        """Does `reset` for several copies. None stands for a copy that cannot start yet, and has to be asked again."""
        observations: list[np.ndarray | None] = []
        for row, seed in zip(rows, seeds, strict=True):
            self.mark_active(row)
            observations.append(self.reset(row, seed).copy())
        return observations

    def give_up_episodes(self) -> None:  # noqa: B027 - only a vector simulator needs to know.
        """Is told that no copy's present episode will be stepped again."""

    @abstractmethod
    def step(self, rows: np.ndarray, actions: Any) -> Step:
        """Steps the copies in `rows`, with actions that are already in the environment's own space."""

    def render_copy(self, row: int) -> np.ndarray | None:
        """Renders one copy as an RGB image, or returns None if the task cannot be rendered."""
        return None

    def close(self) -> None:  # noqa: B027 - most simulators hold nothing to release.
        pass


@dataclass(frozen=True)
class TaskSpec:
    """What the networks need to know about a task. A checkpoint holds it, so a policy can load without the task."""

    observation_space: spaces.Space
    action_space: spaces.Space
    num_costs: int = 0
    cost_limit: tuple[float, ...] | None = None
    """The limit on each episode cost that the task itself declares, if it declares one."""
    max_ep_len: int | None = None
    multi_agent: bool = False
    """Whether the task has a team of agents. If it does, both spaces are Dicts with one entry for each agent."""
    budget: Budget | None = None
    cost_bound: tuple[float, ...] | None = None
    """The most that one episode can cost, if the task declares that. It is not saved, since it is the task's claim."""
    batched: bool = False
    """Whether one call steps all copies of the task, so that many copies take little more time than a few."""
    builtin: bool = False
    """Whether the simulator is one of rl_mpi's own, which are fast even if an option keeps them from being batched."""
    ends_early: bool = False
    """Whether random actions were seen to end an episode long before its time limit, as when a robot falls."""
    seeds_each_copy: bool = True
    """Whether each copy can be reset at any time with a seed of its own. Most vector simulators cannot do that."""
    masked: bool = False
    """Whether the task says which discrete actions are allowed. That mask follows its features in an observation."""
    cost_names: tuple[str, ...] = ()
    """A name for each cost, if --cost-keys or --cost-fn gives them."""
    info_keys: tuple[str, ...] = ()
    """The entries of `info` that are summed over each episode, for --log-info."""
    state_size: int = 0
    """The length of a team's `state()`, if its flat observation holds that for a central critic."""
    masked_agents: tuple[int, ...] = ()
    """The indices of the agents that are known to get a mask."""
    ignores_masks: bool = False
    """Whether a stored run was trained without masks that its task may give, and so must not read them."""
    observation_offset: tuple[float, ...] = ()
    """If single precision could not hold a feature's changes, as with a timestamp, what is subtracted from each."""
    unreported_costs: tuple[int, ...] = ()
    """The indices of the costs whose entries did not appear in any of the random steps. It is not saved."""
    action_repeat: int = 1
    """For how many steps each action is held. A task declares a default, which the run's options replace."""
    loses_costs: bool = False
    """Whether a wrapper is known to leave out some cost. Only a stored run can have such a task. It is not saved."""
    termination_cost: int | None = None
    """The index of the cost that is 1 when the task terminates, for --cost-keys terminated. It is not saved."""
    has_controller: bool = False
    """Whether an observation holds the action that a controller proposes. A policy's action then corrects that one."""
    correction: float = 0
    """The largest such correction, where the bounds of an action are -1 and 1."""
    has_position: bool = False
    """Whether each episode has a position within --cost-limit-range, which is the last feature of its observations."""

    @cached_property
    def observation_size(self) -> int:
        """The length of a flat observation: the features, any mask, any proposal, and any budget or position."""
        size = self.proposal_columns.stop
        if self.budget and self.budget.observed:
            size += self.num_costs
        return size + self.has_position

    @cached_property
    def proposal_columns(self) -> slice:
        """Where a flat observation holds the controller's action."""
        start = self.mask.columns.stop if self.mask else self._size_before_mask
        return slice(start, start + self.has_controller * self.actions.size)

    def applied(self, action: Any, observation: Any) -> Any:
        """The flat actions that the task gets for those of a policy. The rows may be arrays or tensors."""
        if not self.has_controller:
            return action
        # Near a bound the correction is scaled down rather than clipped, so that every change of it has an effect.
        proposal = observation[:, self.proposal_columns]
        up, down = (1 - proposal).clip(0.0, self.correction), (1 + proposal).clip(0.0, self.correction)
        return proposal + action.clip(-1.0, 1.0) * (up * (action > 0) + down * (action < 0))

    @property
    def whole_offset(self) -> np.ndarray:
        """`observation_offset`, with a number for every entry of a flat observation."""
        return np.pad(self.observation_offset, (0, self.observation_size - len(self.observation_offset)))

    @property
    def _size_before_mask(self) -> int:
        return self.team.size if self.multi_agent else spaces.flatdim(self.observation_space)

    @cached_property
    def mask(self) -> MaskLayout | None:
        """Where the action mask lies in a flat observation, if the task has one."""
        return MaskLayout(self.agent_actions, start=self._size_before_mask) if self.masked else None

    @property
    def task_observation_size(self) -> int:
        """How many entries of a flat observation come from the task itself. They precede those that rl_mpi adds."""
        return spaces.flatdim(self.observation_space)

    @cached_property
    def images(self) -> tuple[Image, ...]:
        """The images within a flat observation. A team's observations are not searched for images."""
        return () if self.multi_agent else tuple(find_images(self.observation_space))

    @property
    def has_short_episodes(self) -> bool:
        return self.max_ep_len is not None and self.max_ep_len <= SHORT_EPISODE

    @property
    def num_rewards(self) -> int:
        return len(self.team.agents) if self.multi_agent else 1

    @cached_property
    def actions(self) -> ActionCodec | TeamCodec:
        """The codec that turns the networks' flat actions into the task's actions."""
        return self.team_actions if self.multi_agent else self.single_agent_actions

    @property
    def agent_actions(self) -> list[ActionCodec]:
        """The codec of each agent's actions. A single-agent task has one."""
        return self.team_actions.parts if self.multi_agent else [self.single_agent_actions]

    @cached_property
    def single_agent_actions(self) -> ActionCodec:
        return ActionCodec(self.action_space)

    @cached_property
    def team(self) -> TeamLayout:
        """The layout of a multi-agent task's flat observation."""
        return TeamLayout(cast(spaces.Dict, self.observation_space), self.state_size, self.observation_offset)

    @cached_property
    def team_actions(self) -> TeamCodec:
        return TeamCodec(cast(spaces.Dict, self.action_space))

    def describe(self) -> State:
        """Describes the spec as plain data, for a checkpoint."""
        return {
            "observation_space": describe(self.observation_space),
            "action_space": describe(self.action_space),
            "num_costs": self.num_costs,
            "cost_limit": self.cost_limit,
            "max_ep_len": self.max_ep_len,
            "multi_agent": self.multi_agent,
            "budget": self.budget and asdict(self.budget),
            "masked": self.masked,
            "cost_names": self.cost_names,
            "info_keys": self.info_keys,
            "state_size": self.state_size,
            "masked_agents": self.masked_agents,
            "ignores_masks": self.ignores_masks,
            "observation_offset": self.observation_offset,
            "has_position": self.has_position,
            "has_controller": self.has_controller,
            "correction": self.correction,
        }

    @classmethod
    def rebuild(cls, state: Mapping[str, Any]) -> Self:
        """Returns the spec that `describe` described."""
        rebuilt = {name: rebuild(state[name]) for name in ("observation_space", "action_space")}
        budget = state.get("budget") and Budget(**state["budget"])
        return cls(**{**state, **rebuilt, "budget": budget})


def episode_cap(spec: TaskSpec) -> int:
    """Returns the task's time limit, or else the length beyond which an episode is taken to be endless."""
    return spec.max_ep_len or 10_000


def early_steps(max_ep_len: int | None) -> int:
    """An episode ends early if it terminates within so many steps."""
    return min(100, max_ep_len // 4) if max_ep_len else 100


@dataclass(frozen=True)
class Task:
    """An environment that has been found and checked, and of which copies can be made."""

    name: str
    spec: TaskSpec
    simulators: Callable[[int], Simulators]
    """Makes the given number of copies of the environment."""
    builtin: bool = False
    """Whether these are rl_mpi's own simulators, of which any number can live side by side."""
    warnings: tuple[str, ...] = ()
    """The warnings that checking the task gave. A command logs each of them once."""
    is_vector: bool = False
    """Whether all of a rank's copies are one vector simulator."""
    follows_seeds: bool = True
    """Whether the same seed and the same actions were seen to give the same episode."""
    restarts: Restarts | None = None
    """If each copy has a process of its own, the count of those that had to be started again."""
    simulators_for: Callable[[TaskSpec], Callable[[int], Simulators]] | None = None
    """For a task that is read through an adapter, gives the `simulators` that read it by another spec."""

    @property
    def has_independent_copies(self) -> bool:
        """Whether the copies are known not to disturb each other, so that this needs no test."""
        return self.builtin or self.is_vector or self.restarts is not None

    def with_spec(self, **changes: Any) -> Self:
        """Returns this task as it is read with these changes to its spec."""
        spec = replace(self.spec, **changes)
        return replace(
            self, spec=spec, simulators=self.simulators_for(spec) if self.simulators_for else self.simulators
        )

    def matched_to(self, trained_on: TaskSpec) -> Self:
        """Returns this task with its features and agents in the order of `trained_on`, and with that one's offset.

        Equal Dict spaces may list their keys in different orders, and so may two copies of one team.
        """
        self.require_like(trained_on)
        if not self.simulators_for and (trained_on.observation_offset or _agents(self.spec) != _agents(trained_on)):
            raise UsageError(f"The run was trained with other observations than those of the built-in {self.name}.")
        names = "observation_space", "action_space", "observation_offset", "ignores_masks"
        return self.with_spec(**{name: getattr(trained_on, name) for name in names})

    def require_like(self, trained_on: TaskSpec) -> None:
        """Raises a UsageError unless this task has the same spaces and number of costs as a run was trained with."""
        for part in ("observation_space", "action_space", "num_costs"):
            now = getattr(self.spec, part)
            then = getattr(trained_on, part)
            if now != then and not (part == "num_costs" and then == 0):  # A policy needs no cost in order to act.
                raise UsageError(f"{self.name} has the {part} {now}, but the run was trained with {then}.")
        if self.spec.masked != trained_on.masked:
            now, then = ("an", "without") if self.spec.masked else ("no", "with")
            remedy = " A new run ignores it with --no-action-masks." * self.spec.masked
            raise UsageError(f"{self.name} gives {now} action mask, but the run was trained {then} one.{remedy}")
        if self.spec.state_size != trained_on.state_size:
            raise UsageError(
                f"Of {self.name}, {self.spec.state_size} numbers of state() are read, but the run was trained with "
                f"{trained_on.state_size}. Only mappo and macpo read it, and not with --no-use-state."
            )


def _agents(spec: TaskSpec) -> list[Any]:
    return spec.team.agents if spec.multi_agent else []
