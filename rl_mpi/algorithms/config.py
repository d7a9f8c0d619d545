"""The options that every algorithm has, with the rules on which of them go together."""

import math
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import BeforeValidator, Field

from rl_mpi.algorithms.combinations import check_controller, check_dataset, check_range
from rl_mpi.config.formulas import Recipes
from rl_mpi.config.options import (
    Count,
    Fraction,
    Importable,
    JsonObject,
    Natural,
    Options,
    PerCost,
    Positive,
    ProperFraction,
    Real,
    several,
)
from rl_mpi.config.recipes import DECLARED, LIMIT_RANGE, NOISE_FREE, STEERED, TESTED
from rl_mpi.config.resolver import Decision, RecipeOptions
from rl_mpi.constraints.claim import Claim, ClaimOptions
from rl_mpi.constraints.config import (
    ConstraintConfig,
    cost_statistic,
    fixed_penalty,
    learns_costs,
    limit_range,
    limits_tail,
    require_limit,
    require_one_per_cost,
)
from rl_mpi.datasets.options import DatasetOptions
from rl_mpi.envs.holding import LONGEST_HOLD
from rl_mpi.envs.task import TaskSpec
from rl_mpi.errors import UsageError
from rl_mpi.mpi_tools.group import share_of
from rl_mpi.networks.config import NetworkConfig, count_weights
from rl_mpi.optim.config import OptimiserConfig
from rl_mpi.tasks.options import TaskOptions
from rl_mpi.user_code.names import imported

MOST_ENVS = 65_536
MOST_EVALUATION_EPISODES = 1_000_000
WIDEST_RANGE = 1000


def _label(value: Any) -> Any:
    """A name may be written as several words, or as a number."""
    words = value if isinstance(value, list) else [value]
    if not all(type(word) in (str, int, float) for word in words):
        return value
    return " ".join(" ".join(map(str, words)).split())


def _trackers(value: Any) -> Any:
    return [] if value is None else sorted(set(map(str, several(value))))


class _AlgorithmAndTask(Options):
    alg: str = ""
    """The algorithm's name. For one of your own, give module:Class, to which -lag or -pid may be added."""
    env: str = ""
    """The task, as a registered id or as module:NAME. NAME is a class or a function in that module, or an id that
    importing the module registers. A function that takes num_envs may return a Gymnasium vector environment."""
    name: Annotated[str, Field(min_length=1, max_length=100), BeforeValidator(_label)] | None = None
    """What reports and trackers call the method, in place of its algorithm and options."""
    preset: Literal["omnisafe"] | None = None
    """omnisafe gives the settings of that library's benchmarks, over which flags and files win."""
    env_kwargs: JsonObject = {}  # noqa: RUF012 - pydantic copies defaults.
    """A JSON object of keyword arguments for the environment."""
    max_ep_len: Count | None = None
    """Truncate episodes at this many steps, unless the task's own time limit ends them earlier."""
    action_repeat: Annotated[Count, Field(le=LONGEST_HOLD)] = 1
    """Hold each action for this many steps, which together are one transition. Steps, returns, costs and discounts
    still count the simulator's steps."""


