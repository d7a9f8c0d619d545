"""The options of one job, as against those of the run: they may differ each time that a run is resumed."""

import os
import socket
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal

import torch

from rl_mpi.algorithms.base import PolicyGradientAlgorithm
from rl_mpi.errors import UsageError
from rl_mpi.mpi_tools import Group
from rl_mpi.names import imported
from rl_mpi.networks.network import Network
from rl_mpi.networks.targets import Target
from rl_mpi.options import Options, Seconds, flag
from rl_mpi.runs.display import Progress


class WatchedOptions(Options):
    env_timeout: Seconds | None = 600.0
    """End the job if one call into an environment takes this many seconds. 0 is off."""


class JobOptions(WatchedOptions):
    progress: Progress = "auto"
    """How progress is shown; auto is a bar on a terminal, and lines anywhere else."""
    max_time: Seconds | None = None
    """Save and stop, with status 75, when another epoch would take the job past this time: 90s, 15m, 1.5h or
    1:30:00. 0 is off."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where the networks compute while they learn. With cuda, the learners of a host take its GPUs in turn."""
    callback: str | Callable[..., Any] | None = None
    """module:NAME of a function that rank 0 calls with each epoch's row of progress.csv, as a dict. If it returns
    true, the run ends there."""

    def as_flags(self) -> list[str]:
        """Those of them that are not at their defaults, and can be typed."""
        values = self.model_dump(exclude_defaults=True, include=set(JobOptions.model_fields))
        return [f"{flag(name)}={value}" for name, value in values.items() if not callable(value)]

    def make_callback(self) -> Callable[..., Any] | None:
        return imported(self.callback, "--callback") if isinstance(self.callback, str) else self.callback


def use_gpus(algorithm: PolicyGradientAlgorithm) -> None:
    """Collective."""
    group, host, count = algorithm.group, socket.gethostname(), torch.cuda.device_count()
    ranks = group.all_gather((host, count) if algorithm.is_learner else None)
    if lacking := sorted({rank[0] for rank in ranks if rank and not rank[1]}):
        raise UsageError(
            f"--device cuda needs a GPU, and torch {torch.__version__} finds none on {', '.join(lacking)}. Install "
            "a CUDA build of torch there, or leave the option out."
        )
    if algorithm.is_learner:
        torch.backends.cudnn.deterministic = True
        place_networks(algorithm, torch.device("cuda", ranks[: group.rank].count((host, count)) % count))


def place_networks(algorithm: PolicyGradientAlgorithm, place: object) -> None:
    for part in algorithm.replicated().values():
        module = part.network if isinstance(part, Target) else part
        for network in module.modules() if isinstance(module, torch.nn.Module) else ():
            if isinstance(network, Network):
                network.place = place


def list_processes(group: Group) -> list[str]:
    """Collective. A line for each host, since a launcher may report a killed rank by its process alone."""
    hosts = defaultdict(list)
    for rank, (host, process) in enumerate(group.gather((socket.gethostname(), os.getpid()))):
        hosts[host].append(f"rank {rank} is process {process}")
    return [f"On {host}, {', '.join(ranks)}" for host, ranks in hosts.items()]
