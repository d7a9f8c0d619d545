"""Exporting a saved policy as one ONNX file, which maps raw observations to the environment's actions."""

import json
import logging
import os
import warnings
from pathlib import Path

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rl_mpi.core.files import is_in_a_run, make_directory, write_bytes
from rl_mpi.envs.budget import ROUNDING
from rl_mpi.envs.spaces import ActionCodec
from rl_mpi.envs.team import AgentStatus
from rl_mpi.errors import UsageError
from rl_mpi.networks.mlp import in_plain_torch
from rl_mpi.policies.description import describe_policy
from rl_mpi.policies.saved import SavedPolicy
from rl_mpi.user_code.names import optional_module


class _ExportedPolicy(nn.Module):
    """The module that is exported: the policy, with the encoding of its inputs and its actions."""

    def __init__(self, saved: SavedPolicy, *, samples: bool) -> None:
        super().__init__()
        self.actor = in_plain_torch(saved.actor)
        self._spec, self._samples, self._names = saved.spec, samples, list(_input_widths(saved))

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        """Maps the file's inputs, each of shape [row, feature], to its outputs."""
        named = dict(zip(self._names, inputs, strict=True))
        return self._team_actions(named) if self._spec.multi_agent else self._single_action(named)

    def _team_actions(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        """Treats every agent as acting."""
        codec = self._spec.team_actions
        features = self._without_offset(torch.cat([inputs[f"observation/{agent}"] for agent in codec.agents], dim=1))
        rows = features.shape[0]
        unread_state, zeros = (features.new_zeros(rows, size) for size in (self._spec.state_size, len(codec.agents)))
        parts = [features, unread_state, zeros + float(AgentStatus.ACTING), inputs.get("sub_policy_draws", zeros)]
        if self._spec.masked:
            for agent, own in zip(codec.agents, codec.parts, strict=True):
                parts.append(inputs.get(f"action_mask/{agent}", features.new_ones(rows, own.size)))
        action, states = self._act(torch.cat(parts, dim=1), inputs)
        return [
            *(_decoded(part, action[:, own]) for part, own in zip(codec.parts, codec.columns, strict=True)),
            *states,
        ]

    def _single_action(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        parts = [self._without_offset(inputs["observation"]), *([inputs["action_mask"]] if self._spec.masked else [])]
        if self._spec.has_controller:  # The same as `ActionCodec.encode`, in torch.
            centre, radius, low, high = torch.tensor(self._spec.single_agent_actions.scaling.T, dtype=torch.float32)
            parts.append((inputs["controller_action"].clamp(low, high) - centre) / torch.where(radius > 0, radius, 1))
        if (budget := self._spec.budget) and budget.observed:  # The same as `Budget.extend`, in torch.
            spent, limit = inputs["spent"], torch.tensor(budget.limit, dtype=torch.float32)
            parts.append(torch.where(spent > limit * ROUNDING, -1, 1 - spent / torch.where(limit > 0, limit, 1)))
        action, states = self._act(observation := torch.cat(parts, dim=1), inputs)
        return [_decoded(self._spec.single_agent_actions, self._spec.applied(action, observation)), *states]

    def _without_offset(self, features: Tensor) -> Tensor:
        offset = self._spec.observation_offset[: self._spec.task_observation_size]
        return (features - torch.tensor(offset, dtype=torch.float64)).float() if offset else features

    def _act(self, observation: Tensor, inputs: dict[str, Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Returns the flat action, and a list that holds the next state if the policy has memory."""
        noise = None
        if self._samples:
            noise = torch.randn_like(observation.new_zeros(observation.shape[0], self._spec.actions.size))
        action, state = self.actor.act(observation, inputs.get("state", observation[:, :0]), noise)
        return action, [state] if "state" in inputs else []


def _input_widths(saved: SavedPolicy) -> dict[str, int]:
    """Returns the names of the file's inputs, each with its number of columns."""
    spec = saved.spec
    if spec.multi_agent:
        widths = {f"observation/{agent}": spaces.flatdim(part) for agent, part in spec.team.spaces.items()}
        for i, (agent, codec) in enumerate(zip(spec.team.agents, spec.team_actions.parts, strict=True)):
            takes_mask = isinstance(codec.space, spaces.Discrete | spaces.MultiDiscrete) or i in spec.masked_agents
            widths[f"action_mask/{agent}"] = codec.size if spec.masked and takes_mask else 0
        widths["sub_policy_draws"] = len(spec.team.agents) if getattr(saved.config, "sub_policy_num", 0) else 0
    else:
        widths = {
            "observation": spec.task_observation_size,
            "action_mask": spec.actions.size if spec.masked else 0,
            "controller_action": spec.actions.size if spec.has_controller else 0,
            "spent": spec.num_costs if spec.budget and spec.budget.observed else 0,
        }
    widths["state"] = saved.actor.state_size
    return {name: width for name, width in widths.items() if width}


def _decoded(codec: ActionCodec, rows: Tensor) -> Tensor:
    """Turns flat actions into those of the action space. It is `codec.decode` in torch, so it can be exported."""
    if codec.discrete:
        picks = torch.stack([part.argmax(1) for part in rows.split(list(codec.choices), dim=1)], dim=1)
        return picks.reshape(-1, *codec.space.shape) + torch.tensor(getattr(codec.space, "start", 0))
    centre, radius, low, high = torch.tensor(codec.scaling.T)  # These have the precision of the bounds.
    return (centre + radius * rows.to(centre.dtype)).clamp(low, high).reshape(-1, *codec.space.shape)


def _refuse_to_overwrite(path: Path) -> None:
    """Refuses a path that exists or lies within a run, unless it ends in .onnx. This protects weights and logs."""
    if path.suffix.lower() != ".onnx" and (os.path.lexists(path) or is_in_a_run(path)):
        raise UsageError(
            f"--out {path} exists or lies within a run, and an export replaces only an ONNX file. "
            "Give a name that ends in .onnx."
        )


def export_onnx(saved: SavedPolicy, path: Path, *, stochastic: bool | None = None) -> None:
    """Writes the policy to `path` as an ONNX file, which accepts any number of rows.

    docs/evaluation.md lists the file's inputs and outputs. Its metadata holds the policy's description.
    """
    if saved.is_controller:
        raise UsageError(
            f"This policy is the controller {saved.config.controller} alone, so it has no network to export."
        )
    if saved.config.controller and saved.config.action_repeat > 1:
        raise UsageError(
            "This policy holds its correction while its controller acts at every step, which one file cannot do. Use "
            "load_policy, or train with --action-repeat 1."
        )
    _refuse_to_overwrite(path)
    optional_module("onnxscript", "onnxscript", "Exporting")
    make_directory(path.parent)
    spec = saved.spec
    widths = _input_widths(saved)
    precise = [name for name in widths if name.startswith("observation") and spec.observation_offset]
    examples = [torch.zeros(2, widths[name], dtype=torch.float64 if name in precise else None) for name in widths]
    outputs = [f"action/{agent}" for agent in spec.team.agents] if spec.multi_agent else ["action"]
    outputs += ["next_state"] if "state" in widths else []
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # The exporter warns about its own internals.
        program = torch.onnx.export(
            _ExportedPolicy(saved, samples=saved.samples(stochastic)).eval(),
            (examples,),
            input_names=list(widths),
            output_names=outputs,
            dynamic_shapes=([{0: "rows"}] * len(widths),),
            dynamo=True,
            verbose=False,
        )
    assert program
    for name, value in describe_policy(saved, stochastic=stochastic).items():
        program.model.metadata_props[name] = value if isinstance(value, str) else json.dumps(value)
    write_bytes(path, program.model_proto.SerializeToString())