class RunConfig(TaskOptions, _AlgorithmAndTask):
    cost_limit: PerCost | None = None
    """The bound on the expected undiscounted episode cost, with one number for each cost. Unset, the task's own limit
    is used. An unconstrained algorithm uses the limit only for reporting."""
    saute: bool = False
    """Make the cost limit a budget for each episode, and append what is left of it to the observation."""
    simmer: Annotated[tuple[Annotated[ProperFraction, Field(gt=0)], ...], BeforeValidator(several)] = ()
    """With --saute, the budgets of the run's earlier stages, as shares of the limit. The stages are equally long, and a
    last one has the whole limit."""
    early_termination: bool = False
    """End an episode as soon as its cost passes the limit."""
    overspent_reward: Real | None = None
    """With --saute or --early-termination, the reward that the algorithm sees once an episode has passed the limit.
    Unset, it is -1, and lower if the task has negative rewards, so that overspending is never a gain."""
    correction: Annotated[Positive, Field(le=2)] = 0.25
    """With --controller, the most by which the policy may change its action, where the bounds of an action are -1 and
    1. At 2, the policy can take any action."""
    shield: bool = False
    """Let the --controller take over an episode whose cost comes near the limit, in training and afterwards."""
    seed: Natural = 0
    """The seed of the weights, the episodes, the exploration noise and the minibatches."""
    init_from: Path | None = None
    """Start from the networks and normalisers of this run's last checkpoint. Its algorithm may be another of
    the same family."""
    total_steps: Count = 1_000_000
    """The length of the run in environment steps over all ranks. It is rounded up to whole epochs."""
    epochs: Count | None = None
    """The length of the run in epochs, in place of --total-steps. The defaults are then those of a short run."""
    num_envs: Count = 16
    """The number of environments over all ranks."""
    stagger_episodes: bool = False
    """Break off the environments' first episodes at different lengths, so that some episodes end in each epoch."""
    noise_free_envs: Natural = 0
    """How many of the environments act without exploration noise, to measure the policy that is delivered."""
    average_last: ProperFraction = 0.0
    """The run's first candidate is the mean of the actor's weights over this last share of its epochs. 0 keeps the last
    weights."""
    check_final_policy: bool = False
    """End the run by testing its candidates on fresh episodes, and deliver the best one that passes. Training then aims
    below the limit by what that test needs."""
    steps_per_epoch: Count = 4096
    """The environment steps of an epoch over all ranks. It is rounded up to whole steps of all environments."""
    save_freq: Natural = 10
    """The number of epochs between checkpoints. The last epoch is always saved."""
    keep_freq: Natural = 0
    """Also keep the policy of every Nth epoch for good. 0 is off."""
    video_freq: Natural = 0
    """Write a GIF of one episode into the run's videos/ after every Nth epoch. 0 is off."""
    track: Annotated[tuple[Literal["wandb", "mlflow"], ...], BeforeValidator(_trackers)] = ()
    """Also log the options, the curves, the videos and the evaluation to these trackers: wandb, mlflow or both."""
    log_graph: bool = False
    """Draw the networks' graphs in TensorBoard."""
    check_freq: Natural = 25
    """The number of epochs between checks that all ranks hold the same state. Each checkpoint makes that check too.
    0 turns both off."""
    eval_episodes: Annotated[Natural, Field(le=MOST_EVALUATION_EPISODES)] = 32
    """The fewest episodes in the run's score, and the number in the evaluations of --eval-freq. With 0, a run that
    tests no candidates has no score."""
    eval_freq: Natural = 0
    """Evaluate after every Nth epoch, and choose the best policy by those evaluations. 0 is off."""


