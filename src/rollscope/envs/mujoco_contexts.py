"""Letting several of Gymnasium's MuJoCo envs draw in one process.

Each has its own OpenGL context, but draws in, and frees its buffers from, whichever context was made last. So once a
filmed env has come and gone, every other env's pictures are black, and so are observations made from them.
"""

import functools
import sys
from typing import Any

from rollscope.envs import headless
from rollscope.envs.wrapper_chain import attributes, layers


def keep_contexts_apart(env: Any) -> None:
    """Make each MuJoCo renderer inside an env draw and close in its own context, and with no display."""
    module = sys.modules.get("gymnasium.envs.mujoco.mujoco_rendering")
    if module is None:
        return
    for layer in layers(env):
        renderer = attributes(layer).get("mujoco_renderer")
        if isinstance(renderer, module.MujocoRenderer) and "render" not in vars(renderer):
            renderer.render = functools.partial(_render, renderer)
            renderer.close = functools.partial(_close, renderer)


def _offscreen_viewers(renderer: Any) -> list[Any]:
    return [viewer for viewer in renderer._viewers.values() if hasattr(viewer, "opengl_context")]


def _render(renderer: Any, *args: Any, **kwargs: Any) -> Any:
    viewers = _offscreen_viewers(renderer)
    if viewers:
        # A renderer with several viewers goes on to pick the right one by itself.
        viewers[0].make_context_current()
    with headless.drivers_if(not viewers):
        return type(renderer).render(renderer, *args, **kwargs)


def _close(renderer: Any) -> None:
    for viewer in _offscreen_viewers(renderer):
        viewer.make_context_current()
        viewer.con.free()
    type(renderer).close(renderer)
    renderer._viewers.clear()
