"""What a saved policy says about itself. `load_policy`, ONNX files and certificates all carry this one description."""

import hashlib
import re
from typing import Any

import torch
from gymnasium import spaces

from rl_mpi.constraints.config import cost_statistic
from rl_mpi.policies.saved import SavedPolicy

_SECRET_NAME = re.compile(
    r"(token|secret|pass(word|wd|phrase)|credentials?|authori[sz]ation|cookies?|signature|(api|access)key"
    r"|(?<![a-z])(auth|key|pwd|sig))(?![a-z])"
)
_SECRET_IN_TEXT = re.compile(r"(?<=://)[^/@\s]+(?=@)|(?P<name>\w+)\s*=\s*(?P<value>'[^']*'|\"[^\"]*\"|[^\s&,)]+)")
_HIDDEN = "<hidden>"


def describe_policy(saved: SavedPolicy, *, stochastic: bool | None = None) -> dict[str, Any]:
    """Returns the description as JSON values. docs/evaluation.md explains each entry."""
    config, spec = saved.config, saved.spec
    statistic = cost_statistic(config, config.cost_limit or ())
    return {
        "policy_sha256": policy_hash(saved),
        "epoch": saved.epoch,
        "actions": "stochastic" if saved.samples(stochastic) else "deterministic",
        "action_repeat": config.action_repeat,
        "agents": [str(agent) for agent in spec.team.agents] if spec.multi_agent else None,
        "features": _features(spec.observation_space, "observation"),
        "action_space": " ".join(str(spec.action_space).split()),
        "needs_mask": spec.masked,
        "needs_spent": bool(spec.budget and spec.budget.observed),
        "has_memory": saved.actor.state_size > 0,
        "controller": config.controller,
        "controller_code": saved.controller_code,
        "correction": saved.correction if config.controller else None,
        "alg": config.alg,
        "env": config.env,
        "env_kwargs": without_secrets(config.env_kwargs),
        "wrappers": without_secrets(list(config.wrappers)),
        "max_ep_len": spec.max_ep_len,
        "cost_keys": list(spec.cost_names) if config.cost_keys else [],
        "cost_fn": config.cost_fn,
        "cost_names": list(spec.cost_names),
        "cost_limit": list(saved.cost_limit) if saved.cost_limit else None,
        "constraint": statistic.kind,
        "risk": statistic.risk,
        "early_termination": config.early_termination,
    }


def policy_hash(saved: SavedPolicy) -> str:
    """The SHA-256 of the numbers that decide a policy's actions: its weights, statistics and action repeat."""
    digest = hashlib.sha256()

    def add(name: str, value: Any) -> None:
        if isinstance(value, dict):
            for key in sorted(value):
                add(f"{name}/{key}", value[key])
        else:
            digest.update(name.encode())
            digest.update(
                value.numpy(force=True).tobytes() if isinstance(value, torch.Tensor) else repr(value).encode()
            )

    add("actor", saved.actor.state_dict())
    if saved.spec.observation_offset:
        add("offset", tuple(saved.spec.observation_offset))
    if saved.config.action_repeat > 1:
        add("action_repeat", saved.config.action_repeat)
    if saved.config.controller:
        add("controller", (saved.config.controller, saved.spec.correction))
    return digest.hexdigest()


def without_secrets(value: Any) -> Any:
    """A description is made to be handed on, so it hides any argument that is named like a token or a password."""
    if isinstance(value, dict):
        return {name: _HIDDEN if _is_secret(name, own) else without_secrets(own) for name, own in value.items()}
    if isinstance(value, list):
        return [without_secrets(entry) for entry in value]
    return _SECRET_IN_TEXT.sub(_hidden_if_secret, value) if isinstance(value, str) else value


def _is_secret(name: str, value: Any) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name)).lower()
    return not isinstance(value, bool | float | None) and bool(_SECRET_NAME.search(words))


def _hidden_if_secret(found: re.Match[str]) -> str:
    if not found["name"]:  # The user and the password of an address.
        return _HIDDEN
    return f"{found['name']}={_HIDDEN}" if _is_secret(found["name"], found["value"]) else found[0]


def _features(space: spaces.Space, name: str) -> list[dict[str, Any]]:
    """The parts of a flat observation in their order, each with its name and its number of entries."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [{"name": name, "size": spaces.flatdim(space)}]
    parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
    return [feature for key, part in parts for feature in _features(part, f"{name}/{key}")]
