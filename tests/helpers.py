"""Small algorithms and runs, for tests."""

import csv
import io
from collections.abc import Mapping

import torch

from rl_mpi.algorithms.registry import ALGORITHMS, lookup, parse_config
from rl_mpi.envs.loading import load_task
from rl_mpi.mpi_tools import Group

_SMALL = {
    "num_envs": 4,
    "steps_per_epoch": 64,
    "total_steps": 256,
    "hidden_sizes": (8,),
    "eval_episodes": 4,
    "train_pi_iterations": 3,
    "train_v_iterations": 2,
    "num_mini_batches": 2,
}


def small(alg, **options):
    """Options that make an epoch of `alg` take milliseconds."""
    fields = lookup(alg).config.model_fields
    return {"alg": alg, "env": "tests.tasks:Drift"} | {k: v for k, v in _SMALL.items() if k in fields} | options


def build(options, group=None):
    config = parse_config(options)
    task = load_task(config.env, config.env_kwargs, config.max_ep_len)
    return lookup(config.alg).algorithm(config, task, group or Group())


def trained(options, group=None, epochs=None):
    algorithm = build(options, group)
    for _ in range(epochs or algorithm.config.num_epochs):
        algorithm.train_epoch()
    return algorithm


def family(base):
    return [name for name, entry in ALGORITHMS.items() if issubclass(entry.algorithm, base)]


def weights(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])


def through_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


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
