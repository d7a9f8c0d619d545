"""The options that the on-policy and actor-learner families share."""

from typing import ClassVar

from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.config.formulas import Recipes
from rl_mpi.config.options import Fraction, NonNegative, Positive
from rl_mpi.config.recipes import CLONED, DISCRETE_ACTIONS, SHORT_EPISODES, STEERED_POLICY
from rl_mpi.envs.task import TaskSpec
from rl_mpi.errors import UsageError
from rl_mpi.networks.memory import MemoryConfig

_LEARNED_STD_OPTIONS = ("min_std", "init_min_std", "std_fade")


class StochasticConfig(MemoryConfig, AlgorithmConfig):
    gamma: Fraction = 0.995
    lam: Fraction = 0.97
    """The trace decay (GAE's lambda) of the reward's advantages."""
    lam_c: Fraction = 0.95
    """The trace decay of the costs' advantages."""
    scale_rewards: bool = True
    """Divide the reward, and each cost, by the running standard deviation of its discounted return."""
    standardize_advantages: bool = True
    """Bring advantages to mean 0 and standard deviation 1 over all ranks."""
    entropy_coef: NonNegative = 0.0
    """The weight of the entropy bonus."""
    final_entropy_coef: NonNegative | None = None
    """--entropy-coef moves linearly to this value by the end of the run. With none, it is constant."""
    entropy_floor: Fraction = 0.0
    """With discrete actions, the entropy bonus acts only as far as the entropy is below this share of its maximum. The
    share falls to a tenth of itself by the end. 0 lets the bonus always act."""
    init_std: Positive = 1.0
    """A Gaussian policy's first standard deviation, where the action bounds are -1 and 1."""
    final_std: Positive | None = 0.1
    """The standard deviation moves linearly to this value by the end of the run. With none, it is learned instead."""
    min_std: NonNegative = 0.1
    """The lowest value that a learned standard deviation may take."""
    init_min_std: NonNegative = 0.0
    """A higher --min-std for the start of the run, which falls linearly to that. It keeps the policy exploring."""
    std_fade: Fraction = 0.0
    """Over this last share of the run, a learned standard deviation is brought down towards --min-std. The policy that
    explores then comes near the deterministic one, which evaluation uses. 0 is off."""
    bound_penalty: NonNegative = 1.0
    """The weight of the squared distance by which a Gaussian's mean lies beyond the action bounds. Out there
    every sample is clipped to the same action, so nothing else would bring the mean back."""

    cost_options = (*AlgorithmConfig.cost_options, "lam_c")
    recipes: ClassVar[Recipes] = STEERED_POLICY, SHORT_EPISODES, DISCRETE_ACTIONS, CLONED

    @property
    def steps_in_sequence(self) -> int:
        """Through how many consecutive steps a gradient flows back."""
        return 1

    @classmethod
    def delivers_sampled_actions(cls, spec: TaskSpec) -> bool:
        """With discrete actions, the best policy within a limit is often a random one."""
        return spec.actions.discrete

    def memory_needs(self, spec: TaskSpec, ranks: int) -> dict[str, int]:
        needs = super().memory_needs(spec, ranks)
        # A rollout is kept in several forms, and a pass over it holds the outputs of two layers at once.
        widest_layer = max((*self.hidden_sizes, *self.critic_widths), default=0)
        numbers_a_step = 4 * (spec.observation_size + spec.actions.size + self.numbers_in_memory) + 2 * widest_layer
        needs[f"--steps-per-epoch {self.steps_per_epoch}"] += 4 * numbers_a_step * self.steps_in_batch
        if self.has_memory:
            gates = 4 if self.recurrent == "lstm" else 3
            weights = 2 * gates * self.memory_size * (self.memory_size + spec.observation_size)  # Actor and critic.
            needs[f"--memory-size {self.memory_size}"] = 4 * 5 * ranks * weights
        return needs

    @property
    def steps_in_batch(self) -> int:
        """How many steps the networks take at once."""
        return self.transitions_per_epoch

    def check_options(self, spec: TaskSpec, ranks: int) -> None:
        if self.entropy_floor and not (spec.actions.discrete and self.entropy_coef):
            self.refuse_changed("entropy_floor", because="without an --entropy-coef and actions that are all discrete")
        if spec.actions.discrete:
            unused = ["init_std", "final_std", *_LEARNED_STD_OPTIONS, "bound_penalty"]
            self.refuse_changed(*unused, because="with discrete actions")
        elif self.final_std is not None:
            unused = list(_LEARNED_STD_OPTIONS)
            if not any(actions.discrete for actions in spec.agent_actions):  # A team may have agents of both kinds.
                unused += ["final_entropy_coef", "entropy_coef"]
            self.refuse_changed(*unused, because="unless --final-std none lets the noise be learned")
        elif self.init_std < self.min_std and not self.is_default("min_std"):
            raise UsageError(f"--init-std {self.init_std} is below --min-std {self.min_std}; lower that too.")
