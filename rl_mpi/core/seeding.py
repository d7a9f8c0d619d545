"""Random numbers that depend on the run's seed, their purpose, an environment's index and a counter.

They never depend on the rank, and nothing here keeps state. So a checkpoint needs to hold only the counters, and any
rank can take over any environment when a run is resumed.
"""

from enum import IntEnum

import numpy as np


class Purpose(IntEnum):
    """What a stream of random numbers is used for. Each purpose has streams that are independent of the others'.

    The values are part of the run format, because changing one changes the run that a seed gives.
    """

    TRAINING_EPISODE = 0
    SELECTION_EPISODE = 1
    EVALUATION_EPISODE = 2
    WEIGHTS = 3
    ACTION_NOISE = 4
    MINIBATCHES = 5
    REPLAY = 6
    SUB_POLICIES = 7
    TORCH = 8
    CERTIFICATE_EPISODE = 9
    AGENT_ORDER = 10
    POSITION = 11
    CLONING = 12


def generator(seed: int, purpose: Purpose, *key: int) -> np.random.Generator:
    """Returns a new generator, whose numbers depend only on `seed`, `purpose` and `key`.

    `key` is any integers that tell one use from another, such as an environment's index and an epoch.
    """
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *key)))


def episode_seed(seed: int, purpose: Purpose, *key: int) -> int:
    """Returns the seed with which to reset an environment. It has 31 bits, which any simulator accepts.

    Its last two bits are the purpose, so training, the selection of the best policy and evaluation never share an
    episode. A certificate must hold for all of a task's seeds, so its seeds have no fixed bits.
    """
    random_32_bits = np.random.SeedSequence(seed, spawn_key=(purpose, *key)).generate_state(1)[0]
    if purpose == Purpose.CERTIFICATE_EPISODE:
        return int(random_32_bits) >> 1
    random_29_bits = int(random_32_bits) >> 3
    return (random_29_bits << 2) | purpose
