"""Small algorithms and runs, for tests."""

import csv
import io
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest
import torch

from rl_mpi import fit
from rl_mpi.algorithms.registry import ALGORITHMS, lookup, parse_config
from rl_mpi.cli.command import run_command
from rl_mpi.cli.main import dispatch
from rl_mpi.experience.replay import PrioritisedReplay, Replay
from rl_mpi.experience.rollout import Transition
from rl_mpi.loops.building import build_loop
from rl_mpi.mpi_tools import Group
from rl_mpi.runs.storage.checkpoints import Checkpoints
from rl_mpi.runs.storage.directory import RunDirectory
from rl_mpi.runs.training.data_source import read_dataset
from rl_mpi.tasks.loading import load_task
from tests.logs import COLUMNS

ROOT = Path(__file__).parents[1]
ONLINE_ALGORITHMS = {alg: entry for alg, entry in ALGORITHMS.items() if not entry.config.is_offline}
_SMALL = {
    "num_envs": 4,
    "steps_per_epoch": 64,
    "total_steps": 256,
    "hidden_sizes": (8,),
    "eval_episodes": 4,
    "train_pi_iterations": 3,
    "train_v_iterations": 2,
    "num_mini_batches": 2,
    "pi_mini_batches": 2,
    "unroll_length": 4,
    "warmup_steps": 32,
    "batch_size": 16,
    "buffer_size": 100,
    "updates_per_step": 0.125,
}


def slow(*values):
    """A case of `parametrize` that only `make test-all` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def small(alg, **options):
    """Options that make an epoch of `alg` take milliseconds."""
    config = lookup(alg).config
    task = {"alg": alg, "env": "tests.tasks:Team" if config.multi_agent else "tests.tasks:Drift"}
    if config.is_offline:
        task |= {"env": "tests.logs:Road", "dataset": ROOT / "tests/format_14/road.csv", "cost_limit": 10, **COLUMNS}
    return task | {name: value for name, value in _SMALL.items() if name in config.model_fields} | options


def build(options, group=None, device="cpu"):
    """An algorithm on its task. `loop_of` gives the loop that trains it."""
    config = parse_config(options)
    task = load_task(config.env, config.env_kwargs, config.max_ep_len, options=config)
    dataset, task = read_dataset(config, task, group or Group()) if config.is_offline else (None, task)
    loop = build_loop(config, task, group or Group(), device, dataset)
    loop.algorithm._loop_in_tests = loop
    return loop.algorithm


def loop_of(algorithm):
    return algorithm._loop_in_tests


def trained(options, group=None, epochs=None, device="cpu"):
    algorithm = build(options, group, device)
    for _ in range(epochs or algorithm.config.num_epochs):
        loop_of(algorithm).train_epoch()
    return algorithm


def actions_of(actor, observation, noise=None):
    """What an actor does at the start of an episode, for rows of raw observations."""
    return actor.act(observation, actor.initial_state(len(observation)), noise)[0]


def next_batch(algorithm, steps=16):
    """An on-policy algorithm's [time, env] batch of its next steps."""
    return algorithm.make_batch(loop_of(algorithm).collector.collect(algorithm.make_sampler, steps))


def next_sample(algorithm):
    """An off-policy algorithm's first batch of the present epoch, as `update` gets it."""
    sampler = loop_of(algorithm).make_sampler()
    return algorithm.make_batch(sampler.sample(), sampler.normal_noise)


def family(base):
    return [name for name, entry in ALGORITHMS.items() if issubclass(entry.algorithm, base)]


def weights(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])


def through_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def whole_state(algorithm):
    """Collective. `state_dict`, with the replay archive's chunks."""
    chunks = loop_of(algorithm).replay_archive.chunks(since=0) if loop_of(algorithm).replay_archive else ()
    tables = {(span.start, span.stop): torch.tensor(table) for span, table in chunks if table is not None}
    return loop_of(algorithm).state_dict() | {"chunks": tables}


def restore(algorithm, state):
    """Collective. The inverse of `whole_state`."""
    loop_of(algorithm).load_state_dict(state := through_file(state))
    if loop_of(algorithm).replay_archive:
        spans = [range(*span) for span in algorithm.group.broadcast(list(state["chunks"]))]
        loop_of(algorithm).replay_archive.restore(spans, lambda span: state["chunks"][span.start, span.stop].numpy())


def run(directory, alg="ppo-lag", **options):
    return fit(**small(alg, **options), run_dir=directory, progress="quiet")


def run_cli(*words):
    """The exit status of `python -m rl_mpi` with these words, run in this process."""
    return run_command(dispatch, list(map(str, words)))


def last(directory):
    return leaves(Checkpoints(RunDirectory(directory)).load("last")["algorithm"])


def command(*arguments, ranks=None):
    """Python with these arguments, under a time-out. MPIRUN names another launcher."""
    launcher = [os.environ.get("MPIRUN", "mpirun"), "-np", str(ranks)] if ranks else []
    return ["timeout", "120", *launcher, sys.executable, *map(str, arguments)]


def launch(*arguments, ranks=None, cwd=ROOT, **variables):
    words = command(*arguments, ranks=ranks)
    return subprocess.run(words, capture_output=True, text=True, cwd=cwd, env=os.environ | variables)


def leaves(state, name=""):
    """Nested state as one flat dict that `==` can compare."""
    if isinstance(state, Mapping):
        return {k: v for key, part in state.items() for k, v in leaves(part, f"{name}/{key}").items()}
    return {name: state.tolist() if isinstance(state, torch.Tensor) else state}


def flags(options):
    words = []
    for name, value in options.items():
        words += [f"--{name}", *map(str, value if isinstance(value, tuple) else [value])]
    return words


def progress(directory, times=False):
    rows = csv.DictReader((directory / "progress.csv").read_text().splitlines())
    return [{k: v for k, v in row.items() if times or not k.startswith(("Time", "FPS"))} for row in rows]


def numbered_step(t, envs=2):
    """A transition whose observation is its time and its environment."""
    observation, never = np.float32([[t, env] for env in range(envs)]), np.zeros(envs, bool)
    return Transition(observation, 0 * observation, observation, observation + np.float32([1, 0]), never, never)


def numbered_replay(steps, envs=2, length=64, n_step=1, gamma=(0.9,), alpha=0, group=None):
    spec, layout = load_task("tests.tasks:Drift", {}).spec, {"length": length, "gamma": gamma, "n_step": n_step}
    if alpha:
        replay = PrioritisedReplay(spec, group or Group(), alpha=alpha, epsilon=1e-6, envs=envs, **layout)
    else:
        replay = Replay(spec, envs=envs, **layout)
    for t in range(steps):
        replay.add(numbered_step(t, envs))
    return replay


def assert_close_states(state, expected):
    """Two `leaves` of states differ by no more than a few epochs make of rounding errors."""
    assert list(state) == list(expected)
    for name, value in expected.items():
        if "param_groups" not in name and not name.endswith("/arrays"):  # These hold names.
            np.testing.assert_allclose(np.float64(state[name]), np.float64(value), rtol=1e-2, atol=5e-4, err_msg=name)
