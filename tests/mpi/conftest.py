"""These tests run on every rank of one job: `make test-mpi`."""

import pytest

from rl_mpi.mpi_tools import world


@pytest.fixture
def group():
    assert world().size > 1, "start these tests with mpirun"
    return world()


@pytest.fixture
def shared_path(group, tmp_path):
    """pytest gives each rank a `tmp_path` of its own."""
    return group.broadcast(tmp_path)