class AlgorithmConfig(OptimiserConfig, NetworkConfig, ClaimOptions, DatasetOptions, RunConfig, RecipeOptions):
    gamma: Fraction = 0.99
    """The discount of the reward."""
    gamma_c: Fraction = 0.99
    """The discount of the costs in their critics. The limit is on the undiscounted cost all the same."""
    goal_ends_bootstrap: bool = False
    """Let the critics treat a step with info["goal_met"] as terminal, because the next goal is random."""
    vf_lr: Positive = 1e-3
    """The critics' learning rate."""
    lr_decay: Fraction = 1.0
    """The learning rates fall linearly, and have lost this share of their size by the end of the run. 0 keeps them
    constant."""
    critic_loss: Importable | None = None
    """module:NAME of a function from a tensor of the critics' errors to their losses. Unset, the errors are squared."""

    recipes: ClassVar[Recipes] = DECLARED, TESTED, STEERED, NOISE_FREE, LIMIT_RANGE
    stock_name: ClassVar[str] = ""
    """The name of the built-in algorithm that this config is for, or that it extends. Presets go by it."""
    holds_limit: ClassVar[bool] = False
    steers_cost: ClassVar[bool] = False
    """Whether the algorithm keeps a limit, and whether it steers the cost onto it. Recipes go by these."""
    cost_options: ClassVar[tuple[str, ...]] = ("gamma_c",)
    """The options that matter only when costs are learned."""
    multi_agent: ClassVar[bool] = False
    is_offline: ClassVar[bool] = False
    takes_any_limit: ClassVar[bool] = False
    """Whether the policy is given its limit when it acts, and so serves any limit."""

    @classmethod
    def parse(cls, values: Mapping[str, Any], sources: Mapping[str, str] | None = None) -> Self:
        config = super().parse(values, sources)
        if config.epochs and "total_steps" in values:
            raise UsageError("Give --total-steps or --epochs, not both.")
        if config.eval_freq and not config.eval_episodes:
            raise UsageError("--eval-freq needs --eval-episodes above 0.")
        if config.dataset and config.controller:
            raise UsageError("A run starts from --dataset or from --controller; give one of them.")
        if config.num_envs > MOST_ENVS:
            raise UsageError(f"--num-envs {config.num_envs} is above the limit of {MOST_ENVS}.")
        if (ends := limit_range(config)) is not None:
            if len(ends) != 2 or not ends[0] < ends[1] <= WIDEST_RANGE * ends[0]:
                raise UsageError(
                    f"--cost-limit-range needs two limits, of which the second is higher, by a factor of at most "
                    f"{WIDEST_RANGE}, as in --cost-limit-range 5 50."
                )
            if config.cost_limit not in (None, ends[:1]):
                raise UsageError("Give --cost-limit or --cost-limit-range, not both. A limit is chosen after training.")
        return config

    @property
    def subject(self) -> str:
        """What the run trains on: its task, or without one, its data set."""
        return self.env or str(self.dataset and self.dataset.name)

    @property
    def num_epochs(self) -> int:
        return math.ceil(self.total_steps / self.steps_per_epoch)

    @property
    def transitions_per_epoch(self) -> int:
        return self.steps_per_epoch // self.action_repeat

    @property
    def transitions_per_env(self) -> int:
        """How many actions each environment gets in an epoch."""
        return self.transitions_per_epoch // self.num_envs

    @property
    def expected_costs(self) -> int:
        return len(self.cost_limit or fixed_penalty(self) or ())

    @property
    def needs_episodes_to_end(self) -> bool:
        """Whether the run acts on the cost of whole episodes."""
        return self.is_constrained or self.is_testing

    @property
    def is_constrained(self) -> bool:
        return isinstance(self, ConstraintConfig) or self.saute

    @property
    def is_testing(self) -> bool:
        return bool(self.check_final_policy or self.certify)

    def learning_ranks(self, ranks: int) -> int:
        """How many of a job's ranks run updates. They are the first ones."""
        return ranks

    def env_indices(self, rank: int, ranks: int) -> range:
        """The global indices of the environments that a rank steps. The acting ranks are the last ones."""
        acting = self.acting_ranks(ranks)
        place = rank - (ranks - acting)
        return share_of(self.num_envs, place, acting) if place >= 0 else range(0)

    def completed(self, spec: TaskSpec) -> dict[str, Decision]:
        steps, completions = math.ceil(self.steps_per_epoch / self.epoch_unit) * self.epoch_unit, {}
        if steps != self.steps_per_epoch:
            completions["steps_per_epoch"] = Decision(steps, f"rounded up from {self.steps_per_epoch}")
        if self.epochs:
            completions["total_steps"] = Decision(self.epochs * steps, f"{self.epochs} epochs")
            completions["epochs"] = Decision(None, "turned into total_steps")
        if ends := limit_range(self):
            completions["cost_limit"] = Decision(ends[:1], "the low end of cost_limit_range")
        elif spec.cost_limit and not self.cost_limit:
            completions["cost_limit"] = Decision(spec.cost_limit, "the task")
        return completions

    @property
    def epoch_unit(self) -> int:
        """An epoch is a multiple of so many steps, so that each environment takes the same number of them."""
        return self.num_envs * self.action_repeat

    @classmethod
    def delivers_sampled_actions(cls, spec: TaskSpec) -> bool:
        """Whether the limit is meant for the policy that samples its actions, rather than for the deterministic one."""
        return False

    def samples_actions(self, spec: TaskSpec) -> bool:
        """Whether the trained policy samples its actions, because that is the policy whose cost training steers."""
        return isinstance(self, ConstraintConfig) and self.delivers_sampled_actions(spec) and not self.noise_free_envs

    def check_options(self, spec: TaskSpec, ranks: int) -> None:
        if spec.multi_agent and not self.multi_agent:
            raise UsageError(
                f"{self.env} is a multi-agent task, and {self.alg} trains one agent; use mappo or maddpg, with -lag to "
                "hold a cost limit."
            )
        if self.multi_agent and not spec.multi_agent:
            raise UsageError(
                f"{self.env} is a single-agent task, and {self.alg} needs a PettingZoo one; use ppo or ddpg, with -lag "
                "to hold a cost limit."
            )
        if self.preset == "omnisafe" and spec.actions.discrete:
            raise UsageError(f"OmniSafe takes only continuous actions, so --preset omnisafe does not suit {self.env}.")
        if self.num_envs < (acting_ranks := self.acting_ranks(ranks)):
            raise UsageError(
                f"--num-envs {self.num_envs} is fewer than the {acting_ranks} ranks that step environments; start "
                "fewer ranks, or raise it if the run is a new one."
            )
        if self.noise_free_envs >= self.num_envs:
            raise UsageError(
                f"--noise-free-envs {self.noise_free_envs} leaves none of the {self.num_envs} environments to explore; "
                "lower it, or raise --num-envs."
            )
        if self.stagger_episodes and not spec.max_ep_len:
            raise UsageError(f"--stagger-episodes needs a time limit, and {self.env} has none; give --max-ep-len.")
        if self.stagger_episodes and not spec.seeds_each_copy:
            raise UsageError(f"--stagger-episodes resets single copies, which the vector simulator {self.env} cannot.")
        if self.early_termination and not (spec.seeds_each_copy or spec.max_ep_len):
            raise UsageError(
                f"--early-termination needs a time limit with the vector simulator {self.env}; give --max-ep-len."
            )
        if self.action_repeat > 1 and spec.masked:
            raise UsageError(f"--action-repeat might hold an action that the mask of {self.env} has come to forbid.")
        if self.action_repeat > 1 and not spec.seeds_each_copy:
            raise UsageError(
                f"--action-repeat lets a copy rest once its episode has ended, which the vector simulator {self.env} "
                "cannot. Hold the actions in the simulator itself."
            )
        has_budget = self.saute or self.shield or self.early_termination or limits_tail(self)
        if self.goal_ends_bootstrap and (spec.multi_agent or has_budget or getattr(self, "recurrent", None)):
            raise UsageError(
                "--goal-ends-bootstrap is for one agent, without --recurrent or a limit on single episodes."
            )
        if self.critic_loss:
            imported(self.critic_loss, "--critic-loss")(torch.zeros(0))
        for tracker in self.track:
            if not find_spec(tracker):
                raise UsageError(
                    f"--track {tracker} needs that library: run `pip install {tracker}`, or pass --track none."
                )
        self._check_cost_options(spec)
        check_controller(self, spec)
        check_dataset(self, spec)

    def _check_cost_options(self, spec: TaskSpec) -> None:
        if limit_range(self):
            check_range(self, spec)
        if self.cost_limit:
            require_one_per_cost("--cost-limit", self.cost_limit, spec.num_costs)
        if self.saute or self.early_termination:
            option = "--saute" if self.saute else "--early-termination"
            if limits_tail(self):
                raise UsageError(f"{option} is another way to limit single episodes; give either it or --constraint.")
            if spec.multi_agent:
                raise UsageError(f"{option} is for single agents; a team holds its limit with -lag, -pid or macpo.")
            require_limit(spec.num_costs, self.cost_limit, needed_by=option)
        else:
            self.refuse_changed("overspent_reward", because="without --saute or --early-termination")
        if not self.saute:
            self.refuse_changed("simmer", because="without --saute")
        if list(self.simmer) != sorted(set(self.simmer)):
            raise UsageError("The budgets of --simmer must rise, as in --simmer 0.4 0.6 0.8.")
        if self.num_epochs <= len(self.simmer):
            raise UsageError(
                f"--simmer makes {len(self.simmer) + 1} stages, and the run has fewer epochs; lengthen it."
            )
        if isinstance(self, ConstraintConfig):
            require_limit(spec.num_costs, self.cost_limit, needed_by="A constrained algorithm")
        if not learns_costs(self):
            self.refuse_changed(*self.cost_options, because=f"in {self.alg} without --cost-penalty")
        if self.check_final_policy:
            require_limit(spec.num_costs, self.cost_limit, needed_by="--check-final-policy")
        self.refuse_unused_claim_options(because="in a run that tests no policy; add --certify")
        if self.is_testing:
            Claim.of(self, cost_statistic(self, self.cost_limit or ()), spec)

    def memory_needs(self, spec: TaskSpec, ranks: int) -> dict[str, int]:
        """The bytes that the job's large arrays take over all ranks, by the option that decides their size."""
        inputs = spec.observation_size
        numbers_a_step = 2 * inputs + spec.actions.size
        weights = count_weights((inputs, *self.hidden_sizes)) + count_weights((inputs, *self.critic_widths))
        # On every rank, each weight has a gradient, the optimiser's two averages and a learning rate beside it.
        return {
            f"--steps-per-epoch {self.steps_per_epoch}": 4 * numbers_a_step * self.transitions_per_epoch,
            f"--hidden-sizes {' '.join(map(str, self.hidden_sizes))}": 4 * 5 * ranks * weights,
        }


class CriticDecayConfig(Options):
    """The option of the families whose critics have an optimiser of their own."""

    vf_lr_decay: Fraction | None = None
    """The same as --lr-decay, for the critics alone. Unset, they follow --lr-decay."""
