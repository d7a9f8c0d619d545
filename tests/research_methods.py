"""Methods that use the research API, for the tests of it in one process and on several ranks."""

import re

import numpy as np
import torch

from rl_mpi import extend
from tests.helpers import ROOT

EXAMPLES = ["log_barrier:LogBarrier", "state_multiplier:StateMultiplier", "cost_critic_penalty:PenalisedTD3"]


def _methods_in_the_guide():
    """Each block of docs/extending.md that is a method without its class."""
    blocks = re.findall(r"```python\n(def .*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)
    for block in blocks:
        namespace = {"torch": torch, **vars(extend)}
        exec(
            f"class Snippet({'CPO' if 'Surrogates' in block else 'PPO'}):\n" + re.sub("(?m)^", "    ", block), namespace
        )
        yield namespace["Snippet"]


Shaped, OwnLoop, Alternating, WithModel = _methods_in_the_guide()
SNIPPETS = [f"{__name__}:{name}" for name in ("Shaped", "OwnLoop", "Alternating", "WithModel")]


def _with_own_parts(base):
    class WithOwnParts(base):
        """Fits a network of its own to the observations, counts its updates, and logs both."""

        def build(self):
            super().build()
            model = torch.nn.Linear(
                self.spec.task_observation_size if self.config.is_offline else self.spec.observation_size, 1
            )
            with torch.no_grad():
                model.bias += self.group.rank  # Which add_network must undo.
            self.model = self.add_network("model", model)
            self.model_optimiser = self.add_optimiser("model_optimiser", model.parameters())
            self.saved_state |= {"updates": 0, "seen": np.zeros(1), "epochs": torch.zeros(())}

        def update(self, experience):
            observation = experience.observation.flatten(end_dim=-2)
            error = self.mean_over_ranks(self.model(observation)) - 1
            self.model_optimiser.minimise(error.square(), count=len(observation), lr=0.05)
            self.saved_state["updates"] += 1
            self.saved_state["seen"] += self.sum_over_ranks(torch.ones(len(observation))).item()
            self.log("Model/Error", error)
            return super().update(experience) | {"Model/Updates": self.saved_state["updates"]}

        def after_epoch(self):
            self.saved_state["epochs"] += 1

    return WithOwnParts


STOCK = [name for name in extend.__all__ if f"{name}Config" in extend.__all__ and name != "Constraint"]
globals().update({f"Own{name}": _with_own_parts(getattr(extend, name)) for name in STOCK})
SUBCLASSES = [f"{__name__}:Own{name}" for name in STOCK]
