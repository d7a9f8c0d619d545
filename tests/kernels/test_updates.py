"""The compiled updates against autograd, which defines them."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from rl_mpi import UsageError
from rl_mpi.mpi_tools import FlatParameters
from tests.helpers import assert_close_states, build, leaves, loop_of, small, trained

CONTINUOUS = ["tests.tasks:Drift", "tests.kernels.test_updates:Wide"]
DISCRETE = ["SafetyMineTwoCosts-v0", "tests.kernels.test_updates:Choices"]


class Wide(gymnasium.Env):
    """Noise with two costs, in which episodes terminate at random."""

    observation_space = spaces.Box(-np.inf, np.inf, (5,))
    action_space = spaces.Box(-1, 1, (3,))
    cost_limit = (0.5, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.normal(size=5).astype(np.float32), {}

    def step(self, action):
        rng = self.np_random
        return rng.normal(size=5).astype(np.float32), rng.normal(), rng.random() < 0.2, False, {"cost": rng.random(2)}


class Choices(Wide):
    action_space = spaces.MultiDiscrete([3, 2])


def some(**choices):
    """Options, each of which is left out or has one of its choices."""
    return st.fixed_dictionaries({}, optional={name: st.sampled_from(values) for name, values in choices.items()})


NETWORKS = some(
    hidden_sizes=[(1,), (5, 3), (4, 6, 3)],
    critic_hidden_sizes=[(2,), (3, 7, 2)],
    activation=["tanh", "relu"],
    max_grad_norm=[0, 0.1],
    standardize_obs=[False],
    seed=range(100),
)
OFF_POLICY = some(
    n_step=[3],
    huber_delta=[0.5],
    per_alpha=[0.7],
    policy_delay=[3],
    target_update_freq=[2],
    scale_rewards=[False, True],
)
OPTIONS = {
    "ddpg": [OFF_POLICY, some(output_penalty=[0, 1], freeze=["critic"])],
    "td3": [OFF_POLICY, some(actor_follows_twins=[False, True])],
    "sac": [OFF_POLICY, some(entropy_coef=[0.3])],
}


@st.composite
def options_of(draw, alg, suffix):
    env = draw(st.sampled_from(CONTINUOUS + ([] if alg == "sac" else DISCRETE)))
    options = small(alg + suffix, env=env)
    for strategy in NETWORKS, *OPTIONS[alg]:
        options |= draw(strategy)
    if "freeze" in options:
        options.pop("huber_delta", None)
    if env in DISCRETE:
        options |= draw(some(gumbel_temperature=[0.5]))
    return options


def shaken(algorithm):
    """The algorithm with large random weights, so that clipping, bounds and saturation all occur."""
    generator = torch.Generator().manual_seed(0)
    for part in algorithm.replicated().values():
        values = getattr(getattr(part, "flat", None), "values", getattr(part, "_values", None))
        if values is not None:
            values += 0.4 * torch.randn(values.shape, generator=generator)
    return algorithm


def epoch_at_a_price(algorithm):
    """A price starts at 0, where the cost's critics would give the actor no gradient."""
    if algorithm.spec.has_position:
        for knot, price in zip(algorithm.multiplier._knots, (2, 0.7, 0.1, 0), strict=True):
            knot.price[:] = price
    elif algorithm.multiplier:
        algorithm.multiplier.price[:] = 0.7
        algorithm.begin_epoch()
        assert (algorithm.multiplier.value > 0).all()
    return loop_of(algorithm).train_epoch()


def gradients_and_log(options, monkeypatch):
    """Every gradient that an optimiser is given in two epochs, the rows of the log, and whether kernels made them."""
    gradients, average = [], FlatParameters.average_gradient

    def recording_average(self, *arguments):
        gradients.append(self.gradient.clone())
        return average(self, *arguments)

    algorithm = shaken(build(options))
    with monkeypatch.context() as patch:
        patch.setattr(FlatParameters, "average_gradient", recording_average)
        rows = [epoch_at_a_price(algorithm) for _ in range(2)]
    log = {
        f"{epoch} {name}": value for epoch, row in enumerate(rows) for name, value in row.items() if "Time" not in name
    }
    return gradients, log, algorithm.kernels is not None


def assert_agrees_with_autograd(options):
    # Plain gradient descent does not magnify the rounding of a gradient that is nearly zero, as Adam does.
    options = options | {"optimizer": "sgd", "pi_lr": 0.02}
    monkeypatch = pytest.MonkeyPatch()
    gradients, log, is_compiled = gradients_and_log(options, monkeypatch)
    expected_gradients, expected_log, is_also_compiled = gradients_and_log(options | {"compiled": False}, monkeypatch)
    assert (is_compiled, is_also_compiled) == (True, False)
    assert len(gradients) == len(expected_gradients) > 2
    for gradient, expected in zip(gradients, expected_gradients, strict=True):
        assert (gradient - expected).norm() <= 1e-3 * expected.norm() + 1e-6
    assert list(log) == list(expected_log)
    for name, expected in expected_log.items():
        np.testing.assert_allclose(log[name], expected, rtol=1e-3, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("suffix", ["", "-lag"])
@pytest.mark.parametrize("alg", OPTIONS)
@settings(max_examples=10)
@given(data=st.data())
def test_every_gradient_and_logged_loss_is_that_of_autograd(alg, suffix, data):
    assert_agrees_with_autograd(data.draw(options_of(alg, suffix)))


@pytest.mark.parametrize("alg", ["ddpg-per-lag", "td3-pid", "sac-lag"])
def test_four_epochs_with_adam_end_in_the_same_state(alg):
    options = small(alg, env=CONTINUOUS[1])
    states = [
        leaves(loop_of(trained(options | {"compiled_update": on})).state_dict()["replicated"]) for on in (True, False)
    ]
    assert states[0] != states[1]
    assert_close_states(*states)


@pytest.mark.parametrize("part", ["actor", "critic"])
@pytest.mark.parametrize("alg", ["ppo", "impala", "appo", "ddpg", "td3", "sac"])
def test_a_nan_weight_is_caught_and_named(alg, part):
    algorithm = trained(small(alg, env=CONTINUOUS[1]), epochs=1)
    with torch.no_grad():
        next(weight for weight in getattr(algorithm, part).parameters() if weight.dim() > 1)[..., 0, 0] = np.nan
    with pytest.raises(FloatingPointError, match=r"A loss is nan|NaN or infinite action"):
        loop_of(algorithm).train_epoch()


@pytest.mark.parametrize("part", ["observation", "action", "signal", "discount", "next_observation"])
def test_a_sample_of_another_shape_never_reaches_the_kernels(part):
    algorithm = trained(small("sac-lag", env=CONTINUOUS[1]), epochs=1)
    sample = loop_of(algorithm).make_sampler().sample()
    for misshapen in getattr(sample, part)[1:], getattr(sample, part)[:, 1:]:
        with pytest.raises(UsageError, match="parts of a sample have the shapes"):
            algorithm.learn(sample._replace(**{part: misshapen}))


@pytest.mark.parametrize("alg", ["ddpg-lag", "td3-lag", "sac-lag"])
def test_a_price_for_each_row_gives_the_gradients_of_autograd(alg):
    assert_agrees_with_autograd(small(alg, cost_limit_range=(0.2, 1)))
