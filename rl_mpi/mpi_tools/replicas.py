"""The check that every rank holds the same state, bit for bit."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from rl_mpi.mpi_tools.group import Group

_ADVICE = (
    "On several hosts, the likely cause is that they round differently, as processors with and without fused "
    "multiply-add do. Use hosts with the same model of processor and the same library versions, and go on from the "
    "last checkpoint with --resume. If the hosts are alike, look for code of your own that changes this state "
    "differently on each rank."
)


class ReplicaError(RuntimeError):
    """Some state that should be the same on all ranks, such as a network's weights, differs between them."""


def check_replicas(state: Mapping[str, Any], group: Group) -> None:
    """Raises a ReplicaError on every rank if any rank's `state` differs from the root's, and names the entries.

    All ranks must call it. `state` is a nested mapping of tensors and plain values, like a `state_dict`. A rank that
    keeps only some of the root's entries passes only those.
    """
    if group.size == 1:
        return
    digests = dict(_digests(state, ""))
    root_digests = group.broadcast(digests)
    differing = sorted(name for name in digests if digests[name] != root_digests.get(name))
    for rank, names in enumerate(group.all_gather(differing)):
        if names:
            raise ReplicaError(f"Rank {rank} differs from rank 0 in {', '.join(names)}. {_ADVICE}")


def _digests(value: Any, name: str) -> Iterator[tuple[str, bytes]]:
    """Yields the dotted name and a hash of each value in a nested mapping."""
    if isinstance(value, Mapping):
        for key, entry in value.items():
            yield from _digests(entry, f"{name}.{key}" if name else str(key))
    else:
        is_tensor = isinstance(value, torch.Tensor)
        content = value.numpy(force=True).tobytes() if is_tensor else repr(value).encode()
        yield name, hashlib.sha256(content).digest()
