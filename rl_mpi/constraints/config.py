"""The options of the ways to hold a cost limit. Each class is mixed into the config of an algorithm."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field

from rl_mpi.config.options import (
    Count,
    Importable,
    Natural,
    NonNegative,
    Options,
    PerCost,
    Positive,
    ProperFraction,
    several,
)
from rl_mpi.constraints.lagrangian import Multiplier
from rl_mpi.constraints.statistics import ConstraintKind, CostStatistic, make_statistic
from rl_mpi.envs.task import TaskSpec
from rl_mpi.errors import UsageError
from rl_mpi.experience.episodes import RECENT
from rl_mpi.user_code.names import imported_subclass

LagrangeRule = Literal["price", "textbook"]
_PRICE_OPTIONS = "price_ki", "price_kp", "price_kd"
_TEXTBOOK_OPTIONS = "lagrange_max", "lagrange_lr", "lagrange_steps", "lagrange_warmup", "pid_kp", "pid_ki", "pid_kd"


class PenaltyConfig(Options):
    """The options of an algorithm's plain name, which ignores the cost unless it is given a fixed penalty."""

    cost_penalty: PerCost | None = None
    """Maximise reward - penalty x cost, with one fixed penalty for each cost. 0 is off."""

    def check_options(self, spec: TaskSpec, ranks: int) -> None:
        if penalty := fixed_penalty(self):
            require_one_per_cost("--cost-penalty", penalty, spec.num_costs)


class ConstraintConfig(Options):
    """The options of any algorithm that holds the cost to its limit. Such an algorithm has a critic for each cost."""

    cost_margin: ProperFraction = 0.0
    """Aim this share below the cost limit. For example, 0.2 aims at 20 when the limit is 25."""
    constraint: ConstraintKind = "mean"
    """What the cost limit bounds. mean is the mean episode cost. chance is the cost of all but the share --risk of the
    episodes. cvar is the mean cost of the worst share --risk of the episodes."""
    risk: Annotated[ProperFraction, Field(gt=0)] = 0.1
    """The share of the episodes that --constraint chance and cvar are about."""
    cost_window: Annotated[Count, Field(le=RECENT)] | None = None
    """Measure the cost on so many of the latest episodes. Unset, those of the last epoch are used."""

    holds_limit: ClassVar[bool] = True

    def check_options(self, spec: TaskSpec, ranks: int) -> None:
        if self.constraint == "mean":
            self.refuse_changed("risk", because="without --constraint chance or cvar")
        elif spec.multi_agent:
            raise UsageError(f"--constraint {self.constraint} is for single agents; a team can hold only the mean.")


class CostModelConfig(ConstraintConfig):
    """The options of an algorithm that predicts how a step of the policy changes the episode cost."""

    cost_horizon: Positive | None = None
    """The number of steps by which the mean advantage of a cost is multiplied, to predict the change in the episode
    cost. With none, it is the mean length of an episode."""


class LagrangianConfig(ConstraintConfig):
    """The options of any algorithm with a Lagrange multiplier that moves with the measured cost."""

    steers_cost: ClassVar[bool] = True

    cost_limit_range: Annotated[tuple[Positive, ...], BeforeValidator(several)] | None = None
    """LOW HIGH, in place of --cost-limit. Train one policy for all limits between the two, so that the limit can be
    chosen afterwards."""
    lagrange_rule: LagrangeRule = "price"
    """How the Lagrange multiplier moves. price moves it by factors, in any units. textbook is the dual ascent of the
    published baselines, whose gains are in the cost's own units."""
    price_ki: NonNegative = 12.0
    """The price's integral gain. Over the whole run, a steady error would add this times itself to its logarithm."""
    price_kp: NonNegative = 1.0
    """The price's proportional gain. The price is multiplied by the ratio of cost to target, to this power."""
    lagrange_init: NonNegative = 0.0
    """The first value of the textbook rule's multiplier, or of a --multiplier."""
    lagrange_max: Positive = 10.0
    """The textbook rule's highest multiplier."""
    lagrange_steps: Annotated[Count, Field(le=100_000)] = 1
    """How many steps the textbook rule's multiplier takes in an epoch."""
    lagrange_warmup: Natural = 0
    """For how many epochs the textbook rule's multiplier keeps its first value."""
    multiplier: Importable | None = None
    """module:Class of a subclass of rl_mpi.extend.Multiplier that moves the multiplier in its own way."""

    def check_options(self, spec: TaskSpec, ranks: int) -> None:
        if self.multiplier:
            imported_subclass(self.multiplier, "--multiplier", Multiplier)
            self.refuse_changed("lagrange_rule", *_PRICE_OPTIONS, *_TEXTBOOK_OPTIONS, because="with --multiplier")
        elif self.lagrange_rule == "price":
            unused = "lagrange_init", "cost_window", *_TEXTBOOK_OPTIONS
            self.refuse_changed(*unused, because="on a price; it belongs to --lagrange-rule textbook")
        else:
            self.refuse_changed(*_PRICE_OPTIONS, because="with --lagrange-rule textbook")
            if self.lagrange_init > self.lagrange_max:
                raise UsageError(f"--lagrange-init {self.lagrange_init} is above --lagrange-max {self.lagrange_max}.")


