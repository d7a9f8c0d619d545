"""Every option that an algorithm accepts changes what it learns."""

from copy import copy
from functools import cache
from itertools import tee

import pytest
import torch

from rl_mpi import UsageError
from rl_mpi.algorithms.config import RunConfig
from rl_mpi.algorithms.registry import ALGORITHMS, parse_config
from rl_mpi.config.resolver import resolve
from rl_mpi.constraints.claim import ClaimOptions
from rl_mpi.datasets.options import DatasetOptions
from tests.algorithms.test_extending import PARTS
from tests.envs.test_holding import LEDGER
from tests.helpers import ONLINE_ALGORITHMS, build, loop_of, slow, small, weights

UNSET = object()

# Option -> another value, and the options that it needs in order to matter.
CHANGES = {
    "activation": ("silu", {}),
    "adv_estimation_method": ("vtrace", {"adv_estimation_method": "gae"}),
    "barrier_beta": (50, {"cost_limit": 99}),
    "barrier_t": (0.01, {"cost_limit": 99}),
    "cost_gain": (0.001, {}),
    "cost_head": (1, {"cost_penalty": 1}),
    "cost_horizon": (900, {}),
    "cost_tolerance": (99, {}),
    "cost_window": (1, {"lagrange_rule": "textbook", "lagrange_init": 1}),
    "critic_l2": (1, {}),
    "critics_follow_actor": (True, {"train_v_iterations": UNSET, "train_pi_iterations": 2}),
    "e_step_kl": (1, {}),
    "hysteresis": (0.99, {"cost_limit": 0.4, "total_steps": 1280}),
    "kl_per_dimension": (True, {}),
    "lagrange_steps": (5, {"lagrange_rule": "textbook", "cost_limit": 0.1}),
    "lagrange_warmup": (2, {"lagrange_rule": "textbook"}),
    "m_step_kl": (1e-9, {}),
    "m_step_kl_std": (1e-9, {}),
    "num_candidates": (3, {}),
    "scale_costs": (True, {"lagrange_rule": "textbook", "cost_limit": 0.1, "lagrange_init": 1, "scale_rewards": False}),
    "share_parameters": (True, {}),
    "use_state": (False, {"env": "Safety2x3HalfCheetahVelocity-v0"}),
    "batch_size": (9, {}),
    "batch_uses": (3, {}),
    "bound_penalty": (
        0,
        {
            "env": "tests.tasks:Greedy",
            "cost_limit": 9,
            "pi_lr": 0.3,
            "target_kl": 9,
            "kl_coef": 0.001,
            "cost_horizon": None,
        },
    ),
    "broadcast_interval": (3, {}),
    "buffer_batches": (2, {}),
    "buffer_size": (20, {}),
    "c_bar": (0.5, {}),
    "cg_damping": (1, {}),
    "cg_iterations": (1, {}),
    "clip_ratio": (0.001, {}),
    "compiled": (False, {"hidden_sizes": (24, 24)}),
    "constraint": ("cvar", {}),
    "cost_margin": (0.5, {}),
    "cost_penalty": (1, {}),
    "critic_activation": ("elu", {}),
    "critic_hidden_sizes": ((5,), {}),
    "critic_visible_actors": ('{"left": ["left"]}', {}),
    "critic_weight_init": ("xavier_uniform", {}),
    "entropy_coef": (0.5, {"final_std": None}),
    "entropy_floor": (0.5, {"env": "tests.tasks:DiscreteDrift", "entropy_coef": 0.5, "entropy_floor": 0}),
    "final_entropy_coef": (0.5, {"final_std": None}),
    "final_std": (0.3, {}),
    "fisher_stride": (1, {}),
    "freeze": ("targets", {}),
    "gamma": (0.5, {}),
    "gamma_c": (0.5, {"cost_penalty": 1}),
    "goal_ends_bootstrap": (False, {"env": LEDGER, "env_kwargs": '{"goal_at": 3}', "goal_ends_bootstrap": True}),
    "gumbel_temperature": (0.3, {"env": "tests.tasks:DiscreteDrift"}),
    "hidden_sizes": ((4, 4), {}),
    "huber_delta": (0.01, {}),
    "init_min_std": (
        0.8,
        {
            "final_std": None,
            "init_std": 0.8,
            "init_min_std": 0,
            "env": "tests.tasks:Throttle",
            "cost_limit": 9,
            "total_steps": 6400,
            "pi_lr": 0.05,
        },
    ),
    "init_noise_factor": (3, {}),
    "init_std": (0.3, {}),
    "init_temperature": (2, {}),
    "kappa": (0.1, {}),
    "kl_coef": (5, {}),
    "lagrange_init": (0.123, {"lagrange_rule": "textbook"}),
    "lagrange_lr": (0.5, {"lagrange_rule": "textbook"}),
    "lagrange_max": (0.001, {"lagrange_rule": "textbook"}),
    "lagrange_rule": ("textbook", {}),
    "lam": (0.5, {}),
    "lam_c": (0.5, {"cost_penalty": 1}),
    "line_search_decay": (0.3, {"env": "tests.tasks:DiscreteDrift", "target_kl": 1, "cg_damping": 1e-3}),
    "line_search_steps": (1, {"env": "tests.tasks:DiscreteDrift", "target_kl": 1, "cg_damping": 1e-3}),
    "lr_decay": (0.3, {}),
    "max_grad_norm": (1e-3, {}),
    "max_grad_value": (1e-3, {}),
    "max_policy_lag": (0, {}),
    "memory_size": (5, {"recurrent": "gru"}),
    "min_std": (0.8, {"final_std": None, "init_std": 0.8, "env": "tests.tasks:Throttle", "cost_limit": 9}),
    "n_step": (2, {}),
    "noise": ("uniform", {}),
    "noise_clip": (0.5, {"noise": "clipped_normal"}),
    "noise_std": (0.77, {}),
    "num_mini_batches": (4, {}),
    "optimizer": ("sgd", {}),
    "optimizer_eps": (0.1, {}),
    "optimizer_momentum": (0.5, {}),
    "optimizer_square_decay": (0.5, {}),
    "ou_theta": (0.5, {"noise": "ou"}),
    "output_penalty": (1, {}),
    "per_alpha": (0.9, {}),
    "per_beta": (0.9, {"per_alpha": 1}),
    "per_epsilon": (1, {"per_alpha": 1}),
    "pi_lr": (0.02, {}),
    "pi_mini_batches": (1, {}),
    "pid_kd": (3, {"lagrange_rule": "textbook", "cost_limit": 1.2}),
    "pid_ki": (0.5, {"lagrange_rule": "textbook"}),
    "pid_kp": (3, {"lagrange_rule": "textbook"}),
    "policy_delay": (3, {}),
    "price_kd": (3, {"cost_limit": 1.2, "total_steps": 1280}),
    "price_ki": (1, {}),
    "price_kp": (3, {}),
    "projection_factor": (3, {}),
    "queue_size": (1, {}),
    "recurrent": ("gru", {}),
    "replay_batches": (1, {"replay_proportion": 1}),
    "replay_proportion": (2, {}),
    "rho_bar": (2, {}),
    "risk": (0.5, {"constraint": "chance"}),
    "scale_rewards": (False, {"scale_rewards": True}),
    "sequence_length": (3, {"recurrent": "gru"}),
    "shared_weights": (True, {}),
    "standardize_advantages": (False, {}),
    "standardize_obs": (False, {}),
    "std_fade": (0.9, {"final_std": None}),
    "sub_policy_num": (1, {}),
    "target_entropy": (1.38, {}),
    "target_kl": (1e-9, {"kl_coef": 1}),
    "target_network_update_freq": (0.1, {}),
    "target_noise": (0.05, {}),
    "actor_follows_twins": (True, {}),
    "target_noise_clip": (0.01, {}),
    "target_update_freq": (3, {}),
    "target_worker_clipping": (0.5, {}),
    "tau": (0.5, {}),
    "temperature": (0.1, {}),
    "train_pi_iterations": (1, {}),
    "train_v_iterations": (1, {}),
    "unroll_length": (8, {}),
    "updates_per_step": (0.2, {}),
    "vf_coef": (5, {"shared_weights": True}),
    "vf_lr": (0.02, {}),
    "vf_lr_decay": (0.1, {}),
    "warmup_steps": (70, {}),
    "weight_init": ("xavier_normal", {}),
}

