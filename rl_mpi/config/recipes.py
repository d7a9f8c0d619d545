"""Every default that depends on the task, on the kind of algorithm or on the size of the run.

A config class names its recipes in `recipes`. `rl-mpi train --dry-run` shows which of them a run takes. An
algorithm is "steered" if it moves the cost onto its target, as those with a multiplier do.
"""

import math

from rl_mpi.config.formulas import Formula, Recipe, Situation, with_length

# Any algorithm.

DECLARED = Recipe(
    "declared",
    "always",
    lambda run: True,
    {"action_repeat": Formula("the task's `action_repeat`", lambda run, _: run.spec.action_repeat)},
)

TESTED = Recipe(
    "tested",
    "always, and for any algorithm with `--saute` or `--shield`",
    lambda run: run.kind.holds_limit or run["saute"] or run["shield"],
    {"average_last": 0.15, "check_final_policy": True},
)


def _episodes_outlast_epochs(run: Situation, _: bool) -> bool:
    """Such episodes would all end in the same epoch, and the epochs in between would bring no news of the cost."""
    spec = run.spec
    if not (spec.max_ep_len and spec.seeds_each_copy):
        return False
    return not spec.has_short_episodes or spec.max_ep_len > run.steps_of_each_env


_STAGGERED = Formula("true if the time limit is above 100 steps, or above an epoch", _episodes_outlast_epochs)

STEERED = Recipe("steered", "always", lambda run: run.kind.steers_cost, {"stagger_episodes": _STAGGERED})

# No price can remove the cost of the exploration noise, so the price has to see the cost without it.
NOISE_FREE = Recipe(
    "noise-free episodes",
    "the delivered policy is deterministic",
    lambda run: "lagrange_rule" in run.kind.model_fields and not run.kind.delivers_sampled_actions(run.spec),
    {
        "noise_free_envs": Formula(
            "one in 16 of at least 4 environments",
            lambda run, _: math.ceil(run["num_envs"] / 16) if run["num_envs"] >= 4 else 0,
        )
    },
)

# Each knot has a quarter of the episodes, so its measured cost has twice the error.
LIMIT_RANGE = Recipe(
    "range of limits",
    "there is a `--cost-limit-range`",
    lambda run: "cost_limit_range" in run.kind.model_fields and run["cost_limit_range"],
    {"price_ki": 6.0, "price_kp": 0.25},
)


def _may_end_at_goals(run: Situation, _: bool) -> bool:
    """A memory, and a limit on single episodes, reach beyond the goal."""
    has_memory = "recurrent" in run.kind.model_fields and run["recurrent"]
    return not (has_memory or run["saute"] or run["shield"] or run["early_termination"]) and run["constraint"] == "mean"


# The critics then miss the cost beyond a goal. Only a multiplier, which sums the measured excess, makes up for that.
GOALS = Recipe(
    "goals",
    "there is one agent",
    lambda run: "lagrange_rule" in run.kind.model_fields and not run.spec.multi_agent,
    {
        "goal_ends_bootstrap": Formula(
            "true with `--constraint mean`, unless `--recurrent`, `--saute`, `--shield` or `--early-termination`",
            _may_end_at_goals,
        )
    },
)

# Each minibatch takes a step from every environment, and each rank that acts needs an environment.
_WITHIN_EPOCH = Formula(
    "at most an environment's transitions, or sequences",
    lambda run, usual: min(usual, math.ceil(run.transitions_per_env / (run["sequence_length"] or 1))),
)
FITTED = Recipe(
    "fitted",
    "always, and after any preset",
    lambda run: True,
    {
        "num_envs": Formula("at least one for each rank that acts", lambda run, usual: max(usual, run.ranks)),
        "pi_mini_batches": _WITHIN_EPOCH,
        "num_mini_batches": _WITHIN_EPOCH,
    },
)

# The on-policy and actor-learner families.

# With tanh, a policy that should choose a middle action between two extremes often never learns to.
STEERED_POLICY = Recipe("steered", "always", lambda run: run.kind.steers_cost, {"activation": "relu"})


def _short_trace(run: Situation, usual: float) -> float:
    """The critics soon know a short episode well. A long trace then only adds noise, which drowns a rare cost."""
    assert run.spec.max_ep_len
    return usual if run["recurrent"] else round(max(1 - 10 / run.spec.max_ep_len, 0.6), 2)


_SHORT_TRACE = Formula("1 - 10 / the time limit and at least 0.6, without `--recurrent`", _short_trace)
SHORT_EPISODES = Recipe(
    "short episodes",
    "the time limit is at most 100 steps",
    lambda run: run.kind.steers_cost and run.spec.has_short_episodes,
    {"lam": _SHORT_TRACE, "lam_c": _SHORT_TRACE},
)


