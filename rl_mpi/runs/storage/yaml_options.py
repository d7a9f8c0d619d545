"""Reading options from YAML, with numbers read as people mean them.

PyYAML follows YAML 1.1, in which 025 is 21, 12:30 is 750, 3e-4 is text and 2026-01-02 is a date. So PyYAML is used only
to parse the file into nodes, and this module turns the nodes into values.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from rl_mpi.config.options import DEEPEST_NESTING, TOO_DEEP, option_name, read_integer
from rl_mpi.datasets.options import COLUMN_OPTIONS

LARGEST_EXPANSION = 1_000_000
"""The most characters that a file may have if every alias in it is written out."""
PATH_OPTIONS = ("run_dir", "init_from", "dataset", "out")
TEXT_OPTIONS = (*PATH_OPTIONS, "name", "alg", "env", "preset", "cost_keys", "log_info", *COLUMN_OPTIONS)
SLURM_TEXT_OPTIONS = ("partition", "account", "qos", "constraint", "gres", "mpi")
"""The options whose value is the text as typed, even if it looks like a number or like yes or no."""

_TAG = "tag:yaml.org,2002:"
_INTEGER = r"[-+]?([0-9][0-9_]*|0x[0-9a-fA-F][0-9a-fA-F_]*|0b[01][01_]*)$"
_REAL = r"[-+]?([0-9][0-9_]*(\.[0-9_]*)?|\.[0-9][0-9_]*)([eE][-+]?[0-9]+)?$|[-+]?\.(inf|Inf|INF|nan|NaN|NAN)$"


class _Parser(yaml.SafeLoader):
    """PyYAML's parser without its rules for numbers and dates. The rules for numbers are added below."""

    yaml_implicit_resolvers = {  # noqa: RUF012 - PyYAML's own attribute.
        first: [(tag, pattern) for tag, pattern in resolvers if tag.removeprefix(_TAG) in ("null", "bool", "merge")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def scan_to_next_token(self) -> None:
        """Skips tabs too. YAML allows a tab wherever it does not indent a line, but PyYAML refuses every one."""
        super().scan_to_next_token()
        while self.peek() == "\t":
            while self.peek() in " \t":
                self.forward()
            if self.allow_simple_key and not self.flow_level and self.peek() not in "#\r\n\0":
                raise ValueError(f"line {self.line + 1} is indented with a tab; use spaces")
            super().scan_to_next_token()

    def scan_plain(self) -> yaml.ScalarToken:
        """Refuses no-break spaces, which text pasted from a web page may hold, and which YAML takes for letters."""
        line, token = self.line, super().scan_plain()
        if "\N{NO-BREAK SPACE}" in token.value:
            raise ValueError(f"line {line + 1} has a no-break space; type an ordinary one")
        return token


class _Writer(yaml.SafeDumper):
    """Also puts quotes around text such as 1e3, which only `_Parser` takes for a number."""


for _side in _Parser, _Writer:
    _side.add_implicit_resolver(_TAG + "int", re.compile(_INTEGER), list("-+0123456789"))
    _side.add_implicit_resolver(_TAG + "float", re.compile(_REAL), list("-+.0123456789"))


def as_yaml(options: dict[str, Any]) -> str:
    """Returns text from which `parse_yaml` reads the same options."""
    return yaml.dump(options, Dumper=_Writer, sort_keys=False, allow_unicode=True)


def parse_yaml(content: bytes) -> Any:
    """Returns the file's content as plain dicts, lists, numbers and text.

    A `ValueError` says what is wrong with the file, and on which line.
    """
    try:
        root = yaml.compose(content, _Parser)
        if root is None:
            return None
        if _expanded_size(root, {}) > LARGEST_EXPANSION:
            raise ValueError(f"its aliases expand to more than {LARGEST_EXPANSION:,} characters; use fewer of them")
        return _value(root, depth=0, holds_options=True)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except yaml.YAMLError as error:
        raise ValueError(re.sub(r'in "<byte string>",', "at", str(error))) from error


def _expanded_size(node: yaml.Node, sizes: dict[yaml.Node, int | None]) -> int:
    """Returns about how many characters `node` would have if its aliases were written out.

    An alias is the same node as its anchor, so `sizes` remembers each node's size. None in `sizes` marks a node that is
    still being measured, and meeting such a node again means that it contains itself.
    """
    if isinstance(node, yaml.ScalarNode):
        return 1 + len(node.value)
    if node not in sizes:
        sizes[node] = None
        children = node.value if isinstance(node, yaml.SequenceNode) else [part for pair in node.value for part in pair]
        sizes[node] = 1 + sum(_expanded_size(child, sizes) for child in children)
    size = sizes[node]
    if size is None:
        raise ValueError(f"the anchor on {_line(node)} contains an alias of itself; remove that alias")
    return size


def _value(node: yaml.Node, depth: int, *, holds_options: bool = False, is_text: bool = False) -> Any:
    """Returns the Python value of a node.

    `holds_options` says that the node's keys are names of options, unlike the keys within `env_kwargs`. `is_text` says
    that the node is the value of an option that holds text.
    """
    if depth > DEEPEST_NESTING:
        raise ValueError(TOO_DEEP)
    if isinstance(node, yaml.ScalarNode):
        return _scalar(node, is_text)
    if node.tag not in (_TAG + "seq", _TAG + "map"):
        raise _unknown_tag(node)
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, depth + 1, holds_options=holds_options, is_text=is_text) for item in node.value]
    entries = _entries(node, holds_options)
    if holds_options:
        return {name: _option_value(name, value, depth + 1) for name, value in entries.items()}
    return {key: _value(value, depth + 1) for key, value in entries.items()}


