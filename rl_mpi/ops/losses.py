"""Policy losses, and the probability ratios that they use.

`ratio` is the probability of the sampled action under the new policy, divided by its probability under the old policy.
The surrogate losses return one value for each sample, so the caller takes the mean.
"""

import math

import torch
from torch import Tensor


def surrogate(ratio: Tensor, advantage: Tensor) -> Tensor:
    """Returns the importance-weighted policy loss, which estimates the return lost against the old policy.

        L = -ratio * A

    Args:
        ratio: pi(a|s) / pi_old(a|s), of shape [sample].
        advantage: The advantage A, of shape [sample]. Any two shapes that broadcast together also work.

    Returns:
        The loss of each sample, of shape [sample].
    """
    return -ratio * advantage


def clipped_surrogate(ratio: Tensor, advantage: Tensor, *, clip: float) -> Tensor:
    """Returns the clipped loss of proximal policy optimisation (Schulman et al., 2017, eq. 7).

        L = -min(ratio * A, clamp(ratio, 1 - clip, 1 + clip) * A)

    Args:
        ratio: pi(a|s) / pi_old(a|s), of shape [sample].
        advantage: The advantage A, of shape [sample]. Any two shapes that broadcast together also work.
        clip: How far the ratio may move from 1 before it stops lowering the loss. The paper calls it epsilon.

    Returns:
        The loss of each sample, of shape [sample].
    """
    # The minimum is written as a choice between the ratio and a constant, because the backward pass of `where` takes
    # a third of the time of that of `min`.
    detached_ratio = ratio.detach()
    clipped_ratio = detached_ratio.clamp(1 - clip, 1 + clip)
    clipped_is_smaller = (detached_ratio - clipped_ratio) * advantage > 0
    return -advantage * torch.where(clipped_is_smaller, clipped_ratio, ratio)


def log_barrier(slack: Tensor, *, t: float, steepest: float) -> Tensor:
    """Returns the barrier of interior-point methods, extended beyond the limit (Kervadec et al., 2020).

        L = -log(slack) / t, continued as a straight line below the slack at which its slope is -steepest

    Args:
        slack: How far each constraint is from being broken, of any shape. It is negative for a broken one.
        t: The sharpness of the barrier.
        steepest: The largest size of the slope.

    Returns:
        L, of the same shape as `slack`.
    """
    inside = slack.clamp(min=1 / (t * steepest))
    return -inside.log() / t + steepest * (inside - slack)


def target_ratio(log_prob: Tensor, behaviour: Tensor, target: Tensor, *, cap: float) -> Tensor:
    """Returns the probability ratio of IMPACT, which `appo` uses (Luo et al., 2020, section 3.1).

        ratio = min(mu / T, cap) * pi / mu

    This equals pi / T, the ratio to the target policy, unless T is less than mu / cap.

    Args:
        log_prob: The action's log-probability under pi, the policy that is being trained, of shape [sample].
        behaviour: Its log-probability under mu, the policy that chose it, of shape [sample].
        target: Its log-probability under T, the target policy, of shape [sample].
        cap: The largest value that mu / T may take.

    Returns:
        The ratio of each sample, of shape [sample].
    """
    log_denominator = torch.maximum(target, behaviour - math.log(cap))
    return (log_prob - log_denominator).exp()


def action_bound_penalty(mean: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Returns a penalty on the mean actions of a policy that lie outside the action bounds.

        L = sum over samples of |mean - clamp(mean, low, high)|^2

    Args:
        mean: The policy's mean actions, of shape [sample, action].
        low: The lower bounds, of shape [action].
        high: The upper bounds, of shape [action].

    Returns:
        A scalar. It is a sum over the samples, not a mean.
    """
    return torch.nn.functional.mse_loss(mean, mean.detach().clamp(low, high), reduction="sum")


def expectile_loss(error: Tensor, *, expectile: float) -> Tensor:
    """Returns, for each `error` = target - estimate, the loss whose mean is least at that expectile of the targets.

    L = |expectile - [error < 0]| error^2
    """
    return torch.where(error < 0, 1 - expectile, expectile) * error.square()
