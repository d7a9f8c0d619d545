"""Loading the task of a run that exists already, so that it is read as it was in training."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rl_mpi.envs.task import Task, TaskSpec
from rl_mpi.errors import UsageError
from rl_mpi.tasks.loading import EnvFactory, load_task
from rl_mpi.tasks.options import TaskOptions


def load_trained_task(
    name: str,
    kwargs: Mapping[str, Any],
    max_ep_len: int | None,
    factory: EnvFactory | None,
    options: TaskOptions,
    trained_on: TaskSpec,
    *,
    rendered: bool = False,
    of_data: bool = False,
) -> Task:
    """Does what `load_task` does, and refuses a task that a policy which was `trained_on` that spec cannot play.

    `of_data` says that the run had no task, so that its spec is what its data set showed.
    """
    options = options.for_existing_run(action_masks=options.action_masks and not trained_on.ignores_masks)
    task = load_task(name, kwargs, max_ep_len, factory, rendered=rendered, options=options)
    if not of_data:
        return task.matched_to(trained_on)
    require_like_data(task, trained_on)
    own, recorded = task.spec.single_agent_actions.space, trained_on.single_agent_actions.space
    if isinstance(own, Box):
        recorded = Box(*np.clip([recorded.low, recorded.high], own.low, own.high).astype(own.dtype), dtype=own.dtype)
    # The policy's actions are decoded by the data's range, while the simulators keep their own space.
    task = task.with_spec(observation_offset=())
    return replace(task, spec=replace(task.spec, action_space=recorded))


def require_like_data(task: Task, trained_on: TaskSpec) -> None:
    """A policy that has learned without a task knows only the sizes of its data, and the range of the actions in it."""
    spec, recorded = task.spec, trained_on.single_agent_actions
    now, then = (spec.observation_size, spec.num_costs), (trained_on.task_observation_size, trained_on.num_costs)
    if now != then or spec.multi_agent:
        raise UsageError(
            f"{task.name} has {now[0]} features and {now[1]} costs, and the run's data has {then[0]} and {then[1]}."
        )
    rising = np.arange(1, recorded.size + 1, dtype=np.float32)  # This decodes to the highest action.
    codec, extremes = spec.single_agent_actions, recorded.decode(np.array([-rising, rising]))
    is_alike = codec.discrete == recorded.discrete and codec.space.shape == recorded.space.shape
    if not (is_alike and codec.allows(extremes.reshape(2, -1)).all()):
        raise UsageError(
            f"The run's data has actions in {recorded.space}, and {task.name} takes {codec.space}. Train with --env, "
            "which gives the policy the task's own actions."
        )
