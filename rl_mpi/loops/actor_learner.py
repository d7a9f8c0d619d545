"""The actor-learner epoch. Actor ranks send unrolls of experience, while learner ranks update on them.

An actor does not wait for an update to finish, so the policy μ that acted is a few updates older than the learners'
policy π. V-trace corrects for that. At the end of the epoch all ranks meet, and only then do the multiplier and the
statistics of observations and returns change, so that actors and learners always agree on them.
"""

import logging
from collections import deque
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from rl_mpi.algorithms.actor_learner.base import ActorLearnerAlgorithm
from rl_mpi.core.clocks import Stopwatch
from rl_mpi.core.state import State
from rl_mpi.envs.task import Task
from rl_mpi.experience.behaviour import BehaviourPolicy
from rl_mpi.experience.memory import state_size
from rl_mpi.experience.pipeline import ActorEndpoint, Channels, LearnerEndpoint, Roles
from rl_mpi.experience.unrolls import UnrollLayout
from rl_mpi.loops.online import OnlineLoop
from rl_mpi.mpi_tools import sleep_until
from rl_mpi.mpi_tools.flat import broadcast_tensor

log = logging.getLogger(__name__)


class ActorLearnerLoop(OnlineLoop):
    algorithm: ActorLearnerAlgorithm
    _has_warned = False

    def __init__(self, algorithm: ActorLearnerAlgorithm, task: Task) -> None:
        super().__init__(algorithm, task)
        config, ranks = algorithm.config, self.group.size
        self.roles = Roles(config.num_learners, [len(config.env_indices(rank, ranks)) for rank in range(ranks)])
        self.channels = Channels(self.group)
        memory = state_size(algorithm.actor, algorithm.critic)
        self.layout = UnrollLayout(algorithm.spec, config.unroll_length, len(algorithm.gamma), memory)
        self.kept_batches: deque[Tensor] = deque(maxlen=config.batches_kept)
        """The latest batches of packed unrolls, for an algorithm that uses them again."""

    def run_epoch(self) -> None:
        algorithm, group = self.algorithm, self.group
        behaviour = BehaviourPolicy(algorithm.actor, algorithm.critic, self.collector, self.layout, self.channels)
        actor_endpoint = ActorEndpoint(self.channels, behaviour.weights, behaviour.unroll)
        epoch, waiting = Stopwatch(), Stopwatch()
        with epoch:
            if algorithm.is_learner:
                self._learn_batches(actor_endpoint, waiting)
            # The actors' signal to stop is a barrier, which the learners reach last.
            actor_endpoint.serve_until(group.begin_barrier())
            sleep_until(self.channels.idle)

        broadcast_tensor(algorithm.acting_weights, group)
        self.measure_cost()
        algorithm.update_statistics(behaviour.experience())

        idle_share = 1 - actor_endpoint.working.seconds / epoch.seconds
        algorithm.log("Time/ActorsWaiting", idle_share, count=group.rank in self.roles.actors)
        algorithm.log("Time/LearnersWaiting", waiting.seconds / epoch.seconds, count=algorithm.is_learner)

    def _learn_batches(self, actor_endpoint: ActorEndpoint, waiting: Stopwatch) -> None:
        """A learner's side of the epoch. The weights' version is the number of batches that have been learned in it."""
        algorithm, config, rank = self.algorithm, self.algorithm.config, self.group.rank
        unrolls_per_env = config.transitions_per_env // config.unroll_length
        endpoint = LearnerEndpoint(
            self.channels,
            self.layout,
            self.roles.actors_of(rank),
            quota=self.roles.quota(rank, unrolls_per_env),
            queue_size=config.queue_size,
            meanwhile=actor_endpoint.serve,
        )
        batches = endpoint.batches(config.batches_per_epoch)
        highest_lag, dropped = 0.0, 0
        for version in range(config.batches_per_epoch):
            if version and version % config.broadcast_interval == 0:
                endpoint.publish(version, algorithm.actor_weights)
            with waiting:
                unrolls = next(batches)
                sleep_until(algorithm.learners.begin_barrier())
            lag = version - self.layout.versions(unrolls)
            is_usable = lag <= config.max_policy_lag
            algorithm.log("PolicyLag/Mean", lag[is_usable].mean().item(), count=int(is_usable.sum()))
            highest_lag = max([highest_lag, *lag[is_usable].tolist()])
            dropped += int((~is_usable).sum())
            self.learn_from(unrolls[:, is_usable])

        dropped_batches = float(algorithm.learners.sum(dropped)) * config.unroll_length / config.batch_size
        if dropped_batches > config.batches_per_epoch / 2 and not self._has_warned:
            log.warning("Most unrolls are dropped as too old; raise --max-policy-lag or --batch-size.")
            self._has_warned = True
        algorithm.log("PolicyLag/Max", float(algorithm.learners.max(highest_lag)))
        algorithm.log("DroppedBatches", dropped_batches)

    def learn_from(self, fresh: Tensor) -> None:
        """Collective over the learners. Makes the updates that one new batch of packed unrolls brings."""
        for unrolls in self.algorithm.batches_after(fresh, self.kept_batches):
            if self.algorithm.learners.sum(unrolls.shape[1]):
                self.algorithm.learn(self.layout.unpack(unrolls.to(self.algorithm.device)))
                self.channels.poll()

    def state_dict(self) -> State:
        kept_by_rank = self.group.gather(dict(enumerate(self.kept_batches)))
        return super().state_dict() | {"recent": dict(enumerate(kept_by_rank[: self.algorithm.config.num_learners]))}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        shares = []
        if self.group.is_root:
            # Learners update in step, so with another number of them, all start without kept batches.
            kept = state["recent"] if len(state["recent"]) == self.algorithm.config.num_learners else {}
            shares = [kept.get(rank, {}) for rank in range(self.group.size)]
        self.kept_batches.clear()
        self.kept_batches.extend(self.group.scatter(shares).values())
