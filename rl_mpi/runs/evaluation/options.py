"""The options of the commands which use a saved policy."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field

from rl_mpi.algorithms.config import MOST_EVALUATION_EPISODES
from rl_mpi.algorithms.configured_task import configured_task
from rl_mpi.config.options import Count, JsonObject, Natural, NonNegative, Options, PerCost, Real, Seconds
from rl_mpi.constraints.claim import ClaimOptions
from rl_mpi.envs.task import Task, TaskSpec
from rl_mpi.errors import UsageError
from rl_mpi.policies.saved import SavedPolicy
from rl_mpi.runs.storage.trust import TASK_CODE
from rl_mpi.tasks.loading import EnvFactory
from rl_mpi.tasks.trained import load_trained_task


class WatchedOptions(Options):
    """The option of the watchdog, which ends a job whose environment hangs."""

    env_timeout: Seconds | None = 600.0
    """End the job if a single call to an environment takes this many seconds. 0 turns the check off."""


class CheckpointOptions(Options):
    """The options that choose one of a run's saved policies, and how it acts."""

    checkpoint: Annotated[str, Field(coerce_numbers_to_str=True)] = "last"
    """Which saved policy to use: last, best, certified, or the number of an epoch that --keep-freq kept."""
    stochastic: bool | None = None
    """Sample actions as in training, or with --no-stochastic take the deterministic one. Unset, the policy acts as it
    was trained to: a constrained one with discrete actions samples them."""
    cost_limit: PerCost | None = None
    """For a run with --cost-limit-range, use the best policy that was shown to keep this limit. Unset, it is the lowest
    of that range. A policy of caps takes any limit."""


class PlayedOptions(CheckpointOptions):
    """The options of the commands that play episodes with a saved policy."""

    max_ep_len: Count | None = None
    """Truncate episodes at this many steps, instead of at the run's --max-ep-len."""
    env: str | None = None
    """The function that makes the task, as module:NAME. It is needed if the run was trained with a function that could
    not be imported by name, or with no task.
    """
    env_kwargs: JsonObject = {}  # noqa: RUF012 - pydantic copies defaults.
    """A JSON object of keyword arguments for the environment. They override those that the run was trained with."""
    isolate_envs: bool | None = None
    """Give each environment a process of its own. Unset, it is as in the run."""
    max_env_restarts: Natural | None = None
    """How often an environment that fails is started again. Unset, it is as in the run."""

    def load_task(
        self, saved: SavedPolicy, factory: EnvFactory | None = None, *, rendered: bool = False, num_costs: int = 0
    ) -> Task:
        """Returns the task that `saved` was trained on, with the changes that these options ask for.

        The task has `num_costs` if it reports none in its first steps.
        """
        config = saved.config
        saved.require_trusted(*(name for name in TASK_CODE if name != "env" or not (factory or self.env)))
        changes = self.model_dump(include={"isolate_envs", "max_env_restarts"}, exclude_none=True)
        if self.isolate_envs is False:
            changes.setdefault("max_env_restarts", 0)
        options = config.for_existing_run(**changes, num_costs=saved.spec.num_costs or num_costs)
        name, kwargs = self.env or config.env, config.env_kwargs | self.env_kwargs
        max_ep_len = self.max_ep_len or config.max_ep_len
        if not (name or factory):
            raise UsageError("This run has learned from a data set alone, and knows no task to play. Give --env.")
        ways = {"rendered": rendered, "of_data": not config.env}
        task = load_trained_task(name, kwargs, max_ep_len, factory, options, saved.spec, **ways)
        task = configured_task(task, config.model_copy(update={"cost_limit": saved.cost_limit}))
        return replace(task, spec=replace(task.spec, has_position=False))  # The saved actor adds its own.


class EvaluationConfig(WatchedOptions, ClaimOptions, PlayedOptions):
    """The options of the evaluate command."""

    episodes: Annotated[Count, Field(le=MOST_EVALUATION_EPISODES)] | None = None
    """How many episodes to play. Unset, at least 128 are played, and then more until the verdict is decided."""
    seed: Natural | None = None
    """The seed of the episodes. Whatever its value, the episodes are not ones that training used. Unset, it is that of
    the test which this evaluation continues, or else 0."""
    out: Path | None = None
    """The folder for the evaluation's files. By default, an evaluation of the last checkpoint, on the run's task and
    against the run's limit, replaces the one in the run directory unless that has more episodes. Any other evaluation
    gets a folder of its own inside the run directory.
    """
    cost_limit: PerCost | None = None
    """The cost limit that the verdict is about, instead of the one that the run was trained with. For a run with
    --cost-limit-range, or of caps, it also chooses the policy."""
    save_episodes: Path | None = None
    """Also write the steps that are played, and each episode's seed, into this new HDF5 file."""
    same_code: bool = False
    """Treat the task as the one that the run was trained on, even though its code has changed."""
    observation_noise: NonNegative = 0.0
    """The standard deviation of normal noise that is added to the observations, in their own units."""
    action_noise: NonNegative = 0.0
    """The standard deviation of normal noise that is added to continuous actions, which are scaled to [-1, 1]."""

    certify: bool = False
    """Play fresh episodes until they prove that the policy keeps the limit, and write certificate.json in place of an
    evaluation. Without a proof, the exit status is 3."""
    confidence: Annotated[Real, Field(ge=0.5, lt=1)] = 0.95
    """Without --episodes, the confidence of the test. By default it is that of the run."""
    max_episodes: Annotated[Count, Field(le=MOST_EVALUATION_EPISODES)] | None = None
    """Without --episodes, the test ends once it has so many episodes in all. Unset, 10,000 are added at most."""

    @property
    def is_testing(self) -> bool:
        return self.episodes is None

    def require_fit(self, spec: TaskSpec) -> None:
        """Raises a `UsageError` if these options cannot be applied to the task."""
        self.refuse_unused_claim_options(because="with --episodes")
        if self.certify:
            self.refuse_changed("episodes", because="with --certify, which plays up to --max-episodes")
        if self.save_episodes and spec.multi_agent:
            raise UsageError("--save-episodes writes the arrays of one agent, and this task has a team.")
        if spec.has_controller:
            self.refuse_changed(
                "observation_noise", "action_noise", because="on a controller; add the noise in the task"
            )
        if self.action_noise and any(codec.discrete for codec in spec.agent_actions):
            raise UsageError("--action-noise is for continuous actions; --stochastic samples discrete ones.")

    def with_claim_of(self, saved: SavedPolicy, changes: dict[str, Any]) -> Self:
        """Returns these options with the run's own confidence and bound, unless they give one or change the task."""
        inherited = {"confidence"} | (set() if self.cost_bound or changes else {"cost_bound"})
        inherited -= {"confidence"} & self.model_fields_set
        return self.model_copy(update=saved.config.model_dump(include=inherited))
