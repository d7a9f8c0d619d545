"""The user's own controller, which --controller names."""

import inspect
from typing import Any

import numpy as np

from rl_mpi.envs.spaces import ActionCodec
from rl_mpi.envs.values import shown
from rl_mpi.errors import UsageError
from rl_mpi.user_code.names import imported


class Controller:
    """Calls the object that NAME(env) gives, and checks its actions."""

    def __init__(self, name: str, env: Any, codec: ActionCodec) -> None:
        self._name, self._codec = name, codec
        make = imported(name, "--controller")
        try:
            inspect.signature(make).bind(env)
        except TypeError as error:
            raise UsageError(f"--controller {name} must take the environment as its one argument: {error}.") from None
        self._own = make(env)
        if not callable(getattr(self._own, "act", None)):
            raise UsageError(
                f"--controller {name} gave a {type(self._own).__name__}. Called with the environment, it must return "
                "an object with the method act(observation)."
            )

    def reset(self) -> None:
        if hasattr(self._own, "reset"):
            self._own.reset()

    def propose(self, observation: Any) -> np.ndarray:
        """The controller's action for a raw observation, as a flat action of the networks."""
        action = self._own.act(observation)
        flat = self._codec.encode(action)
        if flat is None:
            raise UsageError(
                f"--controller {self._name} gave {shown(action)}, which is no action of {self._codec.space}."
            )
        return flat