FOR_ONE_AGENT = "constraint", "shared_weights", "vf_coef", "cost_head", "goal_ends_bootstrap"
TESTED_ELSEWHERE = {"compiled_update", "cost_limit_range", "num_learners", "optimizer_kwargs", *PARTS} - {"optimizer"}
TESTED_ELSEWHERE |= ClaimOptions.model_fields.keys() | DatasetOptions.model_fields.keys()


def cases():
    """Each option once for each class of algorithm, and a multiplier's once: they all weigh its value alike."""
    first = {}
    for alg, entry in ONLINE_ALGORITHMS.items():
        for name in entry.config.model_fields.keys() - RunConfig.model_fields.keys() - TESTED_ELSEWHERE:
            if name in FOR_ONE_AGENT and entry.config.multi_agent:
                continue
            if name == "scale_costs" and "lagrange_rule" not in entry.config.model_fields:
                continue
            shared = name.startswith(("lagrange_", "pid_", "price_", "cost_margin", "cost_window", "risk"))
            first.setdefault((None if shared else entry.algorithm, name), (alg, name))
    return sorted(first.values())


def course(alg, options):
    """The policy's weights after each epoch, trained only as far as they are read."""
    config = ALGORITHMS[alg].config
    options = {name: value for name, value in options if name in config.model_fields}
    if config.multi_agent and options.get("env", "").startswith("tests."):
        is_discrete = "Discrete" in options["env"] and "cg_damping" not in options
        options["env"] = "SafetySpread-v0" if is_discrete else "tests.tasks:Team"
    algorithm = build({name: value for name, value in small(alg, **options).items() if value is not UNSET})
    for _ in range(algorithm.config.num_epochs):
        loop_of(algorithm).train_epoch()
        yield weights(algorithm.actor)


