"""What the offline algorithms share: their options, and the way from a data set's batch to an update."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from rl_mpi.algorithms.base import PolicyGradientAlgorithm
from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.config.formulas import Recipes
from rl_mpi.config.options import Count, NonNegative, Positive, Widths, flag
from rl_mpi.config.recipes import WITHOUT_TASK
from rl_mpi.constraints.config import ConstraintConfig
from rl_mpi.datasets.dataset import BatchPlan
from rl_mpi.datasets.table import Summary
from rl_mpi.envs.task import TaskSpec
from rl_mpi.errors import UsageError
from rl_mpi.experience.replay import Sample
from rl_mpi.mpi_tools import Metrics
from rl_mpi.networks.actors import CategoricalActor, GaussianActor, StochasticActor
from rl_mpi.networks.builders import make_actor_network
from rl_mpi.networks.mlp import Activation, Initialisation

LOWEST_STD = 0.01
"""Without a floor, the likelihood of an action that never varies would grow without bound."""
_PLAYING_OPTIONS = "check_final_policy", "certify", "eval_episodes", "eval_freq", "video_freq"
_ONLINE_OPTIONS = (
    *("saute", "early_termination", "stagger_episodes", "noise_free_envs", "goal_ends_bootstrap"),
    *("constraint", "cost_window", "init_from", "log_graph", "standardize_obs", "preset"),
)


class OfflineConfig(ConstraintConfig, AlgorithmConfig):
    total_steps: Count = 20_000
    """Offline, the length of the run in updates."""
    steps_per_epoch: Count = 1000
    """Offline, the number of updates in an epoch."""
    hidden_sizes: Widths = (128, 128)
    activation: Activation = "relu"
    weight_init: Initialisation = "kaiming_uniform"
    optimizer_eps: Positive = 1e-8
    max_grad_norm: NonNegative | None = None
    pi_lr: Positive = 1e-3
    """The actor's learning rate."""
    batch_size: Annotated[Count, Field(le=1_000_000)] = 256
    """The number of transitions in an update, over all ranks."""

    recipes: ClassVar[Recipes] = (WITHOUT_TASK,)
    is_offline: ClassVar[bool] = True

    @classmethod
    def parse(cls, values: Mapping[str, Any], sources: Mapping[str, str] | None = None) -> Self:
        config = super().parse(values, sources)
        playing = [name for name in _PLAYING_OPTIONS if values.get(name) and getattr(config, name)]
        if playing and not config.env:
            raise UsageError(f"{flag(playing[0])} plays episodes, so it needs --env.")
        return config

    @property
    def epoch_unit(self) -> int:
        return 1

    def acting_ranks(self, ranks: int) -> int:
        """No rank acts in training. One is enough for the test."""
        return 1

    def env_indices(self, rank: int, ranks: int) -> range:
        return range(0)

    @classmethod
    def delivers_sampled_actions(cls, spec: TaskSpec) -> bool:
        """The likeliest of the recorded choices may cost more than their mixture did."""
        return spec.actions.discrete

    def check_options(self, spec: TaskSpec, ranks: int) -> None:
        self.refuse_changed(*_ONLINE_OPTIONS, because=f"in {self.alg}, which learns from a data set alone")
        if self.batch_size < ranks:
            raise UsageError(f"--batch-size {self.batch_size} leaves some of the {ranks} ranks no row; raise it.")

    def memory_needs(self, spec: TaskSpec, ranks: int) -> dict[str, int]:
        needs = super().memory_needs(spec, ranks)
        del needs[f"--steps-per-epoch {self.steps_per_epoch}"]
        numbers_a_row = 4 * spec.observation_size + 16 * sum(self.critic_widths)
        return needs | {f"--batch-size {self.batch_size}": 4 * numbers_a_row * self.batch_size}


def make_stochastic_actor(config: OfflineConfig, spec: TaskSpec, heads: int = 1) -> StochasticActor:
    """A softmax or a Gaussian, whose network has the outputs of so many `heads` side by side."""
    body = make_actor_network(config, spec.observation_size, heads * spec.actions.size, images=spec.images)
    return CategoricalActor(spec, body) if spec.actions.discrete else GaussianActor(spec, body, std=0.5, learned=True)


class OfflineAlgorithm(PolicyGradientAlgorithm):
    """An algorithm that learns from a data set, and never acts. A subclass writes `update`."""

    config: OfflineConfig

    @abstractmethod
    def update(self, sample: Sample) -> Metrics:
        """Learns from this rank's rows of one batch, with normalised observations. Returns what is to be logged."""

    def prepare(self, data: Summary) -> BatchPlan:
        """Takes the data set's statistics before the first update, and says what the batches are to hold."""
        config = self.config
        if data.spec.action_repeat % config.action_repeat:
            raise UsageError(f"The data's actions are not held for --action-repeat {config.action_repeat} steps.")
        self.actor.normaliser.set_extra_state(data.observation_moments)
        self.history.highest_cost = data.costs.max(axis=0, initial=0)  # A verdict allows for such an episode.
        gamma = np.array([config.gamma] + [config.gamma_c] * self.spec.num_costs)
        return BatchPlan(np.ones(len(data.lengths), dtype=bool), config.batch_size, config.action_repeat, 1, gamma)

    def learn(self, sample: Sample) -> None:
        self.run_update(self.update, sample.normalised(self.actor.normaliser), rows=sample.num_rows)
