"""The versions of the run format, and the migrations from each to the next. No other module knows an older format.

A migration changes a file's content in memory, as it is read. It spells out its values instead of importing them, so
that it keeps its meaning when the code changes. What a stored policy does never changes. A run that is resumed may go
on under newer rules, and `changed_rules` then says so.
"""

import json
import math
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rl_mpi.core.state import State

Options = dict[str, Any]


def _add(options: Options, if_has: str = "alg", **values: Any) -> None:
    """Gives options that came later the values that mean "as before", if the run has the option `if_has`."""
    if if_has in options:
        options.update(values | options)


def _policies(content: Any) -> Iterator[State]:
    """Yields each policy within a checkpoint, such as the last one, the best one and the candidates."""
    if isinstance(content, dict) and {"actor", "task"} <= content.keys():
        yield content
    elif isinstance(content, dict | list):
        for part in content.values() if isinstance(content, dict) else content:
            yield from _policies(part)


def _zeros(size: int) -> Tensor:
    return torch.zeros(size, dtype=torch.float64)


def _no_moments(size: int) -> State:
    return {"count": 0.0, "mean": _zeros(size), "variance": _zeros(size)}


class _Training(NamedTuple):
    """The parts of a checkpoint from which training resumes. A file that holds only a policy has none."""

    parts: State
    envs: list[State]
    num_costs: int

    @classmethod
    def within(cls, content: State) -> Iterator["_Training"]:
        if state := content.get("algorithm"):
            yield cls(state["replicated"], list(state["envs"].values()), content["policy"]["task"]["num_costs"])


# Format 2 remembers the highest costs, and gives users' methods and policies a state of their own.


def _options_to_2(options: Options, retired: Options) -> None:
    _add(options, "standardize_advantages", return_scaling="rollout")
    if "standardize_advantages" in options and options.get("entropy_coef") is None:
        options["entropy_coef"] = 0.0  # None meant no bonus, and came to mean the automatic one.
    if options.get("multiplier") == "rl_mpi.constraints:Multiplier":
        options["multiplier"] = "rl_mpi.extend:Multiplier"


def _checkpoint_to_2(content: State) -> None:
    for policy in _policies(content):
        policy.setdefault("cost_range", torch.empty(0, policy["task"]["num_costs"]))
    for parts, envs, num_costs in _Training.within(content):
        parts.setdefault("saved_state", {"values": {}, "arrays": []})
        table = parts["history"]["table"]
        # After a row of zeros, these are the episodes' costs from the newest on.
        costs = torch.cat([_zeros(num_costs)[None], table[:, table.shape[1] - 1 - num_costs : -1].flip(0)])
        highest = costs.amax(dim=0)
        since_high = (costs[1:] < highest / 2).cumprod(dim=0).sum(dim=0)
        parts["history"] = {"highest_cost": highest, "episodes_since_high_cost": since_high} | parts["history"]
        for env in envs:
            env.setdefault("policy_state", torch.zeros(()))


# Format 3 may store the images of a replay chunk frame by frame. A plain table is still a valid chunk.
# Format 4 brings the price, the averaged weights and the certificates.


def _options_to_4(options: Options, retired: Options) -> None:
    _add(options, stagger_episodes=False, noise_free_envs=0, average_last=0.0, check_final_policy=False)
    _add(options, "lagrange_init", lagrange_rule="additive")
    _add(options, "init_std", init_min_std=0.0, std_fade=0.0)
    _add(options, "buffer_size", scale_rewards=False)


# Format 5 brings action masks, recurrent networks and isolated environments.


def _options_to_5(options: Options, retired: Options) -> None:
    _add(options, action_masks=False)
    if options.get("alg") == "cup" and options.get("lagrange_rule") == "price":
        _add(options, projection_factor=None)


def _checkpoint_to_5(content: State) -> None:
    for parts, envs, _ in _Training.within(content):
        parts["history"].setdefault("restarts", 0)
        for env in envs:
            env.setdefault("backlog", 0)


# Format 6 brings the textbook's multipliers and the trackers.


def _options_to_6(options: Options, retired: Options) -> None:
    if options.get("alg") in ("cpo", "pcpo", "p3o"):
        _add(options, cost_horizon=None)


# Format 7 records what the user chose and trusts, how a policy acts, and which episodes terminated.


def _options_to_7(options: Options, retired: Options) -> None:
    if options.get("overspent_reward") == -1:
        options["overspent_reward"] = None  # That default paid for overspending on a task with negative rewards.


def _checkpoint_to_7(content: State) -> None:
    for policy in _policies(content):
        policy.setdefault("samples_actions", False)
        # More kinds of mask are found now, and a policy that was trained without one must not be given one.
        policy["task"].setdefault("ignores_masks", not policy["task"].get("masked"))
    for parts, _, _ in _Training.within(content):
        table = parts["history"]["table"]
        unknown = torch.full_like(table[:, -1:], math.nan)
        parts["history"] |= {"table": torch.cat([table[:, :-1], unknown, table[:, -1:]], 1), "lowest_mean_reward": 0.0}


# Format 8 ends every constrained run with one test of its candidates.


