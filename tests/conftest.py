import gc

import hypothesis
import pytest
import threadpoolctl
import torch

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)
threadpoolctl.threadpool_limits(1)


def pytest_collection_finish():
    gc.freeze()  # Spares every later collection a search of all that has been imported.


@pytest.fixture(autouse=True)
def _seeded_torch():
    torch.manual_seed(0)
