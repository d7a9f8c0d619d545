"""The options that change the task itself: held actions, budgets, limits on the tail and a range of limits."""

import math
from dataclasses import replace

from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.constraints.config import limit_range, limits_tail
from rl_mpi.envs.budget import Budget
from rl_mpi.envs.task import Task, TaskSpec, episode_cap
from rl_mpi.errors import UsageError


def configured_task(task: Task, config: AlgorithmConfig) -> Task:
    return replace(task, spec=configured_spec(task.spec, config))


def configured_spec(spec: TaskSpec, config: AlgorithmConfig) -> TaskSpec:
    """The task with held actions, and with the cost limit as a budget for each episode, if `config` asks for them."""
    spec = replace(spec, action_repeat=config.action_repeat, has_position=limit_range(config) is not None)
    spec = replace(spec, correction=float(config.correction) if spec.has_controller else 0.0)
    if (limits_tail(config) or config.shield or config.takes_any_limit) and config.cost_limit:
        return replace(spec, budget=Budget(config.cost_limit, observed=True, terminal=False, overspent_reward=None))
    if not (config.saute or config.early_termination):
        return spec
    if not config.cost_limit:
        raise UsageError("--saute and --early-termination need --cost-limit, and this run has none.")
    budget = Budget(config.cost_limit, config.saute, config.early_termination, config.overspent_reward)
    if config.overspent_reward is None:
        horizon = min(1 / (1 - config.gamma) if config.gamma < 1 else math.inf, episode_cap(spec))
        budget = replace(budget, overspent_reward=-1.0, horizon=horizon)
    return replace(spec, budget=budget)


def budget_share(config: AlgorithmConfig, epoch: int) -> float:
    """The share of the limit that an episode may spend once so many epochs are over (Simmer; Sootla et al., 2022)."""
    shares = (*config.simmer, 1.0)
    return shares[min(epoch * len(shares) // config.num_epochs, len(config.simmer))]