class DualAscentConfig(LagrangianConfig):
    """The options that the suffix -lag adds."""

    lagrange_lr: Positive = 0.035
    """Adam's learning rate for the textbook rule's multiplier."""


class PIDConfig(LagrangianConfig):
    """The options that the suffix -pid adds."""

    price_kd: NonNegative = 0.5
    """The price's derivative gain. This times a recent rise of the relative cost is added to its logarithm."""
    pid_kp: NonNegative = 0.1
    """The textbook rule's proportional gain."""
    pid_ki: NonNegative = 0.01
    """The textbook rule's integral gain."""
    pid_kd: NonNegative = 0.01
    """The textbook rule's derivative gain."""


def fixed_penalty(config: Options) -> tuple[float, ...] | None:
    """The value of --cost-penalty, or None if the config has no such option or it is off."""
    penalty = config.cost_penalty if isinstance(config, PenaltyConfig) else None
    return penalty if penalty and any(penalty) else None


def uses_price(config: Options) -> bool:
    return isinstance(config, LagrangianConfig) and config.lagrange_rule == "price" and not config.multiplier


def limit_range(config: Options) -> tuple[float, ...] | None:
    """The value of --cost-limit-range, or None if the config has no such option or it is off."""
    return config.cost_limit_range if isinstance(config, LagrangianConfig) else None


def limits_tail(config: Options) -> bool:
    """Whether the limit is on the worst episodes, as with --constraint chance and cvar, rather than on the mean."""
    return isinstance(config, ConstraintConfig) and config.constraint != "mean"


def cost_statistic(config: Options, limit: Sequence[float]) -> CostStatistic:
    """The statistic whose mean `limit` bounds, under the constraint that `config` trains for."""
    if isinstance(config, ConstraintConfig) and limits_tail(config):
        return make_statistic(config.constraint, limit, config.risk)
    return CostStatistic(limit)


def learns_costs(config: Options) -> bool:
    """Whether an algorithm with this config acts on the costs. Only then does it pay for their critics."""
    return isinstance(config, ConstraintConfig) or fixed_penalty(config) is not None


def require_one_per_cost(option: str, values: Sequence[float], num_costs: int) -> None:
    _require_costs(num_costs, option)
    if len(values) != num_costs:
        raise UsageError(f"{option} needs one number for each cost: the task has {num_costs}, not {len(values)}.")


def require_limit(num_costs: int, limit: tuple[float, ...] | None, needed_by: str) -> None:
    _require_costs(num_costs, needed_by)
    if limit is None:
        raise UsageError(f"{needed_by} needs --cost-limit, and this task declares none.")


def _require_costs(num_costs: int, needed_by: str) -> None:
    if num_costs == 0:
        raise UsageError(
            f'{needed_by} needs a cost, and this task reports none. Cost is read from info["cost"], or from the '
            'third of six values that step() returns, or for several agents from infos[agent]["cost"]. If the '
            "task reports it only in some steps, give --cost-limit."
        )
