"""The compiled update of mappo and ippo. The loops over passes and minibatches are those of the torch update."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from rl_mpi.algorithms.compiled_policy import PolicyHead
from rl_mpi.algorithms.compiled_update import (
    CompiledOptimiser,
    CompiledUpdate,
    compiled_network,
    require_unchanged,
)
from rl_mpi.compiled.losses import clipped_surrogate, regression_loss
from rl_mpi.compiled.mlp import Trace
from rl_mpi.envs.team import AgentStatus
from rl_mpi.experience.rollout import REWARD
from rl_mpi.experience.team_batch import TeamBatch
from rl_mpi.networks.joint_actor import JointActor
from rl_mpi.networks.per_agent import PerAgentNetwork


class CompiledAgents:
    """The passes of a `PerAgentNetwork`, whose gradient is added to `flat_gradient`."""

    def __init__(self, network: Any, name: str, flat_gradient: np.ndarray) -> None:
        distinct = [compiled_network(part, name) for part in getattr(network, "networks", ())]
        require_unchanged(network, name, PerAgentNetwork)
        self._networks = [distinct[index] for index in network.network_indices]
        self._inputs = network.inputs
        self._own_gradients = [part.new_table() for part in self._networks]
        self._total_gradients = [part.table_within(flat_gradient) for part in self._networks]

    def forward(self, observation: np.ndarray) -> tuple[np.ndarray, list[Trace]]:
        """Returns the joined outputs, as [member, row, unit], and what `backward` needs."""
        pairs = zip(self._networks, self._inputs, strict=True)
        traces = [network.forward(inputs.of_array(observation)) for network, inputs in pairs]
        return np.concatenate([trace.output for trace in traces], axis=-1), traces

    def backward(self, traces: list[Trace], gradient: np.ndarray) -> None:
        """`gradient` is shaped like the joined outputs. The gradients of agents that share a network add up."""
        start = 0
        for agent, trace in enumerate(traces):
            stop, own = start + trace.output.shape[-1], self._own_gradients[agent]
            self._networks[agent].backward(trace, gradient[..., start:stop], into=own)
            for total, part in zip(self._total_gradients[agent].memory, own.memory, strict=True):
                total += part
            start = stop


class CompiledMAPPO(CompiledUpdate):
    """The regression of all agents' critics, and the steps of their policies on the clipped surrogate."""

    def __init__(self, algorithm: Any) -> None:
        super().__init__(algorithm)
        actor, critic = algorithm.actor, algorithm.critic
        self._actor_optimiser = CompiledOptimiser(algorithm.actor_optimiser, actor.parameters())
        self._critic_optimiser = CompiledOptimiser(algorithm.critic_optimiser, critic.parameters())
        self._actors = CompiledAgents(getattr(actor, "body", None), "actor", self._actor_optimiser.gradient)
        require_unchanged(actor, "actor", JointActor)
        self._critics = CompiledAgents(critic, "critic", self._critic_optimiser.gradient)
        self._heads = [
            PolicyHead(algorithm, codec, None if codec.discrete else actor.log_std_of(agent))
            for agent, codec in enumerate(algorithm.spec.agent_actions)
        ]
        self._columns, self._status = algorithm.spec.team_actions.columns, algorithm.spec.team.status
        self._steps: TeamBatch | None = None

    def policy_step(self, steps: TeamBatch, rows: Tensor, lr: float) -> float:
        """Collective. Takes one step on the regularised `policy_loss` for these `rows`, and returns that loss."""
        if steps is not self._steps:
            self._steps, self._old_log_probs = steps, steps.behaviour.agent_log_probs(steps.action)
        columns = steps.observation, steps.action, self._old_log_probs, steps.advantage, steps.acting
        indices = rows.numpy()
        observation, action, old_log_prob, advantage, acting = (part.numpy().take(indices, axis=0) for part in columns)

        output, traces = self._actors.forward(observation)
        output = self.algorithm.actor.masked_array(output[0], observation)
        loss, output_gradient, gradient = 0.0, np.zeros_like(output), self._actor_optimiser.gradient
        gradient[:] = 0
        for agent in np.flatnonzero(acting.any(axis=0)):
            head, own, acts = self._heads[agent], self._columns[agent], acting[:, agent]
            # The kernels average over the rows in which the agent acts. This share turns that into a mean over all.
            share = float(acts.mean())
            policy, own_action = head.rows(output[acts, own]), action[acts, own]
            ratio = np.exp(policy.log_prob(own_action) - old_log_prob[acts, agent])
            surrogate, slope = clipped_surrogate(ratio, share * advantage[acts, agent], float(self.config.clip_ratio))
            policy.add_log_prob(own_action, slope)
            loss += surrogate + head.add_regularisation(policy, share)
            output_gradient[acts, own] = policy.output_gradient
            if head.learns_std:
                gradient[head.learned_log_std] += policy.log_std_gradient
        self._actors.backward(traces, output_gradient)
        self._actor_optimiser.step(loss, count=len(indices), lr=lr)
        return loss

    def critic_step(self, observation: Tensor, targets: Tensor, rows: Tensor, lr: float) -> float:
        """Collective. Takes one step on `value_loss` for these `rows`, and returns that loss."""
        own_observation, own_targets = (part.numpy().take(rows.numpy(), axis=0) for part in (observation, targets))
        output, traces = self._critics.forward(own_observation)
        by_member = output.transpose(0, 2, 1)
        errors = by_member.reshape(own_targets.T.shape) - own_targets.T  # [signal, agent, row]
        errors[REWARD] *= own_observation[:, self._status].T == AgentStatus.ACTING
        by_critic = np.ascontiguousarray(errors).reshape(math.prod(errors.shape[:2]), len(rows), 1)
        loss, gradient = regression_loss(by_critic, np.ones(len(rows), np.float32), math.inf)
        self._critic_optimiser.gradient[:] = 0
        self._critics.backward(traces, gradient.reshape(by_member.shape).transpose(0, 2, 1))
        self._critic_optimiser.step(loss, count=len(rows), lr=lr)
        return loss
