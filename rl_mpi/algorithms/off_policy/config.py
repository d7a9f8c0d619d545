"""The options of the off-policy family."""

import math
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field

from rl_mpi.algorithms.config import AlgorithmConfig, CriticDecayConfig
from rl_mpi.config.formulas import Recipes
from rl_mpi.config.options import (
    Count,
    Fraction,
    Importable,
    Natural,
    NonNegative,
    Options,
    Positive,
    PositiveFraction,
    Widths,
    several,
)
from rl_mpi.config.recipes import FAST_SIMULATOR, GOALS, HELD_REPLAY, OFF_POLICY_STEERED
from rl_mpi.constraints.config import learns_costs, limits_tail
from rl_mpi.envs.task import TaskSpec
from rl_mpi.errors import UsageError
from rl_mpi.experience.replay import PrioritisedReplay, Replay
from rl_mpi.experience.replay_sampling import batch_share
from rl_mpi.networks.mlp import Activation, Initialisation
from rl_mpi.user_code.names import imported_subclass

Frozen = Annotated[tuple[Literal["actor", "critic", "targets"], ...], BeforeValidator(several)]

_UNUSED_WHEN_FROZEN = {
    "actor": ("pi_lr", "policy_delay"),
    "critic": ("vf_lr", "vf_lr_decay", "huber_delta", "critic_loss"),
    "targets": ("tau", "target_update_freq"),
}


class OffPolicyConfig(CriticDecayConfig, AlgorithmConfig):
    num_envs: Count = 4
    steps_per_epoch: Count = 1000
    hidden_sizes: Widths = (128, 128)
    activation: Activation = "relu"
    weight_init: Initialisation = "kaiming_uniform"
    optimizer_eps: Positive = 1e-8
    max_grad_norm: NonNegative | None = None
    pi_lr: Positive = 1e-3
    """The actor's learning rate."""
    vf_lr: Positive = 2e-3

    buffer_size: Count = 1_000_000
    """The number of transitions that the replay buffer keeps, over all ranks."""
    batch_size: Annotated[Count, Field(le=1_000_000)] = 128
    """The number of transitions in an update, over all ranks."""
    n_step: Annotated[Count, Field(le=1000)] = 1
    """The number of transitions of reward and cost in a critic's target, before it bootstraps."""
    warmup_steps: Natural = 1000
    """The number of environment steps before the first update. Without a --dataset, their actions are random."""
    updates_per_step: Positive = 0.5
    """The number of updates for each environment step, where steps are counted over all ranks."""
    policy_delay: Count = 1
    """The number of updates of the critics for each update of the actor."""
    tau: PositiveFraction = 0.01
    """The share of the way that the target networks move towards the online networks. 1 copies them."""
    target_update_freq: Count = 1
    """The number of updates between moves of the target networks."""
    scale_rewards: bool = False
    """Let the critics learn the reward, and each cost, divided by its running standard deviation."""
    huber_delta: NonNegative | None = None
    """Make the critics' loss linear in errors beyond this size. Unset, every error is squared."""
    scale_costs: bool = False
    """With --lagrange-rule textbook, let the multiplier weigh each cost divided by its running standard deviation."""
    freeze: Frozen = ()
    """The parts that do not learn: any of actor, critic and targets."""
    replay: Importable | None = None
    """module:Class of a subclass of rl_mpi.extend.Replay that draws transitions in its own way."""
    per_alpha: Fraction = 0.0
    """Replay each transition in proportion to its TD error to this power. 0 is uniform replay."""
    per_beta: Fraction = 0.4
    """The first exponent of prioritised replay's importance weights. It rises linearly to 1, which undoes all bias."""
    per_epsilon: Annotated[Positive, Field(ge=1e-12)] = 1e-3
    """What prioritised replay adds to each error, so that every transition keeps a chance of being replayed."""

    recipes: ClassVar[Recipes] = OFF_POLICY_STEERED, GOALS, FAST_SIMULATOR, HELD_REPLAY

    @property
    def is_uniform_replay(self) -> bool:
        return not (self.per_alpha or self.replay)

    def check_options(self, spec: TaskSpec, ranks: int) -> None:
        if not spec.actions.bounded:
            raise UsageError(f"{self.alg} needs bounds on its actions, and {spec.action_space} lacks some.")
        if limits_tail(self) and self.n_step > 1:
            raise UsageError("A limit on the tail needs each step's own cost; leave out --n-step.")
        if getattr(self, "lagrange_rule", None) != "textbook":
            self.refuse_changed("scale_costs", because="without --lagrange-rule textbook")
        self._check_replay_options(ranks)
        updates = updates_after(self.num_epochs * self.steps_per_epoch, self)
        if not updates:
            raise UsageError(
                f"The run would end before its first update; raise --total-steps above --warmup-steps "
                f"{self.warmup_steps}, or lower that."
            )
        if self.policy_delay > updates:
            raise UsageError(f"--policy-delay {self.policy_delay} is more than the run's updates; lower it.")
        if self.critic_loss:
            self.refuse_changed("huber_delta", because="with --critic-loss")
        for part in self.freeze:
            self.refuse_changed(*_UNUSED_WHEN_FROZEN[part], because=f"with --freeze {part}")

    def _check_replay_options(self, ranks: int) -> None:
        if self.replay and self.per_alpha:
            raise UsageError("--replay replaces prioritised replay; leave it out, or pass --per-alpha 0.")
        if self.replay:
            imported_subclass(self.replay, "--replay", Replay)
        if not self.per_alpha:
            self.refuse_changed("per_beta", "per_epsilon", because="with --per-alpha 0")
        shares = (batch_share(self.batch_size, self.env_indices(rank, ranks), self.num_envs) for rank in range(ranks))
        if not (self.is_uniform_replay or all(shares)):
            raise UsageError(f"--batch-size {self.batch_size} leaves some of the {ranks} ranks no row; raise it.")

    def memory_needs(self, spec: TaskSpec, ranks: int) -> dict[str, int]:
        signals = spec.num_rewards + (spec.num_costs if learns_costs(self) else 0)
        item_bytes = (PrioritisedReplay if self.per_alpha else Replay).bytes_per_item(spec, signals)
        return super().memory_needs(spec, ranks) | {f"--buffer-size {self.buffer_size}": self.buffer_size * item_bytes}


class CompiledConfig(Options):
    """The option of the algorithms that have a compiled update."""

    compiled_update: bool = True
    """Compute the update with compiled kernels, which differ from autograd only by rounding. A subclass, or a part of
    your own, always runs in torch."""


def updates_after(steps: int, config: OffPolicyConfig) -> int:
    """How many updates a run has made once it has taken `steps` environment steps."""
    return math.floor(max(steps - config.warmup_steps, 0) * config.updates_per_step + 1e-9)
