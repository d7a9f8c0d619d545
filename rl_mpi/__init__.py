"""Safe reinforcement learning, parallel over MPI. The names below are the public API."""

from rl_mpi.core.garbage import collector_paused as _collector_paused

with _collector_paused():
    from rl_mpi.errors import NotSafe, SimulatorError, Stopped, UsageError
    from rl_mpi.policies.policy import Policy
    from rl_mpi.runs.api import Run, evaluate_controller, fit, trust
    from rl_mpi.runs.storage.policies import load_policy
    from rl_mpi.tasks.builtin import register_navigation_task
    from rl_mpi.tasks.builtin import register_tasks as _register_tasks

__all__ = [
    "NotSafe",
    "Policy",
    "Run",
    "SimulatorError",
    "Stopped",
    "UsageError",
    "evaluate_controller",
    "fit",
    "load_policy",
    "register_navigation_task",
    "trust",
]

_register_tasks()
