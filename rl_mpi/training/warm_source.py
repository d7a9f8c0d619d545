"""Reading the run that --init-from names."""

from collections.abc import Mapping
from typing import Any

from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.algorithms.off_policy.config import OffPolicyConfig
from rl_mpi.algorithms.registry import parse_config
from rl_mpi.envs.task import Task, TaskSpec
from rl_mpi.storage.checkpoints import Checkpoints
from rl_mpi.storage.directory import RunDirectory
from rl_mpi.training.warm_start import Source, require_compatible


def inherited_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options that a new run takes from the one that --init-from names, unless it gives them itself."""
    config = parse_config(options)
    if not config.init_from or not RunDirectory(config.init_from).exists():
        return {}
    source = parse_config(RunDirectory(config.init_from).read_options())
    # The defaults of these differ between the algorithms of a family, and a copied network needs the same values.
    inherited: dict[str, Any] = {} if config.network or source.network else {"activation": source.activation}
    inherited["action_masks"] = source.action_masks
    if isinstance(config, OffPolicyConfig) and isinstance(source, OffPolicyConfig) and not config.needs_task_units:
        inherited["scale_rewards"] = source.scale_rewards
    return inherited


def read_source(config: AlgorithmConfig, task: Task) -> Source:
    """Returns the networks in the last checkpoint of the --init-from run, after checking that they fit this run.

    If that run's state_*.pt files have been deleted, the result holds only the actor from its best.pt.
    """
    assert config.init_from
    run = RunDirectory(config.init_from)
    source_config = parse_config(run.read_options())
    checkpoints = Checkpoints(run)
    require_compatible(config, source_config)
    saved = checkpoints.load("best" if checkpoints.holds_only_policies() else "last")
    task.require_like(TaskSpec.rebuild(saved["policy"]["task"]))
    if "algorithm" not in saved:
        return Source(source_config, {"actor": saved["policy"]["actor"]}, None)
    parts = saved["algorithm"]["replicated"] | {"actor": saved["policy"]["actor"]}  # The policy that it delivers.
    return Source(source_config, parts, saved["algorithm"]["critics"])