def _option_value(name: str, node: yaml.Node, depth: int) -> Any:
    """Returns the value of the option `name`. A `grid`, `cases`, a `search` and `slurm` hold options in their turn."""
    if name.endswith("_kwargs") and node.value == "":
        return {}  # In a sweep this adds no entries, whereas `none` would drop those of the outer block.
    holds_options = name in ("grid", "cases", "search", "slurm")
    return _value(node, depth, holds_options=holds_options, is_text=name in TEXT_OPTIONS + SLURM_TEXT_OPTIONS)


def _entries(mapping: yaml.Node, holds_options: bool) -> dict[str, yaml.Node]:
    """Returns a mapping's entries by key, including those that it merges in with `<<`.

    The mapping's own entries override merged ones, and an earlier merged entry overrides a later one.
    """
    own: dict[str, yaml.Node] = {}
    merged: dict[str, yaml.Node] = {}
    for key, value in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            raise ValueError(f"the key on {_line(key)} is a list or a mapping; write `name: value`")
        name = option_name(key.value) if holds_options else key.value
        if key.tag == _TAG + "merge":
            for source in _merge_sources(value):
                merged = _entries(source, holds_options) | merged
        elif name in own:
            raise ValueError(f"{name} is given twice, again on {_line(key)}; keep one")
        else:
            own[name] = value
    return merged | own


def _merge_sources(node: yaml.Node) -> Iterator[yaml.Node]:
    for source in node.value if isinstance(node, yaml.SequenceNode) else [node]:
        if not isinstance(source, yaml.MappingNode):
            raise ValueError(f"`<<` merges mappings, and the value on {_line(source)} is not one")
        yield source


def _scalar(node: yaml.ScalarNode, is_text: bool) -> Any:
    kind = node.tag.removeprefix(_TAG)
    text = node.value
    if kind in ("str", "merge") or (is_text and kind in ("int", "float", "bool")):
        return text
    if kind == "null":
        return None
    if kind == "bool" and text.lower() in _Parser.bool_values:
        return _Parser.bool_values[text.lower()]
    if kind == "int" and re.match(_INTEGER, text):
        return read_integer(text)
    if kind == "float" and re.match(_REAL, text):
        return float(text.lower().replace("_", "").replace(".inf", "inf").replace(".nan", "nan"))
    raise _unknown_tag(node)


def _unknown_tag(node: yaml.Node) -> ValueError:
    return ValueError(f"the value on {_line(node)} cannot be read as {node.tag.replace(_TAG, '!!')}; remove that tag")


def _line(node: yaml.Node) -> str:
    return f"line {node.start_mark.line + 1}"
