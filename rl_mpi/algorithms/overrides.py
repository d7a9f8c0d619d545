"""Finding out what a user's code has changed about a built-in algorithm, or about one of its parts."""

from typing import Any

from torch import nn

_BUILT_IN_METHODS: dict[type, dict[str, Any]] = {}


def remember_methods(algorithm_class: type) -> None:
    """Keeps the methods of a class of rl_mpi as they are when it is defined, so that a later patch is noticed too."""
    if is_built_in(algorithm_class):
        members = _members(algorithm_class).items()
        methods = {name: member for name, member in members if hasattr(member, "__get__")}
        _BUILT_IN_METHODS[algorithm_class] = {name: member for name, member in methods.items() if name[:2] != "__"}


def built_in_parent(algorithm: object) -> Any:
    """Returns the algorithm's class if that is one of rl_mpi's, and otherwise the nearest of its bases that is."""
    return next(base for base in type(algorithm).__mro__ if is_built_in(base))


def overridden_methods(algorithm: object) -> list[str]:
    """Returns the methods and properties that a subclass, a patch of a class or an attribute has replaced."""
    present = _members(type(algorithm)) | vars(algorithm)
    original = _BUILT_IN_METHODS.get(built_in_parent(algorithm), {})
    return [name for name, method in original.items() if present[name] is not method]


def is_unchanged(part: object) -> bool:
    """Whether a part, such as a network or an optimiser, has one of rl_mpi's classes, no patch and no hook."""
    if not is_built_in(type(part)):
        return False
    if any(callable(value) and hasattr(type(part), name) for name, value in vars(part).items()):
        return False
    if not isinstance(part, nn.Module):
        return True
    hooks: list[Any] = [part._forward_hooks, part._forward_pre_hooks, part._backward_hooks, part._backward_pre_hooks]
    for weight in part.parameters(recurse=False):
        hooks += [weight._backward_hooks, weight._post_accumulate_grad_hooks]
    return not any(hooks) and all(map(is_unchanged, part.children()))


def is_built_in(some_class: type) -> bool:
    return some_class.__module__.startswith("rl_mpi.")


def _members(some_class: type) -> dict[str, Any]:
    return {name: member for base in reversed(some_class.__mro__) for name, member in vars(base).items()}