def _options_to_8(options: Options, retired: Options) -> None:
    options.pop("margin_errors", None)
    if options.get("certify") is False:
        options.pop("max_episodes", None)


def _checkpoint_to_8(content: State) -> None:
    for parts, _, num_costs in _Training.within(content):
        parts["repair"] = {"amount": _zeros(num_costs)}
        late = content.pop("late_policies", {"mean": None, "kept": []})
        means = [{"policy": policy, "first_epoch": policy["epoch"]} for policy in late["kept"][:2]]
        if mean := late["mean"]:
            means.insert(0, {"policy": mean, "first_epoch": mean["epoch"] - late["epochs_in_mean"] + 1})
        content["late_means"] = {"means": means}


# Format 9 records the source of each option, and has neither the additive rule nor older ways to scale and sample.

_GAINS = "lagrange_init", "lagrange_max", "lagrange_lr", "lagrange_damping", "pid_kp", "pid_ki", "pid_kd"


def _options_to_9(options: Options, retired: Options) -> None:
    if options.get("alg") == "lag-trpo":
        options["alg"] = "trpo-lag"
    if options.get("env") == "rl_mpi.envs.spread:SafetySpread":
        options["env"] = "rl_mpi.tasks.spread:SafetySpread"
    if options.get("preset") == "release-1":  # All that it stood for is among the options.
        retired["preset"], options["preset"] = "release-1", None
    if (scaling := options.pop("return_scaling", "window")) != "window":
        retired["return_scaling"] = scaling
    options.pop("replay_sampling", None)
    if "buffer_size" not in options or "e_step_kl" in options or "sub_policy_num" in options:
        options.pop("compiled_update", None)
    if "init_std" in options and options.get("entropy_floor") is None:
        options["entropy_floor"] = 0.0

    rule = options.get("lagrange_rule")
    if rule == "additive":
        retired |= {name: options[name] for name in ("lagrange_rule", *_GAINS) if name in options}
        rule = options["lagrange_rule"] = "textbook" if options.get("alg") == "pdo" else "price"
    unused = {"price": _GAINS, "textbook": ("lagrange_damping", "price_ki", "price_kp", "price_kd")}.get(str(rule), ())
    for name in unused:
        if not (name == "lagrange_init" and options.get("multiplier")):
            options.pop(name, None)


def _checkpoint_to_9(content: State) -> None:
    for parts, envs, num_costs in _Training.within(content):
        if scale := parts.get("return_scale"):
            window = {"signal": torch.zeros(0, len(scale["mean"])), "ended": torch.zeros(0, 1, dtype=torch.bool)}
            for env in envs:
                env.setdefault("return_window", window)
        if parts.get("multiplier", {}).keys() == {"value", "integral", "error"}:
            # The additive rule's multiplier goes on as a price, or in pdo as the textbook's, so it gets both states.
            parts["multiplier"] |= _as_price(parts, num_costs) | _no_moments(num_costs)
            parts["multiplier"] |= {"count": 0, "mean_square": _zeros(num_costs)}
            parts["cost_target"] = {"exploring": _no_moments(num_costs), "noise_free": _no_moments(num_costs)}


def _as_price(parts: State, num_costs: int) -> State:
    """The additive λ weighed signals that were each divided by their spread. A price weighs them in their own units."""
    spread = (parts.get("return_scale") or parts["signal_scale"])["variance"].sqrt()
    spread = torch.where(spread > 0, spread, 1.0)
    price = parts["multiplier"]["value"] * spread[:-num_costs].mean() / spread[-num_costs:]
    returns, first_level = parts["history"]["table"][:, 0], -1.5
    return {
        "price": price,
        "level": _zeros(num_costs) + first_level,
        "least_scale": price / math.exp(first_level),
        "lowest_return": returns.mean().item() if len(returns) else math.inf,
        "highest_cost": _zeros(num_costs),
        "returns": _no_moments(1),
        "costs": _no_moments(num_costs),
        "latest_costs": _no_moments(num_costs),
    }


# Format 10 brings held actions, goals that end the bootstrap, the cost head, and exploration noise that fades.


def _options_to_10(options: Options, retired: Options) -> None:
    if options.get("preset") == "tuned":  # All that it stood for is among the options.
        retired["preset"], options["preset"] = "tuned", None
    _add(options, action_repeat=1, goal_ends_bootstrap=False)
    _add(options, "pi_mini_batches", cost_head=0.0)
    _add(options, "noise_std", init_noise_factor=1.0)


def _checkpoint_to_10(content: State) -> None:
    for parts, _, _ in _Training.within(content):
        parts["history"]["scheduled_steps"] = parts["history"]["steps"]


# Format 11 lets TD3's actor follow both twin critics.


def _options_to_11(options: Options, retired: Options) -> None:
    _add(options, "target_noise", actor_follows_twins=False)


# Format 12 brings --cost-limit-range. A run without it has no position, which is the default.


def _options_to_12(options: Options, retired: Options) -> None:
    _add(options, "lagrange_rule", cost_limit_range=None)


# Format 13 brings controllers. A task without one has no such features, which is the default.


