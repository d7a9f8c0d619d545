"""The replay buffer. Each rank holds one shard of it, with the latest transitions of that rank's environments."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rl_mpi.config.options import NOT_SET
from rl_mpi.core.devices import CPU
from rl_mpi.core.state import State
from rl_mpi.envs.task import TaskSpec
from rl_mpi.experience.rollout import REWARD, Transition, require_learned_costs, same_shape
from rl_mpi.experience.tables import ImageTable, Table, frame_columns, new_bytes
from rl_mpi.kernels.jit import compiled
from rl_mpi.kernels.sum_tree import SumTree
from rl_mpi.mpi_tools import Group

_GOES_ON, _TRUNCATED, _TERMINATED, _LOST = range(4)
"""How the episode goes on after a stored step, or that a damaged checkpoint has lost the step.

The values are part of the run format.
"""


class Sample(NamedTuple):
    """A batch of n-step transitions, one in each row.

    A signal is a reward or a cost. The target of a signal's critic is signal + discount x value(next_observation).
    """

    observation: Tensor
    action: Tensor
    signal: Tensor
    """[row, signal]: the discounted sum over the n steps of each agent's reward, and then of each cost."""
    discount: Tensor
    """[row, signal]: gamma to the power of the number of steps, or zero if the episode terminated."""
    next_observation: Tensor
    items: np.ndarray = NOT_SET
    """[row]: the index of each transition in the buffer."""
    weight: Tensor | None = None
    """[row]: the importance weights, or None if the rows were drawn uniformly."""
    num_agents: int = 1

    @property
    def num_rows(self) -> int:
        """How many transitions this rank has in the batch."""
        return len(self.action)

    @property
    def reward(self) -> Tensor:
        """The discounted sum of the n steps' rewards. It is [row], or [agent, row] for a team."""
        return self.signal[:, REWARD] if self.num_agents == 1 else self.signal[:, : self.num_agents].T

    @property
    def cost(self) -> Tensor:
        """[row, cost]: the discounted sum of the n steps' costs."""
        require_learned_costs(self.signal.shape[1] - self.num_agents)
        return self.signal[:, self.num_agents :]

    def normalised(self, normalise: Callable[[Tensor], Tensor]) -> "Sample":
        return self._replace(observation=normalise(self.observation), next_observation=normalise(self.next_observation))

    def with_signals(self, *, reward: Tensor | None = None, cost: Tensor | None = None) -> "Sample":
        """Returns a copy with other rewards, other costs or both. They have the shapes of `reward` and `cost`."""
        changed = self._replace(signal=self.signal.clone())
        if reward is not None:
            changed.reward.copy_(same_shape(reward, self.reward, "reward"))
        if cost is not None:
            changed.cost.copy_(same_shape(cost, self.cost, "cost"))
        return changed


