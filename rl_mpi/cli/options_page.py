"""The manual's page of options, which is made from the config classes and their recipes."""

from collections import defaultdict
from collections.abc import Collection
from itertools import product

from gymnasium.spaces import Box, Dict, Discrete

from rl_mpi.algorithms.actor_learner.config import ActorLearnerConfig
from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.algorithms.off_policy.config import OffPolicyConfig
from rl_mpi.algorithms.off_policy.deterministic import DeterministicConfig
from rl_mpi.algorithms.offline.base import OfflineConfig
from rl_mpi.algorithms.on_policy.base import OnPolicyConfig
from rl_mpi.algorithms.on_policy.sgd import SGDConfig
from rl_mpi.algorithms.on_policy.trust_region import TrustRegionConfig
from rl_mpi.algorithms.registry import ALGORITHMS
from rl_mpi.algorithms.stochastic_config import StochasticConfig
from rl_mpi.cli.doctor import DoctorCommand
from rl_mpi.cli.evaluate import EvaluateCommand
from rl_mpi.cli.export import ExportCommand
from rl_mpi.cli.flags import default_text, description, value_text
from rl_mpi.cli.play import PlayCommand
from rl_mpi.cli.report import ReportCommand
from rl_mpi.cli.sweep import SweepCommand
from rl_mpi.cli.train import TrainCommand
from rl_mpi.cli.tune import TuneCommand
from rl_mpi.config.formulas import Formula, Recipe, Situation
from rl_mpi.config.options import Options, flag
from rl_mpi.config.recipes import FITTED
from rl_mpi.constraints.config import ConstraintConfig, LagrangianConfig
from rl_mpi.envs.task import TaskSpec
from rl_mpi.runs.evaluation.comparison import ComparisonConfig

_COMMANDS: dict[str, type[Options]] = {
    "train": TrainCommand,
    "evaluate": EvaluateCommand,
    "compare": ComparisonConfig,
    "sweep": SweepCommand,
    "tune": TuneCommand,
    "report": ReportCommand,
    "play": PlayCommand,
    "export": ExportCommand,
    "doctor": DoctorCommand,
}
_VARIANTS = ("-lag", "-pid")
_GROUPS: dict[str, type[Options]] = {
    "all algorithms": AlgorithmConfig,
    "constrained algorithms": ConstraintConfig,
    "algorithms with a multiplier": LagrangianConfig,
    "on-policy and actor-learner algorithms": StochasticConfig,
    "on-policy algorithms": OnPolicyConfig,
    "first-order algorithms": SGDConfig,
    "trust regions": TrustRegionConfig,
    "actor-learners": ActorLearnerConfig,
    "off-policy algorithms": OffPolicyConfig,
    "offline algorithms": OfflineConfig,
    "deterministic off-policy algorithms": DeterministicConfig,
}
_INTRODUCTION = """# Options

This page is made by `rl-mpi list --options`. An option takes its value from the last of four layers that has one: the
default in these tables, a [recipe](#recipes) or `--preset`, the file of `--config`, and the flags. `rl-mpi train
--dry-run` prints each value of a run with its source, and so does the run's `config.json`."""
_ON_ALGORITHMS = """A star includes an algorithm's variants, so `ppo*` stands for `ppo`, `ppo-lag` and `ppo-pid`. The
first default holds where no other is named. A dagger (†) says that a recipe may replace it."""
_ON_RECIPES = """A recipe holds the defaults that depend on the task or on the size of the run. A subclass has the
recipes of its parent, except for a default that it declares itself. A later row wins over an earlier one. The *steered*
algorithms are those with a multiplier, and `ipo`, `crpo`, `c-trpo`, `cvpo` and `macpo`. `→ 32 (0.1M-1M)` means that a
value moves geometrically from its default to 32 as `--total-steps` grows from 0.1M to 1M."""


def options_page() -> str:
    """Returns the options of all commands and algorithms as Markdown. This is the text of docs/options.md."""
    sections = [_INTRODUCTION]
    for name, command in _COMMANDS.items():
        rows = [
            _row(option, default_text(command, option), description(command, option)) for option in command.model_fields
        ]
        sections += [f"## {name}", _table("| Option | Default | Meaning |", rows)]
    sections += ["## Algorithms", _ON_ALGORITHMS]
    for title, rows in _option_rows().items():
        sections += [f"### For {title}", _table("| Option | Default | Meaning |", rows)]
    sections += ["## Recipes", _ON_RECIPES, _table("| Recipe | Of | Applies if | Sets |", _recipe_rows())]
    return "\n\n".join(sections)