def _options_to_13(options: Options, retired: Options) -> None:
    _add(options, controller=None, correction=0.25, shield=False)


def _options_to_14(options: Options, retired: Options) -> None:
    _add(options, dataset=None, observation_columns=[], action_columns=[], cost_columns=["cost"], decimal_comma=False)
    _add(options, **{f"{name}_column": name for name in ("reward", "episode", "terminated", "truncated")})


def _checkpoint_to_14(content: State) -> None:
    if shield := content.get("algorithm", {}).get("replicated", {}).get("shield"):
        zeros = torch.zeros_like(shield["reserve"])
        shield |= {"averted": zeros, "first_costs": zeros.repeat(len(content["algorithm"]["envs"]), 1)}


class _Migration(NamedTuple):
    options: Callable[[Options, Options], None] = lambda options, retired: None
    checkpoint: Callable[[State], None] = lambda content: None
    new_rules: str = ""


_TO_VERSION = {
    2: _Migration(_options_to_2, _checkpoint_to_2),
    3: _Migration(),
    4: _Migration(_options_to_4),
    5: _Migration(_options_to_5, _checkpoint_to_5),
    6: _Migration(_options_to_6),
    7: _Migration(
        _options_to_7,
        _checkpoint_to_7,
        "Costs are counted through all wrappers, --cost-fn sees the task inside them, overspending a budget is never "
        "a gain, and a constrained policy with discrete actions samples them, unless it has --noise-free-envs.",
    ),
    8: _Migration(
        _options_to_8,
        _checkpoint_to_8,
        "With --check-final-policy or --certify, the run aims below its limit by what its test needs, and delivers "
        "the best candidate that passes.",
    ),
    9: _Migration(
        _options_to_9,
        _checkpoint_to_9,
        "An additive multiplier goes on as a price, or in pdo as the textbook's, and a --multiplier is weighed as the "
        "textbook's is. Returns are scaled over windows, and uniform replay is drawn over all ranks.",
    ),
    10: _Migration(_options_to_10, _checkpoint_to_10, "A price has a ceiling, which rises as the run goes on."),
    11: _Migration(
        _options_to_11,
        new_rules="A price allows for episodes that will grow longer, and the run aims up to a third below its "
        "limit if its test can then pass.",
    ),
    12: _Migration(_options_to_12),
    13: _Migration(_options_to_13, new_rules="The cost key terminated counts a termination if info has no such entry."),
    14: _Migration(
        _options_to_14,
        _checkpoint_to_14,
        new_rules="Under a shield, the price sees the cost that the policy would have alone.",
    ),
}
FORMAT_VERSION = max(_TO_VERSION)


def _since(version: int) -> list[_Migration]:
    return [migration for target, migration in _TO_VERSION.items() if version < target]


def migrate_checkpoint(content: State) -> None:
    """Brings the content of any file in checkpoints/ to the present format."""
    for migration in _since(content["format_version"]):
        migration.checkpoint(content)
    content["format_version"] = FORMAT_VERSION


def migrate_config(record: dict[str, Any]) -> None:
    """Brings the content of config.json to the present format. Its provenance still tells the format on disk.

    Options that no longer exist, but that set the run apart as a method, go to the entry `retired` for reports.
    """
    options, stored = record["options"], deepcopy(record["options"])
    for migration in _since(record["provenance"]["format_version"]):
        migration.options(options, record["retired"])
    # What a migration has changed is no edit by the user, and no choice of theirs.
    for name in stored.keys() - options.keys():
        record["checksums"].pop(name, None)
        (record["chosen"] or {}).pop(name, None)
    for name in (name for name in options if name not in stored or stored[name] != options[name]):
        record["checksums"][name] = checksum(options[name])
        if name in (record["chosen"] or {}):
            record["chosen"][name] = options[name]
    if "preset" in record["retired"]:
        record["chosen"] = None


def checksum(value: Any) -> int:
    """What config.json records of each option's value, so that an edit shows."""
    return zlib.crc32(json.dumps(value, sort_keys=True).encode())


def changed_rules(version: int) -> str | None:
    """Returns the sentences with which a resumed run of this format says that today's rules apply to it."""
    rules = [migration.new_rules for migration in _since(version) if migration.new_rules]
    return " ".join([f"This run has format {version}, and goes on under today's rules.", *rules]) if rules else None


def was_trained_here_unrecorded(config_path: Path, version: int) -> bool:
    """Whether this user's job wrote a config.json in this place, in a format that did not record trust in its code.

    A job begins by writing that file and a TensorBoard file whose name holds the time. The kernel notes when a file
    last changed, and neither a copy nor an archive can set that time, so a run from elsewhere fails this test.
    """
    if version < 7:
        with suppress(OSError, ValueError, IndexError):
            config, log = config_path.stat(), config_path.with_name("progress.csv").stat()
            began = max(int(path.name.split(".")[3]) for path in config_path.parent.glob("tb/events.out.tfevents.*"))
            is_unchanged = abs(config.st_ctime_ns - began) <= 30 * 10**9
            return config.st_uid == os.getuid() and is_unchanged and config.st_ctime_ns <= log.st_ctime_ns
    return False
