"""A controller as the algorithm of a run that learns nothing, so that every command can use it as a policy."""

from typing import Any

from rl_mpi.algorithms.base import PolicyGradientAlgorithm
from rl_mpi.algorithms.config import AlgorithmConfig
from rl_mpi.config.options import NonNegative
from rl_mpi.envs.task import TaskSpec
from rl_mpi.networks.correcting import IdleActor

NAME = "controller"


class ControllerConfig(AlgorithmConfig):
    correction: NonNegative = 0.0

    @property
    def is_testing(self) -> bool:
        """Its evaluations test it, and take their cost bound from here."""
        return bool(self.cost_bound)


class ControllerAlone(PolicyGradientAlgorithm):
    config: ControllerConfig

    @classmethod
    def make_actor(cls, config: ControllerConfig, spec: TaskSpec) -> IdleActor:
        return IdleActor(spec)

    def build(self) -> None:
        """There is nothing else."""

    def learn(self, experience: Any) -> None:
        raise NotImplementedError("A controller learns nothing.")