def _discrete_actions(first_bonus: float) -> Recipe:
    """A softmax that saturates while the price is still low cannot respond to it later."""
    share = 0.3 / first_bonus
    last_bonus = Formula(f"{share:g} times `--entropy-coef`", lambda run, _: share * run["entropy_coef"])
    return Recipe(
        "discrete actions",
        "the actions are discrete",
        lambda run: run.kind.steers_cost and run.spec.actions.discrete,
        {"entropy_coef": first_bonus, "final_entropy_coef": last_bonus, "entropy_floor": 0.5},
    )


DISCRETE_ACTIONS, IWPG_DISCRETE_ACTIONS = _discrete_actions(0.5), _discrete_actions(1.0)

# An epoch moves the policy by only --target-kl, so a run needs many of them to follow its price.
IWPG_STEERED = Recipe(
    "steered",
    "always",
    lambda run: run.kind.steers_cost,
    {"steps_per_epoch": 8192, "train_pi_iterations": 20, "pi_lr": 1e-3},
)

# A short run needs more updates, and a long one gains from less noise in each.
PPO_LENGTH = Recipe("length", "always", lambda run: True, {"steps_per_epoch": with_length(8192, 1e6, 2e6, unit=128)})

BATCHED = Recipe(
    "batched simulator",
    "one call steps all copies of the task",
    lambda run: run.spec.batched,
    {
        "num_envs": Formula(
            "one for each 128 steps of an epoch, from 16 to 64",
            lambda run, usual: max(min(run["steps_per_epoch"] // 128, 64), usual),
        )
    },
)

# With the shorter horizon, a robot that can fall avoids cost by falling.
EARLY_ENDS = Recipe(
    "early ends", "random actions end an episode early", lambda run: run.spec.ends_early, {"gamma": 0.995}
)


def _is_long_and_continuous(run: Situation) -> bool:
    return not (run.spec.has_short_episodes or run.spec.actions.discrete)


# Without a floor, the noise shrinks as soon as the policy is safe, and a robot stands still for good. With a higher
# one, the noise alone breaks the limit, and the price rises until the robot does nothing.
LONG_EPISODES = Recipe(
    "long episodes",
    "episodes may last over 100 steps, and the actions are continuous",
    _is_long_and_continuous,
    {"gamma": 0.995, "init_std": 0.7, "init_min_std": 0.6, "std_fade": 0.5},
)

# The noise that it takes to find a gait would make a cloned robot fall.
CLONED = Recipe(
    "cloned",
    "there is a `--dataset`, and the actions are continuous",
    lambda run: run["dataset"] and not run.spec.actions.discrete,
    {"init_std": 0.2, "init_min_std": 0.0},
)

# A robot that has learned to stand must find its gait before the noise fades, which takes many updates.
SINGLE_STEPS = Recipe(
    "single steps",
    "the same, under a limit, and no action is held",
    lambda run: _is_long_and_continuous(run) and run.kind.holds_limit and run["action_repeat"] == 1,
    {
        "steps_per_epoch": Formula("at most 4096", lambda _, usual: min(usual, 4096)),
        "train_pi_iterations": 6,
        "train_v_iterations": 5,
        "pi_lr": 1e-3,
        "vf_lr": 2e-3,
        "target_kl": 0,
    },
)

# Counted in transitions, an epoch and a horizon are K times as short. These give back the square root of that factor.
_LONGER = Formula("to the power 1 / √K", lambda run, usual: round(usual ** run["action_repeat"] ** -0.5, 4))
PPO_HELD = Recipe(
    "held actions",
    "`--action-repeat` is some K above 1",
    lambda run: run["action_repeat"] > 1,
    {
        "steps_per_epoch": Formula("times √K", lambda run, usual: round(usual * run["action_repeat"] ** 0.5)),
        "gamma_c": _LONGER,
        "lam": _LONGER,
        "lam_c": _LONGER,
        "cost_head": Formula("0.5 under a limit", lambda run, usual: 0.5 if run.kind.holds_limit else usual),
    },
)

# These methods take the step that their model of the cost predicts to be just enough. The model is fitted to the steps
# that it is then evaluated on, so in a long episode much of the fall that it predicts is noise. With a shorter horizon
# it predicts less, and an excess of cost claims more of the step.
SHORT_HORIZON = Recipe(
    "short horizon",
    "the time limit is above 100 steps",
    lambda run: run.spec.max_ep_len and not run.spec.has_short_episodes,
    {"cost_horizon": 100.0, "activation": "relu", "stagger_episodes": _STAGGERED},
)

LEARNED_NOISE = Recipe(
    "learned noise",
    "the time limit is at most 100 steps, and the actions are continuous",
    lambda run: run.spec.has_short_episodes and not run.spec.actions.discrete,
    {"final_std": None},
)


def _whole_unrolls(run: Situation, usual: int) -> int:
    """Actors run ahead of the learners only within an epoch, so it needs several unrolls."""
    unit = 8 * run["unroll_length"] * run["num_envs"] * run["action_repeat"]
    return math.ceil(usual / unit) * unit


UNROLLS = Recipe(
    "unrolls",
    "always",
    lambda run: True,
    {"steps_per_epoch": Formula("rounded up to a multiple of 8 unrolls of each environment", _whole_unrolls)},
)

# Many uses of a batch fit its noise, which drowns a sparse cost. A long run has enough updates without them.
APPO_LENGTH = Recipe(
    "length", "always", lambda run: run.kind.steers_cost, {"batch_uses": with_length(2, 1e6, 3e6, unit=1)}
)
APPO_DISCRETE_ACTIONS = Recipe(
    "discrete actions", "the actions are discrete", lambda run: run.spec.actions.discrete, {"batch_uses": 2}
)

# The off-policy family.

# An epoch's hundreds of updates respond to a new price almost in full, so the price can move faster. For the same
# reason, with much gain in one epoch the cost would swing around its target, and never settle.
OFF_POLICY_STEERED = Recipe(
    "steered",
    "always",
    lambda run: run.kind.steers_cost,
    {
        "scale_rewards": True,
        "price_ki": Formula(
            "0.6 for each epoch, and at most 30", lambda run, _: min(round(0.6 * run.num_epochs, 1), 30)
        ),
        "price_kp": 0.25,
        "price_kd": 0.1,
    },
)

# A price magnifies the errors of the cost's critic, and an actor that follows one critic seeks them out.
TD3_STEERED = Recipe("steered", "always", lambda run: run.kind.steers_cost, {"actor_follows_twins": True})

# A team responds to a new price slowly. With more gain, the price runs far ahead of the cost, until the actors follow
# little but the errors of the cost's critics.
TEAM_STEERED = Recipe(
    "steered",
    "always",
    lambda run: run.kind.steers_cost,
    {"price_ki": Formula("at most 6", lambda _, usual: min(usual, 6))},
)


def _is_fast_with_long_episodes(run: Situation) -> bool:
    spec = run.spec
    is_fast = spec.batched or spec.builtin
    return (
        run.kind.steers_cost and is_fast and not (spec.multi_agent or spec.has_short_episodes or spec.actions.discrete)
    )


def _in_long_runs(goal: float, unit: int | None = None) -> Formula:
    return with_length(goal, 1e5, 1e6, unit=unit)


def _fast_simulator(**values: object) -> Recipe:
    when = "a built-in or batched task has one agent, continuous actions and long episodes"
    return Recipe("fast simulator", when, _is_fast_with_long_episodes, values)


def _n_step(goal: int) -> Formula:
    steps = _in_long_runs(goal, unit=1)
    return Formula(
        f"{steps.text}, with `--constraint mean`",
        lambda run, usual: steps.compute(run, usual) if run["constraint"] == "mean" else usual,
    )


FAST_SIMULATOR = _fast_simulator(
    # A fast simulator's steps cost far less than updates do, so the time is better spent on more of them.
    num_envs=_in_long_runs(32, unit=1),
    steps_per_epoch=_in_long_runs(8000, unit=1),
    warmup_steps=_in_long_runs(16_000, unit=1),
    updates_per_step=_in_long_runs(0.04),
    # In a long episode, one action changes the value by less than the critics' errors, which the actor may follow.
    n_step=_n_step(5),
    pi_lr=_in_long_runs(3e-4),
)
FAST_SIMULATOR_NOISE = _fast_simulator(noise_std=_in_long_runs(0.3))
# A long run has few epochs for its steps, and each removes only a part of the excess that its E-step aims at.
CVPO_FAST_SIMULATOR = _fast_simulator(steps_per_epoch=_in_long_runs(8000, unit=1), cost_gain=_in_long_runs(3.0))


def _held_on_fast_simulator(**values: object) -> Recipe:
    return Recipe(
        "held actions",
        "the same, with `--action-repeat` above 1",
        lambda run: _is_fast_with_long_episodes(run) and run["action_repeat"] > 1,
        values,
    )


HELD_REPLAY = _held_on_fast_simulator(
    num_envs=_in_long_runs(64, unit=1),
    steps_per_epoch=_in_long_runs(16_384, unit=1),
    updates_per_step=_in_long_runs(0.016),
    gamma=0.995,
    gamma_c=0.995,
    n_step=_n_step(10),
    # The updates are few, so each has to go far.
    pi_lr=_in_long_runs(5e-3),
    vf_lr=_in_long_runs(3e-3),
    tau=_in_long_runs(0.025),
)
# With little noise at the start, a robot settles on a slow way of moving. With much at the end, the noise adds cost.
HELD_NOISE = _held_on_fast_simulator(noise_std=0.1, init_noise_factor=_in_long_runs(6))

# The offline family.

WITHOUT_TASK = Recipe(
    "no task", "there is no `--env`", lambda run: not run["env"], {"check_final_policy": False, "eval_episodes": 0}
)
