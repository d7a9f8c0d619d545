"""Loading a policy from a run's checkpoints."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl_mpi.algorithms.registry import parse_config
from rl_mpi.core.state import State
from rl_mpi.envs.adapters.controlled import ControlledAdapter
from rl_mpi.envs.controller import Controller
from rl_mpi.errors import UsageError
from rl_mpi.mpi_tools import Group
from rl_mpi.policies.policy import Policy, as_limit
from rl_mpi.policies.saved import SavedPolicy
from rl_mpi.runs.storage.checkpoints import Checkpoints
from rl_mpi.runs.storage.directory import RunDirectory
from rl_mpi.runs.storage.trust import POLICY_CODE, TASK_CODE, NamedCode, refuse_untrusted
from rl_mpi.tasks.trained import load_trained_task
from rl_mpi.user_code.fingerprints import fingerprint_of_names
from rl_mpi.user_code.names import imported


def load_saved_policy(run: RunDirectory, checkpoint: str | int, group: Group) -> SavedPolicy:
    """Collective. Loads the policy of `checkpoint`, which is "last", "best", "certified" or a kept epoch."""

    def read() -> tuple[dict[str, Any], State, NamedCode]:
        untrusted = run.untrusted_code()
        refuse_untrusted(run.path, untrusted, POLICY_CODE)
        return run.read_options(), Checkpoints(run).load(checkpoint)["policy"], untrusted

    options, policy, untrusted = group.on_root(read)
    try:
        saved = SavedPolicy.of(policy, parse_config(options))
    except RuntimeError as error:
        raise UsageError(f"config.json in {run.path} does not describe the saved network: {error}") from error
    code = group.on_root(run.read_latest_code).get("controller") if saved.config.controller else None

    def require_trusted(*options: str) -> None:
        refuse_untrusted(run.path, untrusted, options)
        if "controller" in options:
            require_same_controller(run, saved.config.controller, code)

    return replace(saved, require_trusted=require_trusted, controller_code=code)


def require_same_controller(run: RunDirectory, name: str | None, code_then: str | None) -> None:
    """A controller is a part of its policy, so with other code nothing that the run says about that policy holds."""
    if name and code_then:
        imported(name, "--controller")
        code_now = fingerprint_of_names([name], as_imported=True) or ""
        if code_now.partition("-")[0] != code_then.partition("-")[0]:  # What follows is state that a process has set.
            raise UsageError(
                f"The code of the controller {name} has changed since {run.path} was made, so it is no longer the "
                "policy that was tested. Restore that code, and give a retuned controller a name and a run of its own."
            )


def load_policy(
    directory: str | os.PathLike[str],
    checkpoint: str | int = "last",
    *,
    seed: int | None = None,
    cost_limit: float | None = None,
    env: Any = None,
) -> Policy:
    """Loads a trained policy from a run directory. It needs neither MPI nor the task's simulator.

    Args:
        directory: The run directory.
        checkpoint: "last", "best", "certified", or the number of an epoch that --keep-freq kept.
        seed: Seeds the policy's own random choices, which are its sampled actions and the sub-policy draws of an
            ensemble.
        cost_limit: For a run with --cost-limit-range, the limit to keep. Unset, it is the lowest of that range.
        env: For a run with --controller, the environment that the controller is made for. Unset, a copy of the run's
            task is made for that purpose, which does need its simulator.
    """
    saved = load_saved_policy(RunDirectory(Path(directory)), checkpoint, Group())
    return Policy(saved.for_limit(as_limit(cost_limit)), seed, _controller_of(saved, env))


def _controller_of(saved: SavedPolicy, env: Any) -> Controller | None:
    config = saved.config
    if not config.controller:
        return None
    saved.require_trusted(*(TASK_CODE if env is None else ["controller"]))
    if env is not None:
        return Controller(config.controller, env, saved.spec.single_agent_actions)
    options = config.for_existing_run(isolate_envs=False, max_env_restarts=0)
    adapter = load_trained_task(config.env, config.env_kwargs, config.max_ep_len, None, options, saved.spec).simulators(
        1
    )
    assert isinstance(adapter, ControlledAdapter)
    return adapter.idle_controller()
