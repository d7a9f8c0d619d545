"""The adapter for single-agent environments with Gymnasium's API."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rl_mpi.envs.adapters import declared_spaces
from rl_mpi.envs.adapters.base import Adapter, Outcome
from rl_mpi.envs.adapters.info import InfoReader, has_met_goal
from rl_mpi.envs.adapters.observations import flat_reader
from rl_mpi.envs.adapters.step_results import RESULTS
from rl_mpi.envs.adapters.wrappers import declared_mask
from rl_mpi.envs.task import TaskSpec
from rl_mpi.envs.values import as_numbers, read_flag, read_reward, shown
from rl_mpi.errors import UsageError

_STEP_FORMATS = (
    "It must return (observation, reward, terminated, truncated, info), six values with the cost third, "
    "or gym's (observation, reward, done, info)."
)
_SEQUENCES = (tuple, list)
_INFO_TYPES = (dict, Mapping, type(None))


class GymnasiumAdapter(Adapter):
    """Copies of a Gymnasium environment.

    Its `step` may return Gymnasium's five values, Safety-Gymnasium's six, of which the cost is the third, or the old
    gym's four. With five or four values, the cost is `info["cost"]`.
    """

    def __init__(self, envs: list[Any], spec: TaskSpec, reader: InfoReader) -> None:
        super().__init__(envs, spec, reader)
        self._flatten = flat_reader(spec, reader.task_warnings)
        self._reads_masks = reader.reads_masks
        self._declared_masks: dict[int, Callable[[], Any] | None] = {}

    @staticmethod
    def declared_spec(env: Any) -> TaskSpec:
        observations = declared_spaces.observation_space(getattr(env, "observation_space", None))
        actions = declared_spaces.action_space(getattr(env, "action_space", None))
        return TaskSpec(observations, actions, num_costs=0, cost_limit=None, max_ep_len=None)

    def reset(self, row: int, seed: int) -> np.ndarray:
        result = self._envs[row].reset(seed=seed)
        if not (isinstance(result, _SEQUENCES) and len(result) == 2 and isinstance(result[1], _INFO_TYPES)):
            raise UsageError(f"reset() returned {shown(result)}. It must return (observation, info), with a dict last.")
        self._check_action_space(row)
        if self._reads_masks:
            self._declared_masks[row] = declared_mask(self._envs[row])
        return self._observe_first(row, *result)

    def step_one(self, row: int, action: Any) -> Outcome:
        result = self._envs[row].step(action)
        if not isinstance(result, _SEQUENCES):
            raise UsageError(f"step() returned {shown(result)}. {_STEP_FORMATS}")
        if not 4 <= len(result) <= 6:
            raise UsageError(f"step() returned {len(result)} values. {_STEP_FORMATS}")
        if not isinstance(result[-1], _INFO_TYPES):
            raise UsageError(f"step() gave {shown(result[-1])} as the info, which must be a dict. {_STEP_FORMATS}")
        if self._task_warnings.probing:
            _refuse_misplaced_cost(result)
            self._check_action_space(row)
        if result[-2] is not False or result[-3] is not False:  # The episode may have ended.
            result = RESULTS["single"].at_episode_end(result)
        if len(result) == 5:
            observation, reward, terminated, truncated, info = result
        elif len(result) == 6:
            observation, reward, cost, terminated, truncated, info = result
            info = {**(info or {}), "cost": cost}
        else:
            observation, reward, done, info = result
            truncated = info is not None and read_flag(info.get("TimeLimit.truncated"), "`TimeLimit.truncated`")
            terminated = read_flag(done, "`done`") and not truncated
        reader = self._reader
        # The usual types are let through without a call, because this runs for every step of every copy.
        return (
            self._observe(row, observation, info),
            reward if type(reward) is float else read_reward(reward),
            reader.cost(info),
            terminated if type(terminated) is bool else read_flag(terminated, "`terminated`"),
            truncated if type(truncated) is bool else read_flag(truncated, "`truncated`"),
            reader.logged(info) if reader.log_info or self._task_warnings.probing else None,
            has_met_goal(info),
        )

    def _observe_first(self, row: int, observation: Any, info: Any) -> np.ndarray:
        return self._observe(row, observation, info)

    def _observe(self, row: int, observation: Any, info: Any) -> np.ndarray:
        features = self._flatten(observation)
        if not self._reads_masks:
            self._reader.refuse_late_mask(info)
            return features
        mask = self._reader.mask(self._spec.single_agent_actions, observation, info, self._declared_masks[row])
        return np.concatenate([features, mask])

    def _check_action_space(self, row: int) -> None:
        self._require_same_actions(row, self._envs[row].action_space, self._spec.action_space, "action_space")


def _refuse_misplaced_cost(result: Any) -> None:
    """Raises a UsageError if `step` seems to have returned a cost where `terminated` or `truncated` belongs.

    A cost of 0.0 or 1.0 would pass for a flag, so the types of the neighbouring values decide.
    """
    # One letter for each value between the reward and the info: NumPy's "b" for a bool, "f" for a float, and so on.
    arrays = [as_numbers(value) for value in result[2:-1]]
    kinds = "".join("?" if array is None else array.dtype.kind for array in arrays)
    if len(result) == 5 and kinds[0] == "f" and kinds[1] != "f" and "cost" not in (result[4] or {}):
        raise UsageError(
            f"step() gave {shown(result[2])} as `terminated`, which must be True or False. "
            "A cost goes third of six values, not of five."
        )
    if kinds == "bbf":
        raise UsageError(
            f"step() gave {shown(result[4])} as `truncated`, which must be True or False. "
            "A cost goes third of six values, not fifth."
        )
