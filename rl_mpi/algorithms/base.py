"""The base class of every algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rl_mpi.algorithms.columns import as_numbers, require_free_name
from rl_mpi.algorithms.config import AlgorithmConfig, CriticDecayConfig
from rl_mpi.algorithms.configured_task import configured_spec
from rl_mpi.algorithms.subclass_checks import warn_of_unsaved_networks
from rl_mpi.config.resolver import resolve
from rl_mpi.constraints.constraint import Constraint
from rl_mpi.constraints.lagrangian import Multiplier
from rl_mpi.constraints.limit_range import LimitRange
from rl_mpi.core.devices import CPU
from rl_mpi.core.seeding import Purpose, generator
from rl_mpi.core.state import SavedValues, State, Stateful, on_cpu
from rl_mpi.envs.task import TaskSpec
from rl_mpi.errors import UsageError
from rl_mpi.experience.episodes import EpisodeHistory
from rl_mpi.experience.shield import Shield
from rl_mpi.mpi_tools import Group, Metrics, MetricsAccumulator, mean_over_ranks, sum_over_ranks
from rl_mpi.mpi_tools.reductions import Dimensions
from rl_mpi.networks.actors import Actor
from rl_mpi.optim.optimisers import Optimiser, make_optimiser
from rl_mpi.user_code.names import imported

Part = TypeVar("Part", bound=Stateful)
Module = TypeVar("Module", bound=nn.Module)


class PolicyGradientAlgorithm(ABC):
    """What every algorithm has: a config, an actor, a constraint, and state that is saved.

    An algorithm is built from a config and a task's spaces, and learns from the experience that it is given. It knows
    no environment and no file, which are the business of `rl_mpi.loops`. A family of algorithms fills in `make_actor`,
    `build` and `learn`, and an algorithm then only has to write its `update`.

    Every rank runs the same code on its own share of the experience. A method that is called collective exchanges
    data between ranks, so all of them must call it, in the same order.
    """

    config: AlgorithmConfig
    actor: Actor
    critic: nn.Module

    def __init__(
        self, config: AlgorithmConfig, spec: TaskSpec, group: Group | None = None, device: torch.device = CPU
    ) -> None:
        self.group = group = group or Group()
        """All ranks of the job."""
        self.device = device
        """Where the weights and the batches are."""
        self.config = config = resolve(config, spec, group.size)
        self.spec = configured_spec(spec, config)
        num_learners = config.learning_ranks(group.size)
        self.is_learner = group.rank < num_learners
        self.learners = group
        """The ranks that run updates together. Only in the actor-learner family are they fewer than all."""
        if num_learners < group.size:
            self.learners = group.split(self.is_learner) if num_learners > 1 else Group()
        self.env_indices = config.env_indices(group.rank, group.size)
        """The global indices of the environments from which this rank collects experience."""
        self.epoch = 0
        """How many epochs have been completed."""
        self.logged = MetricsAccumulator()
        self._rows_in_update = 1
        self._critic_loss = imported(config.critic_loss, "--critic-loss") if config.critic_loss else torch.square

        self._parts: dict[str, Stateful] = {}
        self._is_built = False
        self.history = self.add_state("history", EpisodeHistory(self.spec, config.num_envs))
        self._saved_values = self.add_state("saved_state", SavedValues())
        kind: Any = LimitRange if self.spec.has_position else Constraint
        self.constraint: Constraint = kind(config, config.cost_limit, self.history, config.num_envs)
        for name, part in self.constraint.parts.items():
            self.add_state(name, part)
        self.shield = None
        if config.shield and config.cost_limit:
            self.shield = self.constraint.shield = self.add_state("shield", Shield(config.cost_limit, config.num_envs))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(generator(config.seed, Purpose.WEIGHTS).integers(2**63))
            self.actor = self.add_network("actor", self.make_actor(config, self.spec))
            self.build()
        self._is_built = True
        if group.is_root:
            warn_of_unsaved_networks(self, self._parts.values())

    # What a family fills in.

    @classmethod
    @abstractmethod
    def make_actor(cls, config: Any, spec: TaskSpec) -> Actor:
        """An untrained actor. A saved policy is loaded into one, so this must need no environment and no MPI."""

    @abstractmethod
    def build(self) -> None:
        """Makes everything else that learns. Torch's generator is seeded, alike on all ranks."""

    @abstractmethod
    def learn(self, experience: Any) -> Any:
        """Collective over the learners. Prepares raw experience as `update` needs it, and calls that."""

    def begin_epoch(self) -> None:  # noqa: B027
        """Sets what stays fixed during an epoch."""

    def end_epoch(self) -> None:  # noqa: B027
        """Logs what is known only at the end of an epoch."""

    def after_epoch(self) -> None:  # noqa: B027 - a hook that most algorithms do not need.
        """Learners call this once an epoch, after its updates and after the episode cost has been measured."""

    @property
    def critic_layout(self) -> tuple[int, ...]:
        """How many twins, signals and agents the members of `critic` stand for."""
        return 1, 1 + self.constraint.num_learned_costs, 1

    @property
    def warming_up(self) -> bool:
        """Whether the latest episodes came from random actions, and so say nothing of the policy."""
        return False

    def initial_policy_state(self, envs: int) -> Tensor:
        """[env, number]: what is remembered of each episode at its start."""
        return self.actor.initial_state(envs)

    def env_states(self) -> list[State]:
        """For each of `env_indices`, what the algorithm remembers of that stream of experience."""
        return [{} for _ in self.env_indices]

    def load_env_states(self, states: Sequence[State], restarted: Sequence[int]) -> None:  # noqa: B027
        """The inverse of `env_states`. The rows in `restarted` begin new episodes."""

    # What `build` uses.

    def add_network(self, name: str, network: Module) -> Module:
        """Collective. Makes `network` the same on all ranks, and has it saved and resumed under `name`.

        It is put in evaluation mode, because dropout and batch statistics would differ between ranks.
        """
        self.add_state(name, network.eval())
        if self.group.size > 1:
            network.load_state_dict(self.group.broadcast(on_cpu(network.state_dict())))
        return network.to(self.device)

    def add_optimiser(self, name: str, parameters: Iterable[nn.Parameter]) -> Optimiser:
        """Collective. An optimiser of the run's kind that averages gradients over the learners, saved under `name`."""
        parameters = list(parameters)
        for other_name, other in self._parts.items():
            if isinstance(other, Optimiser) and {*map(id, parameters)} & {*map(id, other.flat.parameters)}:
                raise UsageError(f"The optimisers {name} and {other_name} share parameters; give each only one.")
        return self.add_state(name, make_optimiser(parameters, self.config, self.learners))

    def add_state(self, name: str, part: Part) -> Part:
        """Has any object with `state_dict` and `load_state_dict` saved and resumed under `name`."""
        if self._is_built:
            raise UsageError(f"{name} is added after build(), so a resumed run would lack it; add it in build().")
        if name in self._parts:
            raise UsageError(f"The algorithm already has a part called {name}; choose another name.")
        self._parts[name] = part
        return part

    @property
    def saved_state(self) -> dict[str, Any]:
        """A dict for a method's own numbers and arrays. It is saved and resumed, and must be equal on all learners."""
        return self._saved_values

    @saved_state.setter
    def saved_state(self, values: Mapping[str, Any]) -> None:
        values = dict(values)  # It may be the very dict that is about to be cleared.
        self._saved_values.clear()
        self._saved_values.update(values)

    # What an update uses.

    @property
    def multiplier(self) -> Multiplier | None:
        return self.constraint.multiplier

    @property
    def progress(self) -> float:
        """The share of the run that was done before this epoch. Every schedule is a function of it."""
        return self.epoch / self.config.num_epochs

    @property
    def lr_scale(self) -> float:
        """The factor by which --lr-decay has lowered the learning rates so far."""
        return 1 - self.config.lr_decay * self.progress

    @property
    def scheduled_critic_lr(self) -> float:
        own_decay = self.config.vf_lr_decay if isinstance(self.config, CriticDecayConfig) else None
        return self.config.vf_lr * (self.lr_scale if own_decay is None else 1 - own_decay * self.progress)

    def critic_loss(self, error: Tensor) -> Tensor:
        """The loss of each of the critics' errors, which is its square unless --critic-loss is given."""
        return self._critic_loss(error)

    def mean_over_ranks(self, values: Tensor, dim: Dimensions = None) -> Tensor:
        """Collective over the learners. `values.mean(dim)` of all their rows together. Gradients flow through it."""
        return mean_over_ranks(values, self.learners, dim)

    def sum_over_ranks(self, values: Tensor, dim: Dimensions = None) -> Tensor:
        """Collective over the learners. `values.sum(dim)` of all their rows together. Gradients flow through it."""
        return sum_over_ranks(values, self.learners, dim)

    def log(self, name: str, value: float | np.ndarray | Tensor, count: float | None = None) -> None:
        """Adds a number, or one for each cost, to the column `name` of progress.csv.

        The column shows the mean over the epoch's calls and over ranks. Each value is weighted by `count`, which by
        default is the number of steps that this rank has in the present update.
        """
        if name not in self.logged.totals:
            require_free_name(name)
        if not isinstance(value, float | int):
            value = as_numbers(name, value, self.spec.num_costs)
        self.logged.add(name, value, self._rows_in_update if count is None else count)

    # What a family's `learn` uses.

    def run_update(self, update: Callable[[Any], Metrics | None], experience: Any, rows: int) -> None:
        """Calls `update` on this rank's `rows` steps of `experience`, and logs the metrics that it returns."""
        self._rows_in_update = rows
        for name, value in (update(experience) or {}).items():
            self.log(name, value)
        self._rows_in_update = 1

    @contextmanager
    def among_learners(self) -> Iterator[None]:
        """Within this context, `group` is the learners. A collective that waited for the actors would never return."""
        everyone, self.group = self.group, self.learners
        try:
            yield
        finally:
            self.group = everyone

    def per_transition(self, for_reward: float, for_cost: float) -> Tensor:
        """[signal]: for each agent's reward and each learned cost, what a step's decay comes to in a transition."""
        decays = [for_reward] * self._num_reward_signals + [for_cost] * self.constraint.num_learned_costs
        return torch.tensor([decay**self.config.action_repeat for decay in decays])

    @property
    def _num_reward_signals(self) -> int:
        return self.spec.num_rewards

    def replicated(self) -> dict[str, Stateful]:
        """All state that is the same on every learner, by its key in a checkpoint."""
        return dict(self._parts)
