"""Playing whole episodes with a policy that does not learn."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from rl_mpi.core.seeding import Purpose, episode_seed, generator
from rl_mpi.envs.batch import EnvBatch, closed_unless_broken
from rl_mpi.envs.task import Task, TaskSpec, episode_cap
from rl_mpi.errors import UsageError
from rl_mpi.experience.episodes import Episodes
from rl_mpi.mpi_tools.group import Group, share_of
from rl_mpi.networks.actors import Actor
from rl_mpi.policies.recording import Recorder

POLICY_BATCH_SIZE = 8
"""How many rows the policy is given at once, with zeros in the rows that no episode uses.

The rounding of a float32 matrix product depends on the batch size. With a fixed size, an episode is the same however
many others are played beside it.
"""
LONGEST_EPISODE = 100_000
"""The number of steps after which an episode without any time limit is taken to be endless."""


class PlayedEpisodes(NamedTuple):
    """The result of `EpisodeRunner.episodes`."""

    episodes: Episodes
    cut_short: int
    """How many of the episodes the time limit ended, although the simulator would have gone on."""
    failed: np.ndarray
    """For each episode, whether its isolated simulator failed. Its figures then reach only up to that step."""

    @classmethod
    def none(cls, spec: TaskSpec) -> "PlayedEpisodes":
        return cls(Episodes.none(spec), 0, np.zeros(0, dtype=bool))

    def followed_by(self, more: "PlayedEpisodes") -> "PlayedEpisodes":
        episodes = Episodes(np.concatenate([self.episodes.table, more.episodes.table]), self.episodes.spec)
        return PlayedEpisodes(episodes, self.cut_short + more.cut_short, np.concatenate([self.failed, more.failed]))


@dataclass(frozen=True)
class EpisodeRunner:
    """Plays seeded episodes with a fixed policy.

    With `stochastic`, actions are sampled as in training. `observation_noise` and `action_noise` are the standard
    deviations of normal noise that is added to the observations and the actions, to test robustness.
    """

    actor: Actor
    stochastic: bool = False
    observation_noise: float = 0
    action_noise: float = 0
    recorder: Recorder | None = None

    def episodes(
        self, task: Task, group: Group, *, count: int, seed: int, purpose: Purpose, copies: int, first: int = 0
    ) -> PlayedEpisodes:
        """Collective. Plays `count` episodes, and returns all of them on every rank.

        The episodes and their order are the same on any number of ranks. They are numbered from `first`, and are
        divided among the ranks in blocks of `POLICY_BATCH_SIZE`. This rank keeps at most `copies` environments open. If
        that is 0, the other ranks play its share.
        """
        active_ranks = [rank for rank, rank_copies in enumerate(group.all_gather(copies)) if rank_copies]
        num_blocks = math.ceil(count / POLICY_BATCH_SIZE)
        blocks = share_of(num_blocks, active_ranks.index(group.rank), len(active_ranks)) if copies else range(0)
        tables = [Episodes.none(task.spec).table]
        cut_short, failed = 0, [np.zeros(0)]
        if blocks:
            with closed_unless_broken(EnvBatch(task, min(copies, len(blocks) * POLICY_BATCH_SIZE))) as envs:
                for numbers in _episode_groups(blocks, count, len(envs.rows)):
                    seeds = [episode_seed(seed, purpose, first + number) for number in numbers]
                    for _ in self.play(envs, seeds, first_place=numbers.start % POLICY_BATCH_SIZE):
                        pass
                    tables.append(Episodes.running_in(envs).table[: len(numbers)])
                    cut_short += envs.cut_short[: len(numbers)].sum()
                    failed.append(envs.failed[: len(numbers)].astype(float))
        all_episodes = Episodes(group.concatenate(np.concatenate(tables)), task.spec)
        if task.restarts:
            task.restarts.share(group)
            group.on_root(task.restarts.require_allowed)
        return PlayedEpisodes(all_episodes, int(group.sum(cut_short)), group.concatenate(np.concatenate(failed)) > 0)

    def play(self, envs: EnvBatch, seeds: Sequence[int], first_place: int = 0) -> Iterator[None]:
        """Plays one episode for each seed, in the first rows of `envs`, which afterwards hold the returns and costs.

        This is a generator that yields before each step, so that the caller can draw a frame. The policy is always
        given whole batches of `POLICY_BATCH_SIZE` rows, in which these episodes take the places from `first_place` on.
        """
        spec = envs.task.spec
        playing = envs.rows[: len(seeds)]  # The rows of `envs` whose episodes have not ended.
        envs.reset_all(playing.tolist(), seeds)
        playing = playing[~envs.failed[playing]]
        num_batches = math.ceil((first_place + len(seeds)) / POLICY_BATCH_SIZE)
        num_places = num_batches * POLICY_BATCH_SIZE

        @cache
        def generators(*kind: int) -> list[np.random.Generator]:
            """Each episode has a random generator for each kind of noise, so that one kind never changes another."""
            return [generator(seed, Purpose.ACTION_NOISE, *kind) for seed in seeds]

        def normal(rngs: Sequence[np.random.Generator], size: int) -> np.ndarray:
            noise = np.zeros((num_places, size), dtype=np.float32)
            noise[first_place + playing] = [rngs[row].standard_normal(size) for row in playing]
            return noise

        states = [self.actor.initial_state(POLICY_BATCH_SIZE) for _ in range(num_batches)]
        chosen = np.zeros((len(seeds), spec.actions.size), dtype=np.float32)
        while len(playing):
            steps = envs.lengths[playing[0]]
            if spec.max_ep_len is None and steps >= LONGEST_EPISODE:
                raise UsageError(
                    f"An episode of {envs.task.name} has not ended in {LONGEST_EPISODE} steps; set --max-ep-len."
                )
            yield
            if steps % spec.action_repeat == 0:
                observation = np.zeros((num_places, spec.observation_size), dtype=np.float32)
                observation[first_place + playing] = envs.observation[playing]
                if self.observation_noise:
                    size = spec.task_observation_size  # This leaves out the remaining budget that --saute appends.
                    observation[:, :size] += self.observation_noise * normal(generators(1), size)
                noise = normal(generators(), spec.actions.size) if self.stochastic else None
                chosen[playing] = self._act(observation, states, noise, first_place + playing)
            actions = chosen[playing]
            if self.action_noise:
                if not spec.multi_agent:  # A Gaussian's mean may lie beyond the bounds, where noise would be lost.
                    actions = actions.clip(*np.array(spec.single_agent_actions.unclipped_range))
                actions = actions + self.action_noise * normal(generators(2), spec.actions.size)[first_place + playing]
            step = self.recorder.step(envs, actions, playing) if self.recorder else envs.step(actions, playing)
            playing = playing[~(step.terminated | step.truncated)]

    @torch.inference_mode()
    def _act(
        self, observation: np.ndarray, states: list[torch.Tensor], noise: np.ndarray | None, places: np.ndarray
    ) -> np.ndarray:
        """Returns the actions in these ascending `places`, and advances the `states` of the batches that hold them."""
        batch_of_place, place_in_batch = np.divmod(places, POLICY_BATCH_SIZE)
        batches, position = np.unique(batch_of_place, return_inverse=True)
        actions = []
        for batch in batches.tolist():
            rows = slice(batch * POLICY_BATCH_SIZE, (batch + 1) * POLICY_BATCH_SIZE)
            own_noise = None if noise is None else torch.from_numpy(noise[rows])
            chosen, states[batch] = self.actor.act(torch.from_numpy(observation[rows]), states[batch], own_noise)
            actions.append(chosen.numpy())
        return np.array(actions)[position, place_in_batch]


def _episode_groups(blocks: range, count: int, copies: int) -> Iterator[range]:
    """Yields the numbers of the episodes to play side by side: at most `copies`, as whole blocks or within one."""
    blocks_at_once = max(copies // POLICY_BATCH_SIZE, 1)
    for block in blocks[::blocks_at_once]:
        end = min(min(block + blocks_at_once, blocks.stop) * POLICY_BATCH_SIZE, count)
        for start in range(block * POLICY_BATCH_SIZE, end, copies):
            yield range(start, min(start + copies, end))


def with_episode_cap(task: Task) -> Task:
    """Returns the task with `episode_cap` as its time limit."""
    return replace(task, spec=replace(task.spec, max_ep_len=episode_cap(task.spec)))
