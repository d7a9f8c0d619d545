"""How a multiplier joins the advantages of the reward and the costs into the one that a policy follows."""

from torch import Tensor

from rl_mpi.constraints.lagrangian import Multiplier
from rl_mpi.constraints.price import PriceMultiplier
from rl_mpi.experience.advantages import standardise
from rl_mpi.experience.batch import Batch
from rl_mpi.experience.rollout import REWARD
from rl_mpi.mpi_tools import Group


def lagrangian_advantage(batch: Batch, multiplier: Multiplier | None, group: Group, *, standardised: bool) -> Tensor:
    """Collective. For each step, the advantage of the Lagrangian J - λ J_cost. Without a multiplier, the reward's.

    A price, or a fixed penalty, gives A_reward - price x A_cost in the task's own units, and only that sum is
    `standardised`.

    Any other λ has no units. It gives (A_reward - λ A_cost) / (1 + λ), with each advantage `standardised` on its own.
    """
    advantages = batch.standardised_advantages if standardised else batch.scaled_advantages
    if multiplier is None:
        return advantages[..., REWARD]
    if isinstance(multiplier, PriceMultiplier):
        price = multiplier.price
    elif multiplier.adaptive:
        weights = advantages.new_tensor([1.0, *-multiplier.value])
        return advantages @ (weights / weights.abs().sum())
    else:
        price = multiplier.value
    weights_in_reward_units = advantages.new_tensor([1.0, *-price]) * batch.scale / batch.scale[REWARD]
    penalised = batch.scaled_advantages @ weights_in_reward_units[:, None]
    return (standardise(penalised, group) if standardised else penalised)[..., 0]
