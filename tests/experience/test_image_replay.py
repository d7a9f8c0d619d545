"""Replay keeps images as bytes and each frame once, and gives back exactly what it was given."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from rl_mpi.envs.task import TaskSpec
from rl_mpi.experience.replay import Replay
from rl_mpi.experience.replay_archive import ReplayArchive, unpacked
from rl_mpi.experience.rollout import Transition
from rl_mpi.mpi_tools import Group

STACK = spaces.Box(0, 255, (4, 8, 8), np.uint8)
MIXED = spaces.Tuple([spaces.Box(-1, 1, (3,)), spaces.Box(0, 255, (8, 9, 3), np.uint8), spaces.Discrete(2), STACK])


def replay_of(space, length, n_step=1):
    spec = TaskSpec(space, spaces.Box(-1, 1, (2,)), num_costs=0, cost_limit=None, max_ep_len=None)
    return Replay(spec, envs=2, length=length, gamma=[0.9], n_step=n_step)


def transition(observation, next_observation, rng):
    ended = rng.random(2) < 0.2
    return Transition(observation, *(rng.random((2, n), np.float32) for n in (2, 1)), next_observation, ended, ended)


@given(st.integers(0, 2**32), st.integers(1, 9), st.integers(1, 25), st.integers(1, 3), st.sampled_from([0, 0.5, -300]))
def test_it_returns_what_a_buffer_of_plain_rows_does(seed, length, steps, n_step, late_offset):
    rng, size = np.random.default_rng(seed), spaces.flatdim(MIXED)
    compact, plain = replay_of(MIXED, length, n_step), replay_of(spaces.Box(-1, 1, (size,)), length, n_step)
    views = rng.integers(256, size=(12, size)).astype(np.float32)  # So few that frames come back.
    for t in range(steps):
        step = transition(*(views[rng.integers(12, size=2)] + late_offset * (t > 12) for _ in range(2)), rng)
        compact.add(step), plain.add(step)
    items = rng.integers(len(plain), size=8)
    torch.testing.assert_close(compact.read(items)[:5], plain.read(items)[:5], rtol=0, atol=0)

    archive = ReplayArchive(compact, Group(), num_envs=2)
    ((span, table),) = archive.chunks(since=0)
    np.testing.assert_array_equal(unpacked(archive.packed(table)), plain.rows_at(np.array(span)))


@pytest.mark.parametrize("steps", [50, 500])
def test_a_stack_of_frames_takes_one_frame_of_bytes_for_a_step(steps):
    rng, replay = np.random.default_rng(0), replay_of(STACK, length=100)
    film = rng.integers(256, size=(2, steps + 4, 64)).astype(np.float32)
    for t in range(steps):
        replay.add(transition(film[:, t : t + 4].reshape(2, -1), film[:, t + 1 : t + 5].reshape(2, -1), rng))
    (pool,) = replay._table._pools
    assert len(pool) == 2 * (min(steps, 100) + 4)
    assert (pool._frames.dtype, len(pool._frames)) == (torch.uint8, 212)
    assert replay._table._rows.shape == (200, 3)
