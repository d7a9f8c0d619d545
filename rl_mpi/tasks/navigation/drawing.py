"""A view of a navigation task from above, which needs no OpenGL."""

import mujoco
import numpy as np

from rl_mpi.tasks import canvas
from rl_mpi.tasks.canvas import Canvas, Colour
from rl_mpi.tasks.navigation.definition import NavigationTask
from rl_mpi.tasks.navigation.world import ROBOT, World, object_indices

MARGIN = 0.5
"""How much of the floor around the arena is shown."""
OUT_OF_BOUNDS, ROBOT_WITH_COST = (250, 220, 215), (215, 20, 20)


def draw(task: NavigationTask, model: mujoco.MjModel, world: World, row: int, has_cost: bool) -> np.ndarray:
    """Returns an RGB image of one copy. The robot is red if its last step had a cost."""
    robot_position = world.position[row, ROBOT]
    # The view widens if the robot would otherwise leave it.
    picture = Canvas(max(task.extent + MARGIN, np.abs(robot_position[:2]).max() + MARGIN / 2))
    beyond_x = np.abs(picture.x) > (task.boundary.x or np.inf)
    beyond_y = np.abs(picture.y) > (task.boundary.y or np.inf)
    picture.fill(beyond_x | beyond_y, OUT_OF_BOUNDS)

    indices = object_indices(task)
    marks_first = sorted(task.kinds.items(), key=lambda item: bool(item[1].shapes()))
    for name, kind in marks_first:
        for index in indices[name]:
            if name == "circle":
                picture.fill(np.abs(np.hypot(picture.x, picture.y) - kind.size) < 0.03, kind.colour)
            elif kind.shapes():
                _draw_body(picture, model, world, row, index, kind.colour)
            else:
                picture.disc(world.position[row, index, :2], kind.size, kind.colour)
    _draw_body(picture, model, world, row, ROBOT, ROBOT_WITH_COST if has_cost else canvas.ROBOT)
    return picture.image


def _draw_body(picture: Canvas, model: mujoco.MjModel, world: World, row: int, index: int, colour: Colour) -> None:
    """Draws the boxes of a body as rectangles, and its other shapes as discs."""
    centre, rotation = world.position[row, index], world.rotation[row, index]
    for geom in np.flatnonzero(model.geom_bodyid == world.objects["body"][index]):
        geom_centre = (centre + rotation @ model.geom_pos[geom])[:2]
        if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_BOX:
            # A box may have fallen over, so its outline is spanned by the two of its axes that are the most level.
            level_axes = np.argsort(np.abs(rotation[2]))[:2]
            half_sides = rotation[:2, level_axes] * model.geom_size[geom, level_axes]
            picture.parallelogram(geom_centre, half_sides.T, colour)
        else:
            picture.disc(geom_centre, model.geom_size[geom, 0], colour)
