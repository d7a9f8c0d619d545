"""What a data set, a controller and a range of limits each cannot be combined with. `config` is an algorithm's."""

from typing import Any

from rl_mpi.constraints.config import limit_range, limits_tail, require_limit, uses_price
from rl_mpi.datasets.options import CSV_OPTIONS
from rl_mpi.envs.task import TaskSpec
from rl_mpi.errors import UsageError


def check_dataset(config: Any, spec: TaskSpec) -> None:
    if not config.dataset:
        config.refuse_changed(*CSV_OPTIONS, "cost_columns", because="without --dataset")
        return
    obstacles = {
        "a team": spec.multi_agent,
        "action masks": spec.masked,
        "--cost-limit-range": limit_range(config),
        "--recurrent": getattr(config, "recurrent", None),
        "--saute, or --constraint chance or cvar": config.saute or limits_tail(config),
    }
    for obstacle in filter(obstacles.get, obstacles):
        raise UsageError(f"A data set holds single steps of one agent's task, and does not work with {obstacle}.")


def check_controller(config: Any, spec: TaskSpec) -> None:
    if not config.controller:
        config.refuse_changed("correction", "shield", because="without --controller")
    elif config.correction and (spec.actions.discrete or not spec.actions.bounded):
        raise UsageError(
            f"Training from --controller corrects its actions by a share of their range, so it needs a Box with "
            f"finite bounds, and not {spec.action_space}. `rl-mpi evaluate --controller` can still score it."
        )
    if config.shield:
        require_limit(spec.num_costs, config.cost_limit, needed_by="--shield")
        if config.saute or config.early_termination or not all(config.cost_limit or ()):
            raise UsageError("--shield needs limits above 0, and takes the place of --saute and --early-termination.")


def check_range(config: Any, spec: TaskSpec) -> None:
    obstacles = {
        "a team": spec.multi_agent,
        "--controller": config.controller,
        f"the {spec.num_costs} costs of {config.env}": spec.num_costs > 1,
        "--constraint chance or cvar": limits_tail(config),
        "--saute or --early-termination": config.saute or config.early_termination,
        "--lagrange-rule textbook or a --multiplier": not uses_price(config),
        "--no-check-final-policy": not config.is_testing,
    }
    for obstacle in filter(obstacles.get, obstacles):
        raise UsageError(
            f"--cost-limit-range does not work with {obstacle}. It moves a price on the mean of one cost of one "
            "agent, and then tests the policies. Train a run for each limit instead, as a sweep does."
        )
