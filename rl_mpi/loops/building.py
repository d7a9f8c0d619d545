"""Building an algorithm and its loop, on the CPU or on the GPU that falls to this rank."""

import socket
from collections.abc import Callable

import torch

from rl_mpi.algorithms.actor_learner.base import ActorLearnerAlgorithm
from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.algorithms.configured_task import configured_spec
from rl_mpi.algorithms.controller import ControllerAlone
from rl_mpi.algorithms.off_policy.base import OffPolicyAlgorithm
from rl_mpi.algorithms.offline.base import OfflineAlgorithm
from rl_mpi.algorithms.on_policy.base import OnPolicyAlgorithm
from rl_mpi.algorithms.registry import lookup
from rl_mpi.config.resolver import resolve
from rl_mpi.core.devices import CPU
from rl_mpi.datasets.dataset import Dataset
from rl_mpi.envs.task import Task, TaskSpec
from rl_mpi.errors import UsageError
from rl_mpi.loops.actor_learner import ActorLearnerLoop
from rl_mpi.loops.base import Loop
from rl_mpi.loops.offline import OfflineLoop
from rl_mpi.loops.on_policy import OnPolicyLoop
from rl_mpi.loops.replay import ReplayLoop
from rl_mpi.mpi_tools import Group, require_memory

_LOOPS: dict[type, Callable[..., Loop]] = {
    OnPolicyAlgorithm: OnPolicyLoop,
    ActorLearnerAlgorithm: ActorLearnerLoop,
    OffPolicyAlgorithm: ReplayLoop,
    OfflineAlgorithm: OfflineLoop,
}


def build_loop(
    config: AlgorithmConfig, task: Task, group: Group, device_type: str = "cpu", dataset: Dataset | None = None
) -> Loop:
    """Collective. Returns the loop that trains the algorithm of `config`. With "cuda", its learners use GPUs."""
    algorithm_class = lookup(config.alg).algorithm
    loop_class = next((loop for family, loop in _LOOPS.items() if issubclass(algorithm_class, family)), None)
    if algorithm_class is ControllerAlone:
        raise UsageError("A controller alone is not trained. Give another --alg with --controller, in a new run.")
    if loop_class is None:
        raise UsageError(f"--alg {config.alg} belongs to no family; let it extend one of the built-in algorithms.")
    config = resolve(config, task.spec, group.size)
    require_enough_memory(config, configured_spec(task.spec, config), group.size, group)
    gpu = _assign_gpu(config, group) if device_type == "cuda" else None
    if gpu is not None:
        torch.cuda.set_device(gpu)
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.allow_tf32 = False  # Otherwise convolutions keep only 10 bits of each number.
    algorithm = algorithm_class(config, task.spec, group, device=gpu or CPU)
    return loop_class(algorithm, task, dataset) if config.is_offline else loop_class(algorithm, task)


def require_enough_memory(config: AlgorithmConfig, spec: TaskSpec, ranks: int, group: Group) -> None:
    """Collective. Refuses a job of `ranks` ranks that does not fit on the hosts of `group`."""
    needs = config.memory_needs(spec, ranks)
    require_memory(sum(needs.values()) // group.size, group, what=max(needs, key=needs.__getitem__))


def _assign_gpu(config: AlgorithmConfig, group: Group) -> torch.device | None:
    """Collective. The learners on one host take its GPUs in turn. A rank that only acts gets None."""
    host, num_gpus = socket.gethostname(), torch.cuda.device_count()
    is_learner = group.rank < config.learning_ranks(group.size)
    # For each rank, its host and that host's number of GPUs, or None if the rank only acts.
    placements = group.all_gather((host, num_gpus) if is_learner else None)
    hosts_without_gpu = sorted({name for name, gpus in filter(None, placements) if not gpus})
    if hosts_without_gpu:
        raise UsageError(
            f"--device cuda needs a GPU, and torch {torch.__version__} finds none on {', '.join(hosts_without_gpu)}. "
            "Install a CUDA build of torch there, or leave the option out."
        )
    earlier_learners_on_host = placements[: group.rank].count((host, num_gpus))
    return torch.device("cuda", earlier_learners_on_host % num_gpus) if is_learner else None
