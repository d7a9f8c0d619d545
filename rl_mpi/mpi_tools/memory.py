"""Whether the ranks that share a host fit in its memory."""

import os
import socket

from rl_mpi.errors import UsageError
from rl_mpi.mpi_tools.group import Group


def require_memory(needed: int, group: Group, *, what: str) -> None:
    """Collective. Refuses on every rank if the bytes `needed` by the ranks of any host exceed its memory."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    claims = group.all_gather((socket.gethostname(), installed, needed))
    for host, memory in sorted({claim[:2] for claim in claims}):
        if (total := sum(claim[2] for claim in claims if claim[0] == host)) > memory:
            raise UsageError(
                f"{what} needs {total / 1e9:,.1f} GB on {host}, which has {memory / 1e9:,.1f} GB of memory; "
                "lower it, or spread the ranks over more hosts."
            )
