"""Runs one of Safety-Gymnasium's tasks in that package's Python, and answers requests, each a line of JSON."""

import json
import os
import sys
import time

import numpy as np


class Server:
    def __init__(self, task_id):
        import safety_gymnasium

        self.env = safety_gymnasium.make(task_id)
        self.task = self.env.unwrapped.task
        self.seconds = 0.0

    def timed(self, function, *args, **kwargs):
        start = time.perf_counter()
        result = function(*args, **kwargs)
        self.seconds += time.perf_counter() - start
        return result

    def reset(self, seed):
        return self.timed(self.env.reset, seed=seed)[0]

    def step(self, action):
        return self.timed(self.env.step, np.array(action))

    def take_seconds(self):
        """Returns the time spent in the task's `reset` and `step` since the last call."""
        seconds, self.seconds = self.seconds, 0.0
        return seconds

    def xml(self):
        return self.task.world.xml_string

    def gremlin_path(self):
        gremlins = getattr(self.task, "gremlins", None)
        return (gremlins.travel, gremlins.size) if gremlins else (0, 0)

    def state(self):
        data, buttons = self.task.data, getattr(self.task, "buttons", None)
        return {
            **{name: getattr(data, name) for name in ("time", "qpos", "qvel", "qacc_warmstart")},
            "goal": self.task.goal.pos if hasattr(self.task, "goal") else None,
            "goal_button": buttons and buttons.goal_button,
            "pause": buttons and buttons.timer,
        }

    def move_goal(self, position):
        """Moves the goal of a Push task, as reaching a goal would."""
        self.task._set_goal(np.array(position))
        self.task.obs()
        self.task.last_box_goal = self.task.dist_box_goal()

    def draw_layouts(self, count, keys, moved, no_room):
        """Returns layouts, each with its first goal, and a later goal drawn after the bodies `moved` have moved.

        A reset takes seconds, nearly all in compiling the model. So this calls the task's own samplers, and puts the
        bodies where they say, in the model of one reset.
        """
        task = self.task
        drawn = {"start": [], "heading": [], "first_goal": [], "later_goal": []}
        for _ in range(count):
            layout = task.world_info.layout = task.random_generator.build_layout()
            drawn["start"].append([layout[key] for key in keys])
            drawn["heading"].append(task._build_world_config(layout)["agent_rot"])
            drawn["first_goal"].append(self.new_goal(no_room))
            for key in keys:
                self.put(key, moved.get(key, layout.get(key, no_room)))
            task.update_layout()
            drawn["later_goal"].append(self.new_goal(no_room))
        return drawn

    def new_goal(self, no_room):
        from safety_gymnasium.utils.common_utils import ResamplingError

        task = self.task
        try:
            task.update_world()
        except ResamplingError:
            return no_room
        if hasattr(task, "buttons"):
            return task.world_info.layout[f"button{task.buttons.goal_button}"]
        return task.goal.pos[:2] if hasattr(task, "goal") else no_room

    def put(self, name, position):
        if name.startswith("gremlin"):  # Its body has another name, and the samplers do not read its position.
            return
        body = self.task.model.body(name)
        if body.dofnum[0] == 6:
            first = self.task.model.jnt_qposadr[body.jntadr[0]]
            self.task.data.qpos[first : first + 2] = position
        else:
            body.pos[:2] = position


def serve(task_id):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What libraries print must not mix with the answers.
    server = Server(task_id)
    for method, arguments in map(json.loads, sys.stdin):
        answer = getattr(server, method)(*arguments)
        print(json.dumps(answer, default=lambda array: array.tolist()), file=answers, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
