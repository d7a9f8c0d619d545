"""SafetySpread-v0, which is mpe2's simple_spread with the collisions moved from the reward into the cost."""

import math
from typing import Any

from mpe2 import simple_spread_v4
from pettingzoo.utils import BaseParallelWrapper


class SafetySpread(BaseParallelWrapper):
    """A team of agents must cover some landmarks. Each pair of agents that overlap costs the team 1 in each step."""

    cost_limit = 0.25

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(simple_spread_v4.parallel_env(local_ratio=0, **kwargs))
        self.cost_bound = math.comb(len(self.possible_agents), 2) * self.unwrapped.max_cycles

    def step(self, actions: dict[str, Any]) -> Any:
        *outcome, _ = self.env.step(actions)
        agents = self.unwrapped.world.agents
        collide = self.unwrapped.scenario.is_collision
        infos = {}
        for agent in agents:
            collisions = sum(collide(agent, other) for other in agents if other is not agent)
            infos[agent.name] = {"cost": collisions / 2}  # The two agents of a pair share its cost.
        return *outcome, infos
