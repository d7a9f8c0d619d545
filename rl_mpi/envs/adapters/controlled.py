"""The adapter of a task with --controller, in which each copy has a controller of its own."""

from copy import deepcopy
from typing import Any

import numpy as np

from rl_mpi.envs.adapters.global_random import OwnRandomness
from rl_mpi.envs.adapters.gymnasium_adapter import GymnasiumAdapter
from rl_mpi.envs.adapters.info import InfoReader
from rl_mpi.envs.adapters.step_results import RESULTS
from rl_mpi.envs.controller import Controller
from rl_mpi.envs.task import TaskSpec
from rl_mpi.envs.watchdog import simulator_call
from rl_mpi.errors import UsageError

TRIAL_STEPS = 10


class ControlledAdapter(GymnasiumAdapter):
    """Appends to each observation the action that the controller proposes for it."""

    def __init__(self, controller: str, envs: list[Any], spec: TaskSpec, reader: InfoReader) -> None:
        super().__init__(envs, spec, reader)
        own_envs = (env._env if isinstance(env, OwnRandomness) else env for env in envs)
        with simulator_call:
            self.controllers = [Controller(controller, env, spec.single_agent_actions) for env in own_envs]

    def idle_controller(self) -> Controller:
        """The first copy's controller, for use on another plant. It is refused if it reads the state of its own."""
        env, controller, proposed = self._envs[0], self.controllers[0], []
        seen: list[Any] = []
        result = env.reset(seed=0)
        controller.reset()
        while len(seen) < TRIAL_STEPS and not (seen and RESULTS["single"].has_ended(result)):
            seen.append(deepcopy(result[0]))
            proposed.append(controller.propose(result[0]))
            result = env.step(self.each_action(self._spec.actions.decode(proposed[-1][None]))[0])
        env.reset(seed=1)
        controller.reset()
        if not np.allclose(list(map(controller.propose, seen)), proposed, atol=1e-3):
            raise UsageError(
                "The controller gave other actions for the same observations, so it may read the state of its "
                "environment. Pass the one that it is to control, as in load_policy(run, env=plant)."
            )
        return controller

    def _observe_first(self, row: int, observation: Any, info: Any) -> np.ndarray:
        self.controllers[row].reset()
        return self._observe(row, observation, info)

    def _observe(self, row: int, observation: Any, info: Any) -> np.ndarray:
        # The features are read first, because a controller may write into the observation.
        features = super()._observe(row, observation, info).copy()
        return np.concatenate([features, self.controllers[row].propose(observation)])
