"""Safe reinforcement learning, parallel over MPI. The names below are the public API."""

from rl_mpi.envs.builtin import register_tasks as _register_tasks
from rl_mpi.errors import Stopped, UsageError
from rl_mpi.runs.api import Run, fit
from rl_mpi.runs.policy import Policy, load_policy

__all__ = ["Policy", "Run", "Stopped", "UsageError", "fit", "load_policy"]

_register_tasks()
