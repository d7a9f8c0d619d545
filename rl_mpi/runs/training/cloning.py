"""Starting an online run from recorded steps: its actor first imitates them, or a policy that was learned from them."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.algorithms.configured_task import configured_spec
from rl_mpi.algorithms.offline.bc_safe import episodes_to_clone
from rl_mpi.algorithms.registry import lookup
from rl_mpi.core.seeding import Purpose, generator
from rl_mpi.core.state import State
from rl_mpi.datasets.dataset import BatchPlan, Dataset
from rl_mpi.envs.task import Task
from rl_mpi.errors import UsageError
from rl_mpi.experience.replay import Sample
from rl_mpi.mpi_tools import Group
from rl_mpi.networks.actors import Actor
from rl_mpi.ops.distributions import Categorical
from rl_mpi.optim.config import OptimiserConfig
from rl_mpi.optim.optimisers import Adam
from rl_mpi.runs.storage.directory import RunDirectory
from rl_mpi.runs.storage.policies import load_saved_policy
from rl_mpi.tasks.trained import require_like_data

UPDATES, BATCH_SIZE, LEARNING_RATE = 10_000, 256, 3e-3


class Cloning:
    """Making this checks that the run can start from its data set. Only the root uses it."""

    def __init__(self, config: AlgorithmConfig, task: Task, dataset: Dataset) -> None:
        self._config, self._spec, self._dataset = config, configured_spec(task.spec, config), dataset
        data = dataset.summary
        self._episodes = np.ones(len(data.lengths), dtype=bool)
        self._targets: Callable[[Sample], Tensor] = lambda sample: sample.action
        if config.init_from:
            self._targets = self._teacher(RunDirectory(config.init_from), task)
        elif config.is_constrained and config.cost_limit:
            self._episodes = episodes_to_clone(data, np.array(config.cost_limit))

    def _teacher(self, run: RunDirectory, task: Task) -> Callable[[Sample], Tensor]:
        """What an offline run's policy would do in a sample's states, at the start of an episode."""
        saved, spec = load_saved_policy(run, "last", Group()), self._spec
        if not saved.config.is_offline:
            raise UsageError("--init-from names an online run, so --dataset would have no use; give one of them.")
        require_like_data(task, saved.spec)
        saved = saved.for_limit_if_offered(self._config.cost_limit)
        shift = torch.tensor(np.subtract(spec.observation_offset or 0, saved.spec.observation_offset or 0)).float()

        @torch.no_grad()
        def targets(sample: Sample) -> Tensor:
            noise = torch.randn(sample.num_rows, saved.spec.actions.size) if saved.samples_actions else None
            flat = saved.actor.choose_action(sample.observation + shift, noise).numpy()
            actions = saved.spec.single_agent_actions.decode(flat).reshape(len(flat), -1)
            return torch.from_numpy(spec.single_agent_actions.encode_rows(actions))

        return targets

    def cloned_actor(self) -> State:
        """The state of an actor of the run's kind, after regression on the target actions."""
        config, data = self._config, self._dataset.summary
        plan = BatchPlan(self._episodes, BATCH_SIZE, data.spec.action_repeat, 1, np.ones(len(data.signal_scale)))
        rng = generator(config.seed, Purpose.CLONING)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(rng.integers(2**63))
            actor = lookup(config.alg).algorithm.make_actor(config, self._spec).eval()
            if config.standardize_obs:
                actor.normaliser.set_extra_state(data.observation_moments)
            optimiser = Adam(actor.parameters(), OptimiserConfig(), Group())
            for update, sample in enumerate(self._dataset.batches(plan, UPDATES, rng, Group())):
                loss = self._loss(actor, sample.observation, self._targets(sample))
                optimiser.minimise(loss, count=BATCH_SIZE, lr=LEARNING_RATE * (1 - update / UPDATES))
        return actor.state_dict()

    def _loss(self, actor: Actor, observation: Tensor, target: Tensor) -> Tensor:
        if not (choices := self._spec.single_agent_actions.choices):
            return (actor.choose_action(observation, None) - target).square().mean()
        policy = actor(actor.normaliser(observation))
        return -(Categorical(policy, choices) if isinstance(policy, Tensor) else policy).log_prob(target).mean()
