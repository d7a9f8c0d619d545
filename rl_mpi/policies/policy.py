"""A trained policy that acts on one raw observation at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike

from rl_mpi.config.options import Options, PerCost
from rl_mpi.envs.controller import Controller
from rl_mpi.envs.masks import flat_mask, mask_within
from rl_mpi.envs.team import AgentStatus
from rl_mpi.errors import UsageError
from rl_mpi.policies.description import describe_policy
from rl_mpi.policies.saved import SavedPolicy


class _Limit(Options):
    cost_limit: PerCost | None


def as_limit(value: Any) -> tuple[float, ...] | None:
    """Checks a limit that a user's program gives."""
    return _Limit.parse({"cost_limit": value}).cost_limit


class Policy:
    """A trained policy, with its observation statistics and action scaling. `load_policy` makes it."""

    def __init__(self, saved: SavedPolicy, seed: int | None, controller: Controller | None = None) -> None:
        self._controller = controller
        self._saved, self._actor, self._spec = saved, saved.actor, saved.spec
        self._rng = np.random.default_rng(seed)
        self.sub_policy_draws = np.zeros(0, np.float32)
        """For each agent of a team, the number in [0, 1) that picks its sub-policy in this episode."""
        self.reset()

    @property
    def description(self) -> dict[str, Any]:
        """How the policy acts, what it needs, and the task and the limit that it was trained for."""
        return describe_policy(self._saved)

    @property
    def cost_limit(self) -> float | tuple[float, ...] | None:
        """The limit that the policy is for. After --cost-limit-range, it may be set, which starts a new episode."""
        limit = self._saved.cost_limit
        return limit[0] if limit and len(limit) == 1 else limit

    @cost_limit.setter
    def cost_limit(self, limit: Any) -> None:
        self._saved = self._saved.for_limit(as_limit(limit) or self._saved.config.cost_limit)
        self._actor = self._saved.actor
        self.reset()

    def reset(self) -> None:
        """Starts an episode: clears the memory and the held action, resets any controller, and draws sub-policies."""
        self._state, self._steps = self._actor.initial_state(1), 0
        if self._controller:
            self._controller.reset()
        if self._spec.multi_agent:
            self.sub_policy_draws = self._spec.team.draw_sub_policies(self._rng)

    def act(
        self, observation: Any, *, stochastic: bool | None = None, spent: ArrayLike | None = None, mask: Any = None
    ) -> Any:
        """Returns the action for one raw observation. The action lies within the bounds of the action space.

        Call this at every step of the simulator. With --action-repeat K, the policy chooses at every K-th call since
        `reset`, and the calls in between return that action again.

        Args:
            observation: An observation as the environment gives it. For a multi-agent run it is a dict by agent, which
                may hold only some of the agents, and the action is then a dict for the same agents.
            stochastic: Whether to sample the action as in training, instead of taking the deterministic one. Unset, the
                policy acts as it was trained to.
            spent: The episode's total so far of each cost. Only a run of caps, or one with --saute, --shield, or
                --constraint chance or cvar, needs it.
            mask: Which discrete actions are allowed, as the task gives that, and for a team as a dict by agent. Unset,
                it is the observation's entry "action_mask", if there is one. A policy that was trained with masks
                needs one.
        """
        spec = self._spec
        row = self._flatten(observation)
        if spec.mask:
            row = np.concatenate([row, self._flat_mask(mask, observation)], dtype=np.float32)
            if not spec.mask.allows_an_action(row[None])[0]:
                raise UsageError("The action mask allows no action. Allow at least one option of every choice.")
        elif mask is not None:
            raise UsageError("This policy was trained without action masks, so it cannot follow one; leave out mask=.")
        costs = self._checked_costs(spent) if spec.budget and spec.budget.observed else None
        if self._controller:
            is_array = isinstance(spec.observation_space, spaces.Box)
            row = np.concatenate([row, self._controller.propose(np.array(observation) if is_array else observation)])
        if spec.budget and costs is not None:
            row = spec.budget.extend(row, costs)
        if self._steps % self._saved.config.action_repeat == 0:
            noise = None
            if self._saved.samples(stochastic):
                noise = torch.from_numpy(self._rng.standard_normal((1, spec.actions.size), np.float32))
            with torch.inference_mode():
                self._action, self._state = self._actor.act(torch.from_numpy(row[None]), self._state, noise)
        self._steps += 1
        decoded = spec.actions.decode(spec.applied(self._action.numpy().copy(), row[None]))[0]
        return {agent: _plain(decoded[agent]) for agent in observation} if spec.multi_agent else _plain(decoded)

    def must_stop(self, spent: ArrayLike) -> bool:
        """Whether the run's --early-termination would end an episode whose costs so far are `spent`."""
        budget = self._spec.budget
        return bool(budget and budget.terminal and budget.overspent(self._checked_costs(spent)))

    def _flat_mask(self, mask: Any, observation: Any) -> np.ndarray:
        spec = self._spec
        if not spec.multi_agent:
            masks = [mask_within(observation) if mask is None else mask]
        elif mask is None or isinstance(mask, Mapping):
            given = {agent: mask_within(own) for agent, own in observation.items()} | dict(mask or {})
            masks = [given.get(agent) for agent in spec.team.agents]
        else:
            raise UsageError(f"A team's mask must be a dict by agent, not {mask!r}.")
        agents = spec.team.agents if spec.multi_agent else [None]
        acting = [i for i, agent in enumerate(agents) if agent is None or agent in observation]
        lacking = [agents[i] for i in acting if masks[i] is None and i in spec.masked_agents]
        # If it is not known which agents have masks, at least one of them must be given one.
        if lacking or not (spec.masked_agents or any(own is not None for own in masks)):
            whose = f" for {lacking[0]!r}" if lacking and spec.multi_agent else ""
            raise UsageError(
                f"This policy was trained with action masks, and might choose a forbidden action without one. Pass "
                f"mask={whose}, with all entries true if every action is allowed."
            )
        return np.concatenate(list(map(flat_mask, masks, spec.agent_actions)))

    def _checked_costs(self, spent: Any) -> np.ndarray:
        costs = np.ravel(spent)
        if costs.dtype.kind not in "biuf" or len(costs) != self._spec.num_costs or not np.isfinite(costs).all():
            raise UsageError(
                f"This policy has a budget, as with --saute, --shield or --constraint, so `spent` must be the "
                f"episode's total so far of each of its {self._spec.num_costs} costs, not {spent!r}."
            )
        return costs

    def _flatten(self, observation: Any) -> np.ndarray:
        """Returns the observation as one flat float32 array. Raises a `UsageError` if it does not fit the task."""
        spec = self._spec
        cause = None
        if spec.multi_agent and isinstance(observation, Mapping):
            unknown = [agent for agent in observation if agent not in spec.team.agents]
            if unknown:
                raise UsageError(f"The team has no agent {unknown[0]!r}; its agents are {list(spec.team.agents)}.")
        try:
            if spec.multi_agent:
                features = {agent: _flat(spec.team.spaces[agent], own) for agent, own in observation.items()}
                row = spec.team.join(features, dict.fromkeys(features, AgentStatus.ACTING), self.sub_policy_draws)
            else:
                row = _flat(spec.observation_space, observation).reshape(spec.task_observation_size)
                row -= spec.observation_offset or 0
            with np.errstate(over="ignore"):
                row = row.astype(np.float32)
            if np.isfinite(row).all():
                return row
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            cause = error
        raise UsageError(
            f"act() takes one finite observation of {spec.observation_space}, not {observation}."
        ) from cause


def _flat(space: spaces.Space, value: Any) -> np.ndarray:
    """Does what `spaces.flatten` does, but in double precision, which a feature with an offset needs."""
    if isinstance(space, spaces.Dict):
        return np.concatenate([_flat(part, value[key]) for key, part in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return np.concatenate([_flat(part, own) for part, own in zip(space.spaces, value, strict=True)])
    is_exact = isinstance(space, spaces.Box) and space.dtype == np.float32
    return np.array(value if is_exact else spaces.flatten(space, value), np.float64).reshape(spaces.flatdim(space))


def _plain(action: Any) -> Any:
    """Turns a discrete action from a NumPy integer into a Python one, and leaves any other action as it is."""
    return int(action) if isinstance(action, np.integer) else action