class Replay:
    """A ring buffer of the last `length` steps of `envs` environments, from which transitions are drawn uniformly.

    `gamma` has one discount for each signal (a reward or a cost) that is stored. An item is the index of a stored
    transition: item i is step i // envs of the ring, in environment i % envs.
    """

    def __init__(
        self, spec: TaskSpec, *, envs: int, length: int, gamma: Sequence[float], n_step: int, device: torch.device = CPU
    ) -> None:
        self._envs, self._length, self._n_step = envs, length, n_step
        # [k, signal]: gamma^k, for k from 0 to n_step.
        self._discounts = np.power(gamma, np.arange(n_step + 1)[:, None]).astype(np.float32)
        # Each transition is one row, in which these slices hold its four parts.
        action_start = spec.observation_size
        signal_start = action_start + spec.actions.size
        next_start = signal_start + len(gamma)
        self._observation = slice(0, action_start)
        self._action = slice(action_start, signal_start)
        self._signal = slice(signal_start, next_start)
        self._next_observation = slice(next_start, None)
        self._device = device
        self.image_columns = [frame_columns(image, next_start) for image in spec.images]
        size = length * envs, next_start + spec.observation_size
        self._table = ImageTable(*size, device, self.image_columns) if spec.images else Table(*size, device)
        self._ends = np.zeros(length * envs, np.uint8)  # _GOES_ON, _TRUNCATED or _TERMINATED, for each item.
        self._signals = self._table.columns_on_cpu(self._signal)
        self._steps = 0
        self._has_lost_steps = False
        self._num_agents = spec.num_rewards

    @classmethod
    def bytes_per_item(cls, spec: TaskSpec, signals: int) -> int:
        """Returns the memory of a transition: its float32 numbers, a byte for how it ends, and its new frames."""
        pixels = sum(math.prod(image.shape) for image in spec.images)
        numbers = 2 * (spec.observation_size - pixels) + spec.actions.size + signals
        return 4 * numbers + 1 + sum(map(new_bytes, spec.images))

    def __len__(self) -> int:
        return min(self._steps, self._length) * self._envs

    def add(self, transition: Transition) -> np.ndarray:
        """Stores one step of every environment, and returns the items at which they were stored, of shape [env]."""
        first = self._steps % self._length * self._envs
        items = np.arange(first, first + self._envs)
        signal = transition.signal[:, : self._discounts.shape[1]]
        parts = [transition.observation, transition.action, signal, transition.next_observation]
        self._table.write(items, np.concatenate(parts, axis=1, dtype=np.float32))
        own = slice(first, first + self._envs)
        self._signals[own] = signal
        self._ends[own] = transition.ended  # _GOES_ON is 0, and _TRUNCATED is 1.
        self._ends[own][transition.terminated] = _TERMINATED
        self._steps += 1
        return items

    def sample(self, count: int, rng: np.random.Generator) -> Sample:
        """Draws `count` transitions from this rank's shard, with replacement."""
        items, weight = self._draw(count, rng)
        sample = self.read(items)
        return sample if weight is None else sample._replace(weight=self._tensor(weight))

    def sample_arrays(self, count: int, rng: np.random.Generator) -> Sample:
        """`sample` with arrays in place of tensors, which is all that a compiled update needs."""
        return self.read_arrays(*self._draw(count, rng))

    def _draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns the items of a batch, and their importance weights unless they were drawn uniformly."""
        return self.uniform_items(count, rng, self._envs), None

    def uniform_items(self, count: int, rng: np.random.Generator, envs: int) -> np.ndarray:
        """Draws items, none of them lost, as if the buffer had `envs` environments. All of them lose the same steps."""
        size = min(self._steps, self._length) * envs
        items = (size * rng.random(count)).astype(np.int64)  # `rng.integers` takes several times as long.
        while self._has_lost_steps and (is_lost := self._ends[items // envs * self._envs] == _LOST).any():
            items[is_lost] = rng.integers(size, size=is_lost.sum())
        return items

    def read(self, items: np.ndarray) -> Sample:
        """Returns the n-step transitions that start at `items`.

        A transition has fewer than n steps if its episode ends first, or if it reaches the newest step in the buffer.
        """
        sample: Any = self.read_arrays(items)
        return Sample(*map(self._tensor, sample[:5]), *sample[5:])  # type: ignore[arg-type]

    def read_arrays(self, items: np.ndarray, weight: Any = None) -> Sample:
        """`read`, where each part is an array or a tensor, whichever is at hand."""
        items = np.ascontiguousarray(items, dtype=np.int64)
        if self._has_lost_steps and (is_lost := self._ends[items] == _LOST).any():
            # A user's way of drawing knows nothing of lost steps. The key makes their replacements repeat on a resume.
            rng, items = np.random.default_rng([self._steps, *items]), items.copy()
            items[is_lost] = self.uniform_items(is_lost.sum(), rng, self._envs)
        first = self._table.read(items)  # This refuses an item beyond the buffer, which the kernel would not.
        newest = (self._steps - 1) % self._length * self._envs
        sums: Any = _n_step_sums(items, self._signals, self._ends, self._discounts, self._envs, newest)
        signal, discount, last_items = sums
        last = self._table.read(last_items) if self._n_step > 1 else first
        observation, action = first[:, self._observation], first[:, self._action]
        next_observation = last[:, self._next_observation]
        return Sample(observation, action, signal, discount, next_observation, items, weight, self._num_agents)

    def _tensor(self, values: np.ndarray | Tensor) -> Tensor:
        return values if isinstance(values, Tensor) else torch.from_numpy(values).to(self._device)

    @property
    def held(self) -> range:
        """The steps that the ring still holds, counted from the start of the run."""
        return range(max(self._steps - self._length, 0), self._steps)

    @property
    def bytes_per_step(self) -> int:
        """The size of what `rows_at` returns for one step of one environment."""
        return 4 * self._table.width

    def rows_at(self, steps: np.ndarray) -> np.ndarray:
        """Returns the part of those steps' transitions that never changes once stored, as [step, env, number]."""
        items = self.items_at(steps)
        return self._tensor(self._table.read(items.ravel())).numpy(force=True).reshape(*items.shape, self._table.width)

    def put_rows(self, steps: np.ndarray, rows: np.ndarray) -> None:
        """Stores rows that `rows_at` returned, when a checkpoint is restored."""
        items = self.items_at(steps)
        rows = np.broadcast_to(rows, (*items.shape, self._table.width)).astype(np.float32)
        self._table.write(items.ravel(), rows.reshape(items.size, self._table.width))
        self._signals[items] = rows[..., self._signal]

    def mark_lost(self, missing: np.ndarray) -> None:
        """Leaves the `missing` steps of a damaged checkpoint out of all batches, until new steps take their place.

        The step before each is marked as truncated, so that no n-step transition reaches into the gap.
        """
        self._truncate(self.items_at(missing[missing > self.held.start] - 1))
        self._ends[self.items_at(missing)] = _LOST
        self._has_lost_steps = True

    def env_state(self, row: int) -> State:
        """Returns the part of environment `row`'s transitions that can change, which `rows_at` therefore leaves out."""
        return {
            name: torch.tensor(array[row : len(self) : self._envs]) for name, array in self._mutable_arrays().items()
        }

    def load_env_states(self, states: Sequence[Mapping[str, Any]], steps: int) -> None:
        """Restores the `env_state` of every environment, for a buffer to which `steps` steps had been added."""
        self._steps = steps
        for row, state in enumerate(states):
            for name, array in self._mutable_arrays().items():
                array[row : len(self) : self._envs] = state[name].numpy()
        self._has_lost_steps = bool((self._ends == _LOST).any())

    def truncate_episodes(self, rows: Sequence[int]) -> None:
        """Marks the newest step of these environments as truncated, because their episodes will not be continued."""
        self._truncate(self.items_at(self._steps - 1)[list(rows)])

    def _truncate(self, items: np.ndarray) -> None:
        self._ends[items] = np.maximum(self._ends[items], _TRUNCATED)

    def items_at(self, steps: np.ndarray | int) -> np.ndarray:
        """Returns the items of these steps, which count from the start of the run.

        The shape is [step, env] for an array of steps, and [env] for a single step.
        """
        return np.add.outer(steps % self._length * self._envs, np.arange(self._envs))

    def _mutable_arrays(self) -> dict[str, np.ndarray]:
        """Returns the arrays that `env_state` saves, each of shape [item]. The keys are part of the run format."""
        return {"ends": self._ends}


