"""How a multiplier joins the advantages of the reward and the costs into the one that a policy follows."""

from torch import Tensor

from rl_mpi.constraints.lagrangian import Multiplier
from rl_mpi.constraints.price import PriceMultiplier
from rl_mpi.constraints.price_curve import PriceCurve
from rl_mpi.experience.advantages import standardise
from rl_mpi.experience.batch import Batch
from rl_mpi.experience.rollout import COSTS, REWARD
from rl_mpi.mpi_tools import Group


def lagrangian_advantage(batch: Batch, multiplier: Multiplier | None, group: Group, *, standardised: bool) -> Tensor:
    """Collective. For each step, the advantage of the Lagrangian J - λ J_cost. Without a multiplier, the reward's.

    A price, or a fixed penalty, gives A_reward - price x A_cost in the task's own units, and only that sum is
    `standardised`.

    The textbook's λ, or a user's, gives (A_reward - λ A_cost) / (1 + λ), with the advantages of `weighed_advantages`.
    """
    advantages = weighed_advantages(batch, multiplier, standardised=standardised)
    if multiplier is None:
        return advantages[..., REWARD]
    if isinstance(multiplier, PriceCurve):
        penalised = _at_own_prices(batch, multiplier)
        return (standardise(penalised, group) if standardised else penalised)[..., 0]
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


def _at_own_prices(batch: Batch, curve: PriceCurve) -> Tensor:
    """[1]: A_reward - price x A_cost, scaled so that the steps with a high price do not drown out the others."""
    price = batch.signal.new_tensor(curve.price_of(batch.observation.numpy(force=True)))[..., None]
    reward_spread, cost_spread = batch.scale * batch.scale.new_tensor(batch.spread)
    penalised = batch.reward_advantage[..., None] - price * batch.cost_advantage
    return penalised / reward_spread.hypot(price * cost_spread)


def weighed_advantages(batch: Batch, multiplier: Multiplier | None, *, standardised: bool) -> Tensor:
    """[signal]: the advantages, each `standardised` on its own. The textbook only centres those of the costs."""
    if not standardised:
        return batch.scaled_advantages
    if multiplier is None or not multiplier.adaptive or isinstance(multiplier, PriceMultiplier):
        return batch.standardised_advantages
    return batch.standardised_advantages * batch.scale.new_tensor([1.0, *batch.spread[COSTS]])