@cache
def shared_course(alg, options):
    """Each `copy` of it reads the one course from its start."""
    return tee(course(alg, options), 1)[0]


def changes_the_policy(alg, name, value, needs):
    before, after = copy(shared_course(alg, (*needs.items(),))), course(alg, (*needs.items(), (name, value)))
    return not all(map(torch.equal, before, after))


# The quick tests try each option on one algorithm.
QUICK_CASES = {name: (alg, name) for alg, name in cases()}.values()


@pytest.mark.parametrize(("alg", "name"), [case if case in QUICK_CASES else slow(*case) for case in cases()])
def test_an_option_changes_the_policy(alg, name):
    assert changes_the_policy(alg, name, *CHANGES[name])


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("alg", sorted({alg for alg, _ in cases()}))
def test_an_option_at_its_default_does_not(alg):
    assert not changes_the_policy(alg, "seed", 0, {"gamma": 0.9})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pid_kp": 1}, "--pid-kp does not apply to ppo"),
        ({"std_fade": 0.7, "final_std": 0.1}, "--std-fade has no effect"),
        ({"lam_c": 0.5}, "--lam-c has no effect"),
        ({"vf_coef": 2}, "--vf-coef has no effect"),
        ({"lam": 0.5, "adv_estimation_method": "plain"}, "--lam has no effect"),
        ({"init_std": 2, "env": "CartPole-v1"}, "--init-std has no effect"),
        ({"entropy_coef": 0.1, "final_std": 0.1}, "--entropy-coef has no effect"),
        ({"optimizer_eps": 0.1, "optimizer": "sgd"}, "--optimizer-eps has no effect"),
        ({"critic_hidden_sizes": 4, "shared_weights": True}, "--critic-hidden-sizes has no effect"),
    ],
)
def test_an_option_that_would_change_nothing_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        build(small("ppo", **options))


def test_num_envs_grows_to_the_rank_count_only_when_unset():
    options, spec = {"alg": "ppo", "env": "tests.tasks:Drift"}, build(small("ppo")).spec
    assert [resolve(parse_config(options), spec, ranks).num_envs for ranks in (1, 40)] == [16, 40]
    with pytest.raises(UsageError, match="fewer than the 40 ranks"):
        resolve(parse_config(options | {"num_envs": 16}), spec, ranks=40)
