"""Reading the run that --init-from names."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.algorithms.off_policy.config import OffPolicyConfig
from rl_mpi.algorithms.registry import parse_config
from rl_mpi.core.seeding import Purpose, episode_seed
from rl_mpi.datasets.options import DatasetOptions
from rl_mpi.envs.batch import EnvBatch, closed_unless_broken
from rl_mpi.envs.task import Task, TaskSpec
from rl_mpi.experience.episodes import Episodes
from rl_mpi.mpi_tools import Group
from rl_mpi.networks.actors import Actor
from rl_mpi.policies.episode_runner import EpisodeRunner, with_episode_cap
from rl_mpi.policies.saved import actor_of
from rl_mpi.runs.storage.checkpoints import Checkpoints
from rl_mpi.runs.storage.directory import RunDirectory
from rl_mpi.runs.storage.provenance import code_fingerprints
from rl_mpi.runs.training.warm_start import Source, require_compatible

TRIAL_STEPS, TRIAL_EPISODES = 1000, 4
"""On another task, the source's policy plays at least so much, to show whether its statistics still fit."""
SMALLEST_SHIFT = 0.25
"""A feature whose mean has moved by fewer standard deviations keeps its statistics."""


def config_of_new_run(options: Mapping[str, Any], sources: Mapping[str, str], group: Group) -> AlgorithmConfig:
    """Collective. Returns the config of `options`, with what they take from the run that --init-from names."""
    inherited = group.on_root(lambda: _inherited_options(options))
    inherited_sources = dict.fromkeys(inherited.keys() - options.keys(), "the run of init_from")
    return parse_config(inherited | dict(options), inherited_sources | dict(sources))


def _inherited_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options that a new run takes from the one that --init-from names, unless it gives them itself."""
    config = parse_config(options)
    if not config.init_from or not RunDirectory(config.init_from).exists():
        return {}
    source = parse_config(RunDirectory(config.init_from).read_options())
    if source.is_offline:  # Its policy is imitated on the states of its data.
        return {} if config.dataset else source.model_dump(mode="json", include=set(DatasetOptions.model_fields))
    # The defaults of these differ between the algorithms of a family, and a copied network needs the same values.
    inherited: dict[str, Any] = {} if config.network or source.network else {"activation": source.activation}
    inherited["action_masks"] = source.action_masks
    inherited["action_repeat"] = source.action_repeat
    if isinstance(config, OffPolicyConfig) and isinstance(source, OffPolicyConfig):
        inherited["scale_rewards"] = source.scale_rewards
    return inherited


def read_source(config: AlgorithmConfig, task: Task, *, plays: bool = False) -> Source:
    """Returns the networks in the last checkpoint of the --init-from run, after checking that they fit this run.

    If that run's state_*.pt files have been deleted, the result holds only the actor from its best.pt. With `plays`,
    that run's policy also tries the task, if that is not the one that it was trained on.
    """
    assert config.init_from
    run = RunDirectory(config.init_from)
    source_config = parse_config(run.read_options())
    checkpoints = Checkpoints(run)
    require_compatible(config, source_config)
    saved = checkpoints.load("best" if checkpoints.holds_only_policies() else "last")
    trained_on = TaskSpec.rebuild(saved["policy"]["task"])
    spec = replace(trained_on, observation_offset=task.spec.observation_offset, ignores_masks=False)
    task = task.matched_to(spec)
    is_same_task = (
        all(getattr(config, name) == getattr(source_config, name) for name in ("env", "env_kwargs", "wrappers"))
        and spec.observation_offset == trained_on.observation_offset
        and run.read_code().get("env") == code_fingerprints(config.model_dump(mode="json"), as_imported=True).get("env")
    )
    actor = saved["policy"]["actor"]
    if plays and not is_same_task and config.standardize_obs:
        policy = actor_of(saved["policy"], source_config, trained_on)
        policy.normaliser.shift(trained_on.whole_offset - spec.whole_offset)
        actor = _with_fitting_statistics(policy, task, config.cost_limit).state_dict()
    of_training = saved.get("algorithm", {"replicated": {}, "critics": None})
    # The actor is that of the policy that the run delivers.
    parts = of_training["replicated"] | {"actor": actor}
    return Source(source_config, spec, parts, of_training["critics"], is_of_another_task=not is_same_task)


def _with_fitting_statistics(actor: Actor, task: Task, cost_limit: Sequence[float] | None) -> Actor:
    """Returns the actor with observation statistics that fit another task.

    A feature that lies far away gets new statistics. One that has moved a little may have another origin, or may
    rightly differ, as a speed does. Only playing tells these apart, so it is centred anew if the policy then does
    better.
    """
    seen, centred = _trial(actor, task).observations, deepcopy(actor)
    actor.normaliser.replace_misfits(seen)
    centred.normaliser.replace_misfits(seen, farthest=SMALLEST_SHIFT)
    plain, other = _trial(actor, task), _trial(centred, task)
    is_as_safe = not cost_limit or np.all(other.costs <= np.maximum(plain.costs, cost_limit))
    return centred if is_as_safe and other.reward > plain.reward else actor


class _Trial(NamedTuple):
    observations: np.ndarray
    """[step, feature]"""
    reward: float
    costs: np.ndarray
    """[cost]: like `reward`, the mean of the episodes' sums."""


def _trial(actor: Actor, task: Task) -> _Trial:
    """Plays a few whole episodes."""
    runner, rows, returns, costs = EpisodeRunner(actor, stochastic=True), [], [], []
    with closed_unless_broken(EnvBatch(with_episode_cap(task), 1)) as envs:
        for number in range(TRIAL_STEPS):
            seed = episode_seed(0, Purpose.SELECTION_EPISODE, number)
            rows += [envs.observation[0].copy() for _ in runner.play(envs, [seed])]
            episode = Episodes.running_in(envs)
            returns.append(episode.returns.mean())
            costs.append(episode.costs[0].copy())
            if len(rows) >= TRIAL_STEPS and number + 1 >= TRIAL_EPISODES:
                break
    return _Trial(np.array(rows), float(np.mean(returns)), np.mean(costs, axis=0))
