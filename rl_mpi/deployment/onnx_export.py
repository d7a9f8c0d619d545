"""Exporting a saved policy as one ONNX file, which maps raw observations to the environment's actions."""

import logging
import os
import warnings
from pathlib import Path

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rl_mpi.core.names import optional_module
from rl_mpi.envs.budget import ROUNDING
from rl_mpi.envs.spaces import ActionCodec
from rl_mpi.envs.team import AgentStatus
from rl_mpi.errors import UsageError
from rl_mpi.networks.mlp import in_plain_torch
from rl_mpi.storage.files import is_in_a_run, make_directory, write_bytes
from rl_mpi.storage.saved_policy import SavedPolicy


class _ExportedPolicy(nn.Module):
    """The module that is exported: the deterministic policy, with the encoding of its inputs and its actions."""

    def __init__(self, saved: SavedPolicy) -> None:
        super().__init__()
        self.actor = in_plain_torch(saved.actor)
        self._spec = saved.spec

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        """Maps the file's inputs, each of shape [row, feature], to one batch of actions for each agent."""
        return self._team_actions(inputs) if self._spec.multi_agent else [self._single_action(inputs)]

    def _team_actions(self, observations: list[Tensor]) -> list[Tensor]:
        """Treats every agent as acting, and uses the first sub-policy of each, which a draw of 0 picks."""
        num_rows, num_agents = observations[0].shape[0], self._spec.num_rewards
        sub_policy_draws = observations[0].new_zeros(num_rows, num_agents)
        status = sub_policy_draws + float(AgentStatus.ACTING)
        action = self.actor.choose_action(torch.cat([*observations, status, sub_policy_draws], dim=1), None)
        codec = self._spec.team_actions
        return [_decoded(part, action[:, columns]) for part, columns in zip(codec.parts, codec.columns, strict=True)]

    def _single_action(self, inputs: list[Tensor]) -> Tensor:
        """`inputs` holds the observation and, if the policy sees its budget, the episode's costs so far."""
        budget = self._spec.budget
        if budget and budget.observed:  # The same as `Budget.extend`, in torch.
            observation, spent = inputs
            limit = torch.tensor(budget.limit, dtype=torch.float32)
            remaining = torch.where(spent > limit * ROUNDING, -1, 1 - spent / torch.where(limit > 0, limit, 1))
            inputs = [observation, remaining]
        action = self.actor.choose_action(torch.cat(inputs, dim=1), None)
        return _decoded(self._spec.single_agent_actions, action)


def _decoded(codec: ActionCodec, rows: Tensor) -> Tensor:
    """Turns flat actions into those of the action space. It is `codec.decode` in torch, so it can be exported."""
    if codec.discrete:
        picks = torch.stack([part.argmax(1) for part in rows.split(list(codec.choices), dim=1)], dim=1)
        return picks.reshape(-1, *codec.space.shape) + torch.tensor(getattr(codec.space, "start", 0))
    centre, radius, low, high = torch.tensor(codec.scaling.T, dtype=torch.float32)
    return (centre + radius * rows).clamp(low, high).reshape(-1, *codec.space.shape)


def _refuse_to_overwrite(path: Path) -> None:
    """Refuses a path that exists or lies within a run, unless it ends in .onnx. This protects weights and logs."""
    if path.suffix.lower() != ".onnx" and (os.path.lexists(path) or is_in_a_run(path)):
        raise UsageError(
            f"--out {path} exists or lies within a run, and an export replaces only an ONNX file. "
            "Give a name that ends in .onnx."
        )


def export_onnx(saved: SavedPolicy, path: Path) -> None:
    """Writes the deterministic policy to `path` as an ONNX file, which accepts any number of rows.

    The file's input is `observation`, and its output is `action`. A run with --saute or with a limit on the tail has a
    second input, `spent`, for the episode's costs so far. A team has an `observation/<agent>` and an
    `action/<agent>` for each agent.
    """
    _refuse_to_overwrite(path)
    optional_module("onnxscript", "onnxscript", "Exporting")
    make_directory(path.parent)
    spec = saved.spec
    outputs = ["action"]
    widths = {"observation": spec.task_observation_size}
    if spec.budget and spec.budget.observed:
        widths["spent"] = spec.num_costs
    if isinstance(spec.observation_space, spaces.Dict) and spec.multi_agent:
        widths = {f"observation/{agent}": spaces.flatdim(part) for agent, part in spec.observation_space.items()}
        outputs = [f"action/{agent}" for agent in spec.team.agents]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # The exporter warns about its own internals.
        program = torch.onnx.export(
            _ExportedPolicy(saved).eval(),
            ([torch.zeros(2, width) for width in widths.values()],),
            input_names=list(widths),
            output_names=outputs,
            dynamic_shapes=([{0: "rows"}] * len(widths),),
            dynamo=True,
            verbose=False,
        )
    assert program
    write_bytes(path, program.model_proto.SerializeToString())
