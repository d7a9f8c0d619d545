"""Which of the code that runs name this user has agreed to run.

A run's config.json names classes and functions, and the arguments that they are called with. As with Jupyter's
notebooks, the record of trust lies in the user's home and never in the run, so a run cannot vouch for itself.
"""

import hashlib
import json
import logging
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from rl_mpi.datasets.options import COLUMN_OPTIONS
from rl_mpi.errors import UsageError
from rl_mpi.optim.config import BUILT_IN_OPTIMISERS
from rl_mpi.tasks.builtin import SHIPPED_IDS

log = logging.getLogger(__name__)

NamedCode = set[tuple[str, str]]
"""The options that name code, each with its value as text."""

POLICY_CODE = ("alg", "network")
TASK_CODE = ("env", "wrappers", "cost_fn", "controller")
_ALWAYS_CODE = (
    *("wrappers", "cost_fn", "controller", "network", "critic_network"),
    *("critic_loss", "multiplier", "replay", "callback"),
)
_NEVER_CODE = ("name", "init_from", "preset", "dataset", *COLUMN_OPTIONS)
_trusted_in_this_process: set[str] = set()
"""What could not be recorded, because the user's home is read-only."""


def named_code(*sets_of_options: Mapping[str, Any]) -> NamedCode:
    return {pair for options in sets_of_options for pair in _named_in(options)}


def _named_in(options: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """A user's algorithm may have options of its own that name code, so any text of the form module:NAME counts."""
    for name, value in options.items():
        is_import = isinstance(value, str) and ":" in value and name not in _NEVER_CODE
        is_own_optimiser = name == "optimizer" and value not in BUILT_IN_OPTIMISERS
        if value and (is_import or is_own_optimiser or name in _ALWAYS_CODE) and not str(value).startswith("<"):
            yield name, json.dumps(value)
    env, arguments = str(options.get("env")), options.get("env_kwargs")
    # A task may import or open what a text among its arguments names.
    texts = {name: own for name, own in arguments.items() if _holds_text(own)} if isinstance(arguments, dict) else {}
    if texts and env not in SHIPPED_IDS and not env.startswith("<"):
        yield "env", f"{json.dumps(env)} with {json.dumps(texts, sort_keys=True)}"


def untrusted(named: NamedCode) -> NamedCode:
    return {(name, text) for name, text in named if not _is_recorded(_record(name, text))}


def trust(named: NamedCode) -> None:
    for name, text in untrusted(named):
        path = _record(name, text)
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch()
        except OSError as error:
            _trusted_in_this_process.add(path.name)
            log.warning("Cannot record your trust in %s (%s); set XDG_DATA_HOME.", path.parent, error.strerror)


def refuse_untrusted(directory: Path, named: NamedCode, options: Collection[str] = ()) -> None:
    """Raises a UsageError if one of `options`, or by default any option, is among the untrusted code `named`."""
    if any(name in options or not options for name, _ in named):
        listed = ", ".join(f"{name} {text}" for name, text in sorted(named))
        raise UsageError(
            f"{directory} names code that you have not trained with on this account: {listed}. Using the run would "
            f"run that code. If you trust it, say so once with `rl-mpi trust {directory}`, or rl_mpi.trust(directory)."
        )


def _record(name: str, text: str) -> Path:
    """The file is empty, and is named by a hash, because a task's arguments may hold a secret."""
    home = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    return home / "rl_mpi" / "trusted" / hashlib.sha256(f"{name}={text}".encode()).hexdigest()


def _is_recorded(record: Path) -> bool:
    return record.name in _trusted_in_this_process or os.access(record, os.F_OK)


def _holds_text(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_text, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str)
