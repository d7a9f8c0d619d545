"""The losses of the compiled updates. Each returns the loss, and its gradient with respect to its first argument.

Critics' values have the shape [twin, signal, row]. A `weight` holds each row's importance weight.
"""

import numpy as np

from rl_mpi.kernels.jit import compiled


@compiled
def regression_loss(errors: np.ndarray, weight: np.ndarray, huber_delta: float) -> tuple[float, np.ndarray]:
    """The mean square of `errors`, of shape [critic, row, 1]. Beyond `huber_delta`, the square continues as a line."""
    loss, gradient = 0.0, np.empty_like(errors)
    for critic in range(errors.shape[0]):
        for row in range(errors.shape[1]):
            error = errors[critic, row, 0]
            clipped_error = min(max(error, -huber_delta), huber_delta)
            loss += weight[row] * clipped_error * (2 * error - clipped_error)
            gradient[critic, row, 0] = 2 * weight[row] * clipped_error / errors.size
    return np.float64(loss) / errors.size, gradient


@compiled
def combine_twins(values: np.ndarray) -> np.ndarray:
    """Returns the lower twin's value of the reward and the twins' mean value of each cost, as [signal, row]."""
    twins, signals, rows = values.shape
    combined = np.empty((signals, rows), np.float32)
    for signal in range(signals):
        for row in range(rows):
            lowest = total = values[0, signal, row]
            for twin in range(1, twins):
                lowest = np.minimum(lowest, values[twin, signal, row])
                total += values[twin, signal, row]
            combined[signal, row] = lowest if signal == 0 else total / twins
    return combined


@compiled
def lagrangian_loss(values: np.ndarray, signal_weights: np.ndarray, weight: np.ndarray) -> tuple[float, np.ndarray]:
    """Minus the sum over signals of `signal_weights` x `combine_twins(values)`. They are [signal, row or 1]."""
    twins, signals, rows = values.shape
    combined = combine_twins(values)
    loss, gradient = 0.0, np.empty_like(values)
    for signal in range(signals):
        for row in range(rows):
            factor = -signal_weights[signal, row % signal_weights.shape[1]] * weight[row] / rows
            loss += factor * combined[signal, row]
            # The gradient is shared among all twins of a cost, and among the lowest twins of the reward.
            sharing = 0
            for twin in range(twins):
                sharing += signal > 0 or values[twin, signal, row] == combined[signal, row]
            for twin in range(twins):
                has_share = signal > 0 or values[twin, signal, row] == combined[signal, row]
                gradient[twin, signal, row] = factor / sharing if has_share else 0
    return loss, gradient


@compiled
def output_penalty(output: np.ndarray, weight: np.ndarray, strength: float) -> tuple[float, np.ndarray]:
    """`strength` times the mean square of an actor's `output`, of shape [row, entry]."""
    loss, gradient = 0.0, np.empty_like(output)
    for row in range(output.shape[0]):
        for entry in range(output.shape[1]):
            factor = strength * weight[row] / output.size
            loss += factor * output[row, entry] ** 2
            gradient[row, entry] = 2 * factor * output[row, entry]
    return loss, gradient
