"""Users' own objects by name, and their text as the names of files."""

import hashlib
import re
from importlib import import_module
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from rl_mpi.errors import UsageError


def imported(name: str, option: str) -> Any:
    """The object that `module:NAME` stands for."""
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"{option} {name}: cannot import it as module:NAME ({error}).") from error


def imported_subclass(name: str, option: str, base: type) -> Any:
    if not (isinstance(found := imported(name, option), type) and issubclass(found, base)):
        raise UsageError(f"{option} {name} must be a subclass of {base.__name__}.")
    return found


def name_of(value: Any) -> Any:
    """`module:NAME` for a class or function. Anything else passes."""
    if not callable(value):
        return value
    if "<" in (name := f"{value.__module__}:{getattr(value, '__qualname__', '<unnamed>')}"):
        raise UsageError(f"{value!r} must be defined at the top level of a module, so that a resumed run finds it.")
    return name


def optional_module(module: str, package: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise UsageError(f"{purpose} needs {package}: run `pip install {package}`.") from error


def file_name(text: str) -> str:
    """`text` if it is short and harmless, and otherwise a likeness that no other text shares."""
    text = re.sub(r"^([\w.]+):(?=[\w-]+$)", r"\1.", text)  # module:NAME
    likeness = re.sub(r"[^\w.,=+-]+", "_", text, flags=re.ASCII).lstrip(".-")[:120]
    return text if text and likeness == text else f"{likeness}~{hashlib.sha256(text.encode()).hexdigest()[:6]}"
