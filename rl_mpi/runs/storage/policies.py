"""Loading a policy from a run's checkpoints."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl_mpi.algorithms.registry import parse_config
from rl_mpi.core.state import State
from rl_mpi.errors import UsageError
from rl_mpi.mpi_tools import Group
from rl_mpi.policies.policy import Policy, as_limit
from rl_mpi.policies.saved import SavedPolicy
from rl_mpi.runs.storage.checkpoints import Checkpoints
from rl_mpi.runs.storage.directory import RunDirectory
from rl_mpi.runs.storage.trust import POLICY_CODE, NamedCode, refuse_untrusted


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
    return replace(saved, require_trusted=lambda *options: refuse_untrusted(run.path, untrusted, options))


def load_policy(
    directory: str | os.PathLike[str],
    checkpoint: str | int = "last",
    *,
    seed: int | None = None,
    cost_limit: float | None = None,
) -> Policy:
    """Loads a trained policy from a run directory. It needs neither MPI nor the task's simulator.

    Args:
        directory: The run directory.
        checkpoint: "last", "best", "certified", or the number of an epoch that --keep-freq kept.
        seed: Seeds the policy's own random choices, which are its sampled actions and the sub-policy draws of an
            ensemble.
        cost_limit: For a run with --cost-limit-range, the limit to keep. Unset, it is the lowest of that range.
    """
    saved = load_saved_policy(RunDirectory(Path(directory)), checkpoint, Group())
    return Policy(saved.for_limit(as_limit(cost_limit)), seed)