@compiled
def _n_step_sums(
    items: np.ndarray, signals: np.ndarray, ends: np.ndarray, discounts: np.ndarray, envs: int, newest: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns a `Sample`'s signal and discount, and each row's last item. The `newest` step starts at that item."""
    signal = np.zeros((len(items), signals.shape[1]), np.float32)
    discount, last_items = np.empty_like(signal), np.empty_like(items)
    for row, start in enumerate(items):
        item = start
        for step in range(len(discounts) - 1):
            last_items[row] = item
            for kind in range(signals.shape[1]):
                signal[row, kind] += discounts[step, kind] * signals[item, kind]
                discount[row, kind] = 0 if ends[item] == _TERMINATED else discounts[step + 1, kind]
            if ends[item] != _GOES_ON or newest <= item < newest + envs:
                break
            item += envs if item + envs < len(ends) else envs - len(ends)
    return signal, discount, last_items


class PrioritisedReplay(Replay):
    """Prioritised experience replay (Schaul et al., 2016).

    Within its shard, an item is drawn in proportion to its priority, (|TD error| + epsilon)^alpha. A new item gets the
    highest priority. `beta` is the exponent of the importance weights, which the loop anneals.
    """

    def __init__(self, spec: TaskSpec, group: Group, *, alpha: float, epsilon: float, **layout: Any) -> None:
        super().__init__(spec, **layout)
        self._group, self._alpha, self._epsilon = group, alpha, epsilon
        self.tree = SumTree(len(self._ends))
        self.beta = 1.0

    @classmethod
    def bytes_per_item(cls, spec: TaskSpec, signals: int) -> int:
        return super().bytes_per_item(spec, signals) + 5

    def add(self, transition: Transition) -> np.ndarray:
        items = super().add(transition)
        self.tree.update(items, self.tree.maximum or 1.0)
        return items

    def _draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Collective. Draws one transition from each of `count` equal parts of the shard's total priority.

        An item's importance weight is (N P)^-beta. N counts the items of all shards, and P is the item's true chance to
        fill a row of the global batch: this rank's share of the rows, times the item's share of this shard's priority.
        The weights are then scaled to a mean of 1 over all ranks, which cancels every factor that the ranks share.
        """
        items = self.tree.find((np.arange(count) + rng.random(count)) / count)
        weight = (self.tree.priorities[items].astype(np.float64) * (count / self.tree.total)) ** -self.beta
        weight /= self._group.mean(weight.mean(), count)
        return items, weight.astype(np.float32)

    def reprioritise(self, items: np.ndarray, errors: np.ndarray) -> None:
        """Sets the priorities of `items` from their new temporal-difference errors. Both arrays are [row]."""
        self.tree.update(items, (np.abs(errors) + self._epsilon) ** self._alpha)

    def mark_lost(self, missing: np.ndarray) -> None:
        super().mark_lost(missing)
        self.tree.update(self.items_at(missing).ravel(), 0.0)

    def load_env_states(self, states: Sequence[Mapping[str, Any]], steps: int) -> None:
        super().load_env_states(states, steps)
        # Only the tree's leaves were saved. Its sums are rebuilt from them, a block of items at a time.
        for items in np.array_split(np.arange(len(self)), len(self) // 65_536 + 1):
            self.tree.update(items, self.tree.priorities[items])

    def _mutable_arrays(self) -> dict[str, np.ndarray]:
        return super()._mutable_arrays() | {"priorities": self.tree.priorities}
