"""Options from a YAML file, or from a run's config.json."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from rl_mpi.errors import UsageError
from rl_mpi.options import UNSET

LARGEST_FILE = 100_000
"""Bytes."""


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML would let the later of two equal keys win in silence."""
        seen = set()
        for key, _ in node.value:
            if (name := _option_name(key.value)) in seen:
                raise yaml.YAMLError(f"{name} is given twice, again on line {key.start_mark.line + 1}")
            seen.add(name)
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 3e-4 as text, which would reach an environment through env_kwargs.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def _option_name(key: object) -> str:
    return str(key).lstrip("-").replace("-", "_")


def read_config_file(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise UsageError(f"it is larger than {LARGEST_FILE} bytes")
        content = path.read_bytes()
        options = json.loads(content) if path.suffix == ".json" else yaml.load(content, _Loader)
    except (OSError, RecursionError, ValueError, yaml.YAMLError) as error:
        raise UsageError(f"Cannot read {path}: {' '.join(str(error).split())}") from error
    if isinstance(options, dict) and "provenance" in options:
        options = options.get("options")
    if not isinstance(options, dict):
        raise UsageError(f"{path} must hold lines of the form `option: value`.")
    return as_options(options)


def as_options(typed: dict[Any, Any]) -> dict[str, Any]:
    return {_option_name(key): None if value in UNSET else value for key, value in typed.items()}
