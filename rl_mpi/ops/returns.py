"""Returns and advantages. Shapes are [time, env, signal]; flags and ratios are [time, env, 1].

A signal is the reward or one cost, and `gamma` and `lam` may hold one value for each. Termination stops the
bootstrap. Any episode end, and the end of the rollout, cuts the trace.
"""

import numpy as np
import torch
from torch import Tensor


def backward_sum(terms: Tensor, *, carry: Tensor) -> Tensor:
    """x_t = terms_t + carry_t x_{t+1}, with nothing beyond the last step. Carries no gradient."""
    # In NumPy, because a step on such small arrays costs a fifth of what it does in torch.
    sums = terms.detach().numpy().copy()
    factors = np.broadcast_to(carry.detach().numpy(), sums.shape)
    for t in range(len(sums) - 2, -1, -1):
        sums[t] += factors[t] * sums[t + 1]
    return torch.from_numpy(sums)


def td_errors(
    signal: Tensor, value: Tensor, next_value: Tensor, terminated: Tensor, *, gamma: Tensor | float
) -> Tensor:
    """delta_t = r_t + gamma V(s'_t) - V(s_t), where s'_t is the true next observation, never a reset one."""
    return signal + gamma * ~terminated * next_value - value


def gae(td_error: Tensor, episode_end: Tensor, *, gamma: Tensor | float, lam: Tensor | float) -> Tensor:
    """A_t = sum_k (gamma lam)^k delta_{t+k} (Schulman et al., 2016, eq. 16)."""
    return backward_sum(td_error, carry=gamma * lam * ~episode_end)


def vtrace(
    td_error: Tensor,
    ratio: Tensor,
    episode_end: Tensor,
    *,
    gamma: Tensor | float,
    lam: Tensor | float,
    rho_bar: float,
    c_bar: float,
) -> Tensor:
    """v_t - V(s_t) = rho_t delta_t + gamma lam c_t (v_{t+1} - V(s_{t+1})) (Espeholt et al., 2018, eq. 1).

    rho and c are `ratio`, target over behaviour probability, cut off at `rho_bar` and `c_bar`.
    """
    carry = gamma * lam * ratio.clamp(max=c_bar) * ~episode_end
    return backward_sum(ratio.clamp(max=rho_bar) * td_error, carry=carry)


def lookahead_advantage(
    td_error: Tensor, correction: Tensor, episode_end: Tensor, *, discount: Tensor | float
) -> Tensor:
    """delta_t + discount (v_{t+1} - V(s_{t+1})), from the `correction` v - V that `vtrace` gives.

    With `discount` = gamma this is r_t + gamma v_{t+1} - V(s_t). It is not yet weighted by rho_t.
    """
    following = torch.cat([correction[1:], torch.zeros_like(correction[:1])])
    return td_error + discount * ~episode_end * following