def _option_rows() -> dict[str, list[str]]:
    """Returns the rows of the options, by the group of algorithms that has them."""
    # For each option's name and description, the algorithms that have each default.
    uses: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for alg, entry in ALGORITHMS.items():
        for name in entry.config.model_fields:
            uses[name, description(entry.config, name)][default_text(entry.config, name)].append(alg)
    rows: dict[str, list[str]] = {title: [] for title in (*_GROUPS, "some algorithms")}
    for (name, meaning), by_default in sorted(uses.items()):
        algs = [alg for own in by_default.values() for alg in own]
        has_recipe = name in FITTED.values or any(ALGORITHMS[alg].config.recipes_of(name) for alg in algs)
        *others, usual = sorted(by_default, key=lambda default: len(by_default[default]))
        defaults = [usual + (" †" if has_recipe else "")]
        defaults += [f"{default} in {_names(by_default[default])}" for default in reversed(others)]
        if (scope := _names(algs)) not in rows:
            scope, meaning = "some algorithms", f"{meaning} For {scope}."
        rows[scope].append(_row(name, "; ".join(defaults), meaning))
    return rows


def _recipe_rows() -> list[str]:
    users: dict[Recipe, list[str]] = defaultdict(list)
    for alg, entry in ALGORITHMS.items():
        for base in reversed(entry.config.__mro__):
            for recipe in vars(base).get("recipes", ()):
                if alg not in users[recipe] and _may_apply(recipe, entry.config):
                    users[recipe].append(alg)
    rows = []
    for recipe, algs in [*users.items(), (FITTED, list(ALGORITHMS))]:
        values = (
            f"`{flag(name)}` {value.text if isinstance(value, Formula) else value_text(value)}"
            for name, value in recipe.values.items()
        )
        rows.append(f"| {recipe.name} | {_names(algs)} | {recipe.when} | {'; '.join(values)} |")
    return rows


def _may_apply(recipe: Recipe, config: type[AlgorithmConfig]) -> bool:
    """Whether the recipe sets some option of the config on some kind of task."""
    if not any(name in config.model_fields and recipe in config.recipes_of(name) for name in recipe.values):
        return False
    options = {name: field.default for name, field in config.model_fields.items()}
    for actions, steps, hold, dataset in product((Box(-1, 1), Discrete(2)), (20, 1000), (1, 2), (None, "log.csv")):
        options |= {"action_repeat": hold, "dataset": dataset}
        seen, taken = (Dict(agent=space) if config.multi_agent else space for space in (Box(-1, 1), actions))
        spec = TaskSpec(seen, taken, 1, None, steps, config.multi_agent, batched=True, ends_early=True)
        if recipe.applies(Situation(config, spec, 1, options.__getitem__)):
            return True
    return False


def _table(header: str, rows: list[str]) -> str:
    return "\n".join([header, "|---" * (header.count("|") - 1) + "|", *rows])


def _row(name: str, default: str, meaning: str) -> str:
    escaped = meaning.replace("|", r"\|").replace("<", r"\<").replace("][", r"]\[")
    return f"| `{flag(name)}` | {default} | {escaped} |"


def _names(algs: Collection[str]) -> str:
    """Returns some algorithms in few words, such as "off-policy algorithms, `ppo*`"."""
    for title, base in _GROUPS.items():
        if set(algs) == {alg for alg, entry in ALGORITHMS.items() if issubclass(entry.config, base)}:
            return title
    names, rest = [], list(algs)
    for (title, base), only_steered in product(_GROUPS.items(), (False, True)):
        configs = {alg: entry.config for alg, entry in ALGORITHMS.items() if issubclass(entry.config, base)}
        members = {alg for alg, config in configs.items() if config.steers_cost or not only_steered}
        if members <= set(algs) and len(members & set(rest)) > 3:
            names.append(f"steered {title.removeprefix('all ')}" if only_steered else title)
            rest = [alg for alg in rest if alg not in members]
    starred = [alg for alg in rest if all(alg + suffix in rest for suffix in _VARIANTS)]
    covered = {alg + suffix for alg in starred for suffix in _VARIANTS}
    return ", ".join(names + [f"`{alg}*`" if alg in starred else f"`{alg}`" for alg in rest if alg not in covered])
