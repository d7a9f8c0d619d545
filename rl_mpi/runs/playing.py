"""Playing whole episodes with a policy that does not learn."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from rl_mpi.envs.batch import EnvBatch, closed_unless_broken
from rl_mpi.envs.task import Task
from rl_mpi.errors import UsageError
from rl_mpi.experience.episodes import Episodes
from rl_mpi.mpi_tools import Group
from rl_mpi.networks.actors import Actor
from rl_mpi.seeding import Purpose, episode_seed, generator

BLOCK = 8
"""Episodes played side by side. A float32 product depends on its batch size, so this never varies."""
LONGEST_EPISODE = 100_000
"""Steps after which an episode without any time limit is taken to be endless."""


@dataclass(frozen=True)
class Player:
    actor: Actor
    stochastic: bool = False
    observation_noise: float = 0
    action_noise: float = 0

    def episodes(self, task: Task, group: Group, *, count: int, seed: int, purpose: Purpose) -> Episodes:
        """Collective. The same `count` episodes, in the same order, on any number of ranks."""
        tables = [Episodes.none(task.spec).table]
        if blocks := group.share(math.ceil(count / BLOCK)):
            with closed_unless_broken(EnvBatch(task, BLOCK)) as envs:
                for block in blocks:
                    numbers = range(block * BLOCK, min((block + 1) * BLOCK, count))
                    for _ in self.play(envs, [episode_seed(seed, purpose, number) for number in numbers]):
                        pass
                    tables.append(Episodes.running_in(envs).table[: len(numbers)])
        return Episodes(group.concatenate(np.concatenate(tables)), task.spec)

    def play(self, envs: EnvBatch, seeds: Sequence[int]) -> Iterator[None]:
        """One episode for each seed, in the first rows of `envs`. Yields before each step."""
        spec, playing = envs.task.spec, envs.rows[: len(seeds)]
        for row, seed in enumerate(seeds):
            envs.reset(row, seed)
        streams = [[generator(seed, Purpose.ACTION_NOISE, *key) for seed in seeds] for key in ((), (1,), (2,))]

        def normal(stream: int, size: int) -> np.ndarray:
            noise = np.zeros((len(envs.rows), size), dtype=np.float32)
            noise[playing] = [streams[stream][row].standard_normal(size) for row in playing]
            return noise

        while len(playing):
            if spec.max_ep_len is None and envs.lengths[playing[0]] >= LONGEST_EPISODE:
                raise UsageError(
                    f"An episode of {envs.task.name} has not ended in {LONGEST_EPISODE} steps; set --max-ep-len."
                )
            yield
            observation = envs.observation.copy()
            if self.observation_noise:
                observation[:, : spec.sensed_size] += self.observation_noise * normal(1, spec.sensed_size)
            noise = torch.from_numpy(normal(0, spec.actions.size)) if self.stochastic else None
            with torch.inference_mode():
                actions = self.actor.act(torch.from_numpy(observation), noise).numpy()
            if self.action_noise:
                if not spec.multi_agent:  # A Gaussian's mean may lie beyond the bounds, where noise would be lost.
                    actions = actions.clip(*np.array(spec.solo_actions.reach))
                actions = actions + self.action_noise * normal(2, spec.actions.size)
            step = envs.step(actions[playing], playing)
            playing = playing[~(step.terminated | step.truncated)]
