"""Applying the wrappers that --wrappers names."""

import ast
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from rl_mpi.core.names import imported
from rl_mpi.envs.adapters.base import close_after_error
from rl_mpi.envs.adapters.info import entry_at
from rl_mpi.envs.failures import summary
from rl_mpi.envs.values import as_numbers
from rl_mpi.errors import UsageError

Wrap = Callable[[Any], Any]


def wrapping(names: Sequence[str], summed_keys: Sequence[str]) -> Wrap:
    """Returns a function that puts the named wrappers around an environment, innermost first.

    If they take several steps at once, the entries `summed_keys` of `info` are summed over those steps.
    """
    wrappers = [(name, *_parse(name)) for name in names]

    def wrap(env: Any) -> Any:
        inner_entries = _record_entries(env, summed_keys) if wrappers and isinstance(env, gymnasium.Env) else None
        for name, wrapper, arguments, keywords in wrappers:
            try:
                wrapped = wrapper(env, *arguments, **keywords)
            except (TypeError, ValueError, AssertionError) as error:
                close_after_error(env)
                raise UsageError(
                    f"--wrappers {name} cannot wrap a {type(env).__name__}: {summary(error)}. Arguments are written as "
                    "in 'module:NAME(size=4)', and a vector environment needs a vector wrapper."
                ) from error
            if not hasattr(wrapped, "step"):
                raise UsageError(f"--wrappers {name} gave a {type(wrapped).__name__}; it must return an environment.")
            env = wrapped
        if inner_entries is None or not isinstance(env, gymnasium.Env):
            return env
        return _SumOverInnerSteps(env, inner_entries)

    return wrap


def _record_entries(env: Any, keys: Sequence[str]) -> list[dict[str, np.ndarray]]:
    """Returns a list to which each of the environment's steps adds the numbers that its info has under `keys`.

    The method is replaced in place, because a further wrapper would hide the environment's attributes from the user's.
    """
    recorded, take_step = [], env.step

    def step(action: Any) -> Any:
        result = take_step(action)
        entries = {key: as_numbers(entry_at(result[-1], key)) for key in keys}
        recorded.append({key: entry.astype(float) for key, entry in entries.items() if entry is not None})
        return result

    env.step = step
    return recorded


class _SumOverInnerSteps(gymnasium.Wrapper):
    """A frame skip sums its steps' rewards, but keeps only the last step's info, which would hide the other costs."""

    def __init__(self, env: gymnasium.Env, inner_entries: list[dict[str, np.ndarray]]) -> None:
        super().__init__(env)
        self._inner_entries = inner_entries

    def step(self, action: Any) -> Any:
        steps = self._inner_entries
        steps.clear()
        result: Any = self.env.step(action)
        if len(steps) < 2 or not isinstance(result[-1], Mapping):
            return result
        info = dict(result[-1])
        for key in {key for step in steps for key in step}:
            given = entry_at(info, key)
            # An entry that the wrappers have computed themselves is left as it is.
            if given is None or np.array_equal(as_numbers(given), steps[-1].get(key)):  # type: ignore[arg-type]
                info[key] = sum(step.get(key, 0.0) for step in steps)
        return *result[:-1], info


def _parse(name: str) -> tuple[Callable[..., Any], list[Any], dict[str, Any]]:
    """Splits module:NAME(arguments) into the wrapper and its arguments, which are only read and never run."""
    path, bracket, rest = name.partition("(")
    try:
        call = ast.parse(f"f({rest if bracket else ')'}", mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise ValueError
        arguments = [ast.literal_eval(argument) for argument in call.args]
        keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise UsageError(
            f"--wrappers {name}: the arguments must be plain values, as in 'module:NAME(4, mode=\"edge\")'. Put each "
            "wrapper in quotes of its own."
        ) from None
    return imported(path.strip(), "--wrappers"), arguments, keywords
