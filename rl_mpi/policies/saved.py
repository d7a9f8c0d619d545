"""Putting a policy into a checkpoint, and rebuilding it from one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch

from rl_mpi.algorithms.base import PolicyGradientAlgorithm
from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.algorithms.registry import lookup
from rl_mpi.constraints.config import require_one_per_cost
from rl_mpi.core.state import State, on_cpu
from rl_mpi.envs.positions import KNOTS
from rl_mpi.envs.task import TaskSpec
from rl_mpi.errors import UsageError
from rl_mpi.networks.actors import Actor
from rl_mpi.networks.correcting import RestrainedActor
from rl_mpi.networks.positioned import PositionedActor
from rl_mpi.networks.switching import SwitchingActor


def snapshot(algorithm: PolicyGradientAlgorithm) -> State:
    """Returns the current policy as a checkpoint stores it, with the range of the recent episodes' costs.

    The weights are not copied, so they change as training goes on. Use `deepcopy` to keep them.
    """
    of_controller = {"share": 1.0, "reserve": algorithm.shield.reserve.tolist() if algorithm.shield else []}
    return (of_controller if algorithm.spec.has_controller else {}) | {
        "epoch": algorithm.epoch,
        "task": algorithm.spec.describe(),
        "actor": on_cpu(algorithm.actor.state_dict()),
        "samples_actions": algorithm.config.samples_actions(algorithm.spec),
        "cost_range": recent_cost_range(algorithm),
    }


def recent_cost_range(algorithm: PolicyGradientAlgorithm) -> torch.Tensor:
    """[2, cost]: the lowest and highest costs of the recent training episodes. It has no rows if none has ended."""
    costs = algorithm.history.remembered().costs
    return torch.tensor(np.stack([costs.min(axis=0), costs.max(axis=0)]) if len(costs) else costs)


def actor_of(policy: State, config: AlgorithmConfig, spec: TaskSpec) -> Actor:
    """Returns a new actor on the CPU, with the weights of a `snapshot`."""
    with torch.random.fork_rng(devices=[]):  # Initialising the weights must not disturb the caller's generator.
        actor = lookup(config.alg).algorithm.make_actor(config, spec)
    actor.load_state_dict(policy["actor"])
    return actor


@dataclass(frozen=True)
class SavedPolicy:
    """A policy that was loaded from a checkpoint, with the config and the task spec that it was trained with."""

    config: AlgorithmConfig
    spec: TaskSpec
    actor: Actor
    epoch: int
    cost_range: np.ndarray
    """[2, cost]: the lowest and highest costs of the training episodes before it. It has no rows if none is known."""
    samples_actions: bool
    """Whether the policy is a random one. Every command acts as this says, unless it is told otherwise."""
    cost_limit: tuple[float, ...] | None
    """The limit that the policy is for."""
    frontier: Sequence[tuple[float, float]] = ()
    """With --cost-limit-range, each limit that the run has shown, from the lowest up, and the position for it."""
    require_trusted: Callable[..., None] = field(default=lambda *_options: None)
    """Refuses the run if one of the given options names code that the user does not trust, or a changed controller."""

    controller_code: str | None = None
    """The hash of the code that the policy's controller had when the run was made."""

    @classmethod
    def of(cls, policy: State, config: AlgorithmConfig) -> Self:
        """Returns the policy of a `snapshot`."""
        spec = TaskSpec.rebuild(policy["task"])
        actor = actor_of(policy, config, spec)
        if spec.has_position:  # Only the delivered policy has been given a position by a test.
            spec, actor = replace(spec, has_position=False), PositionedActor(actor, policy.get("position", KNOTS[0]))
        if spec.has_controller:
            actor = RestrainedActor(actor, policy["share"], policy["reserve"])
        known = policy["epoch"], policy["cost_range"].numpy(), policy["samples_actions"]
        return cls(config, spec, actor, *known, config.cost_limit, policy.get("frontier", ()))

    @property
    def correction(self) -> float:
        """The most by which the policy changes its controller's action. At 0, it is the controller alone."""
        return self.spec.correction * float(self.actor.share) if isinstance(self.actor, RestrainedActor) else 0.0

    @property
    def is_controller(self) -> bool:
        return self.spec.has_controller and not self.correction

    @property
    def has_range(self) -> bool:
        return isinstance(self.actor, PositionedActor)

    @property
    def serves_other_limits(self) -> bool:
        return self.has_range or self.config.takes_any_limit

    def for_limit(self, limit: tuple[float, ...] | None) -> Self:
        """The policy for `limit`, which in a range is the best that was shown to keep it. None gives this one."""
        if limit is None or (limit == self.cost_limit and not self.has_range):
            return self
        wanted = " ".join(f"{one:g}" for one in limit)
        if isinstance(self.actor, SwitchingActor) and self.spec.budget:
            require_one_per_cost("--cost-limit", limit, self.spec.num_costs)
            spec = replace(self.spec, budget=replace(self.spec.budget, limit=limit))
            return replace(self, actor=self.actor.with_limit(limit), spec=spec, cost_limit=limit)
        if not isinstance(self.actor, PositionedActor):
            raise UsageError(f"This run has one policy, and no other for the limit {wanted}; see --cost-limit-range.")
        if not self.frontier:
            raise UsageError(
                f"This checkpoint was not shown to keep {wanted}, or any other limit. Only the delivered policy is "
                "tested, once the run has ended, and a short run's test may be too short to show any."
            )
        (lowest, _), (highest, _) = self.frontier[0], self.frontier[-1]
        if len(limit) != 1 or not lowest <= limit[0] <= highest:
            raise UsageError(f"This run has shown the limits from {lowest:g} to {highest:g}, and not {wanted}.")
        position = next(position for shown, position in reversed(self.frontier) if shown <= limit[0])
        return replace(self, actor=PositionedActor(self.actor.actor, position), cost_limit=limit)

    def for_limit_if_offered(self, limit: tuple[float, ...] | None) -> Self:
        """`for_limit`, except that a run with only one policy gives that, whatever the limit."""
        return self.for_limit(limit) if self.serves_other_limits else self

    def samples(self, asked: bool | None) -> bool:
        """Whether to sample actions, if the user has `asked` for that, or for the opposite, or has said nothing."""
        return self.samples_actions if asked is None else asked
