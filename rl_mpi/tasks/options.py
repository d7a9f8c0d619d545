"""The options that say how an environment is wrapped, read and run."""

from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rl_mpi.config.options import Importable, Natural, Options
from rl_mpi.user_code.names import name_of


def _keys(value: Any) -> Any:
    """A key stays as it is typed. Only the task can tell whether a comma belongs to it, or separates two keys."""
    return () if value is None else [value] if isinstance(value, str) else value


def _distinct_and_printable(keys: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(keys)) < len(keys):
        raise ValueError("a key is given twice; keep one")
    if not all(key and key.isprintable() for key in keys):
        raise ValueError("a key must be one line of text")
    return keys


def _wrapper_names(value: Any) -> Any:
    entries = value if isinstance(value, list | tuple) else () if value is None else [value]
    names: list[Any] = []
    for name in map(name_of, entries):
        names += name.replace(",", " ").split() if isinstance(name, str) and "(" not in name else [name]
    return names


Keys = Annotated[
    tuple[str, ...], Field(max_length=100), BeforeValidator(_keys), AfterValidator(_distinct_and_printable)
]


class TaskOptions(Options):
    cost_keys: Keys = ()
    """The entries of info to read as costs, in place of info["cost"]. They name the costs too. True counts as 1, and an
    entry that a step lacks as 0. The key a.b also stands for info["a"]["b"]. The key terminated is 1 when the task
    terminates, unless info has such an entry."""
    allow_unseen_keys: bool = False
    """Train although a key of --cost-keys has not appeared in the first random steps."""
    cost_fn: Importable | None = None
    """module:NAME of a function that gives a step's cost, or a vector of costs, in place of info["cost"]. It is called
    as NAME(observation, action, next_observation, info), for every step of the task inside all wrappers."""
    log_info: Keys = ()
    """Entries of info to sum over each episode, for the columns Info/KEY and for evaluations."""
    wrappers: Annotated[tuple[str, ...], BeforeValidator(_wrapper_names)] = ()
    """Wrappers for the environment, innermost first. Each is module:NAME, or module:NAME(arguments) with plain values
    as its arguments."""
    controller: Importable | None = None
    """module:NAME of your own controller. NAME(env) must give an object with act(observation), and with reset() if it
    has a state. Training starts from it, and learns a correction of its actions."""
    action_masks: bool = True
    """Take only the discrete actions that the task's action mask allows, if it gives one."""
    vector_entry_point: bool = False
    """Use the vector simulator that is registered for the task's id, in place of single copies."""
    isolate_envs: bool = False
    """Give each environment a process of its own. They then step side by side, and the run is saved in every epoch."""
    max_env_restarts: Natural = 0
    """How often in one job, over all ranks, an environment that raises, dies or passes --env-timeout is started again.
    A number above 0 implies --isolate-envs."""

    is_new_run: ClassVar[bool] = True
    """A run that exists must open, so it gets only a warning for some faults that a new run is refused for."""

    @model_validator(mode="after")
    def _refuse_options_that_clash(self) -> "TaskOptions":
        if self.cost_keys and self.cost_fn:
            raise ValueError("Give --cost-keys or --cost-fn, not both. The function can read info itself.")
        if self.allow_unseen_keys and not self.cost_keys:
            raise ValueError("--allow-unseen-keys has no effect without --cost-keys.")
        return self

    @property
    def isolates_envs(self) -> bool:
        return self.isolate_envs or self.max_env_restarts > 0

    @property
    def reads_state(self) -> bool:
        """Whether a team's `state()` is read, where it has one."""
        return False

    @property
    def expected_costs(self) -> int:
        """How many costs the other options speak of. The task has that many, even if random steps show none."""
        return 0

    @property
    def needs_single_steps(self) -> bool:
        """Whether a built-in task has to be stepped through its Gymnasium interface, one copy at a time."""
        return any([self.cost_keys, self.cost_fn, self.log_info, self.wrappers, self.controller, self.isolates_envs])

    def for_existing_run(self, **changes: Any) -> "TaskOptions":
        """These options with `changes`, for a run whose task was checked when it began."""
        options = {name: getattr(self, name) for name in TaskOptions.model_fields}
        facts = {"with_state": self.reads_state, "num_costs": self.expected_costs}
        return _OfExistingRun.parse(options | facts | changes)


class _OfExistingRun(TaskOptions):
    with_state: bool
    num_costs: int

    is_new_run: ClassVar[bool] = False

    @property
    def reads_state(self) -> bool:
        return self.with_state

    @property
    def expected_costs(self) -> int:
        return self.num_costs
