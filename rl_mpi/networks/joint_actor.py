"""The actor of an on-policy team: a stochastic policy for each agent, which sees only that agent's observation."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from rl_mpi.envs.task import TaskSpec
from rl_mpi.envs.team import AgentStatus
from rl_mpi.networks.actors import StochasticActor, make_log_std
from rl_mpi.networks.network import Network
from rl_mpi.networks.per_agent import Inputs, PerAgentNetwork, own_columns
from rl_mpi.networks.team import TeamNormaliser
from rl_mpi.ops.distributions import Categorical, Gaussian, gumbel
from rl_mpi.ops.joint_policy import JointPolicy


class JointActor(StochasticActor):
    """A Gaussian or a categorical policy for each agent. Calling it gives their product.

    Args:
        spec: The team's task.
        make_body: Makes an agent's network, given its numbers of inputs and outputs.
        shared: Whether agents with the same spaces share one network, which then also reads a one-hot of the agent.
        std: A Gaussian's first standard deviation.
        learned: Whether that is a parameter.
    """

    body: PerAgentNetwork

    def __init__(
        self, spec: TaskSpec, make_body: Callable[[int, int], Network], *, shared: bool, std: float, learned: bool
    ) -> None:
        layout, codecs = spec.team, spec.agent_actions
        agents = range(len(codecs))
        identities = np.eye(len(agents)).tolist() if shared else [[]] * len(agents)
        inputs = [Inputs(own_columns(spec, agent), identity=identities[agent]) for agent in agents]
        kinds = [(inputs[agent].size, codecs[agent].space) if shared else agent for agent in agents]
        first_of_kind = [kinds.index(kind) for kind in kinds]
        owners = sorted(set(first_of_kind))
        networks = [make_body(inputs[agent].size, codecs[agent].size) for agent in owners]
        network_indices = [owners.index(first) for first in first_of_kind]
        super().__init__(spec, PerAgentNetwork(networks, network_indices, inputs, stored_at=spec.observation_size))

        self.normaliser = TeamNormaliser(spec)
        self._status, self._columns = layout.status, spec.team_actions.columns
        self._choices = [codec.choices for codec in codecs]
        self._log_std_names = {}
        for index, agent in enumerate(owners):
            if not codecs[agent].discrete:
                self._log_std_names[index] = f"log_std{index}"
                setattr(self, f"log_std{index}", make_log_std(codecs[agent].size, std, learned=learned))
        self._discrete_choices = [
            slice(own.start + start, own.start + start + options)
            for own, choices in zip(self._columns, self._choices, strict=True)
            for start, options in zip(np.cumsum([0, *choices]).tolist(), choices, strict=False)
        ]

    def forward(self, normalised: Tensor) -> JointPolicy:
        rows = normalised.flatten(end_dim=-2)
        policy = self.policy_of(self.body(rows), rows)
        return policy if normalised.dim() == 2 else policy.reshape_rows(*normalised.shape[:-1])

    def policy_of(self, output: Tensor, rows: Tensor) -> JointPolicy:
        """The policy that the networks' `output` stands for, among the actions and agents that `rows` allow."""
        policy = self.distribution(self.masked(output, rows))
        policy.acting = rows[:, self._status] == AgentStatus.ACTING
        return policy

    def distribution(self, output: Tensor) -> JointPolicy:
        parts = [
            Categorical(output[:, own], choices)
            if choices
            else Gaussian(output[:, own], self.log_std_of(agent).clone())
            for agent, (own, choices) in enumerate(zip(self._columns, self._choices, strict=True))
        ]
        return JointPolicy(parts, self._columns, output.new_ones(output.shape[0], len(parts), dtype=torch.bool))

    def output_noise(self, noise: Tensor) -> Tensor:
        parts = [
            gumbel(noise[..., own]) if choices else noise[..., own] * self.log_std_of(agent).detach().cpu().exp()
            for agent, (own, choices) in enumerate(zip(self._columns, self._choices, strict=True))
        ]
        return torch.cat(parts, dim=-1)

    def to_action(self, noisy_output: np.ndarray) -> np.ndarray:
        for options in self._discrete_choices:
            scores = noisy_output[:, options]
            scores[:] = scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])
        return noisy_output

    @property
    def log_stds(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._log_std_names.values()]

    def agent_parameters(self, agent: int) -> list[nn.Parameter]:
        """The weights of one agent's policy."""
        noise = [] if self._choices[agent] else [self.log_std_of(agent)]
        weights = [*noise, *self.body.networks[self.body.network_indices[agent]].parameters()]
        return [weight for weight in weights if isinstance(weight, nn.Parameter)]

    def log_std_of(self, agent: int) -> Tensor:
        return getattr(self, self._log_std_names[self.body.network_indices[agent]])
