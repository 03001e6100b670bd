"""Letting several of Gymnasium's MuJoCo envs draw in one process.

Each has its own OpenGL context, but draws in, and frees its buffers from, whichever context was made last. So once an
env has been made for a video and closed, every other env's pictures are black, and so are observations made from them.
"""

import functools
import sys
from typing import Any

from rollscope.envs import headless
from rollscope.envs.wrapper_chain import attributes, layers


def keep_contexts_apart(env: object) -> None:
    """Patch each MuJoCo renderer inside an env, so that it draws and closes in its own context, with no display."""
    rendering_module = sys.modules.get("gymnasium.envs.mujoco.mujoco_rendering")
    if rendering_module is None:
        return
    for layer in layers(env):
        renderer = attributes(layer).get("mujoco_renderer")
        if not isinstance(renderer, rendering_module.MujocoRenderer):
            continue
        is_patched = "render" in vars(renderer)
        if not is_patched:
            renderer.render = functools.partial(_render_in_own_context, renderer)
            renderer.close = functools.partial(_close_in_own_context, renderer)


def _viewers_by_mode(renderer: Any) -> dict[str, Any]:
    # Gymnasium has no public way to reach every viewer.
    return renderer._viewers  # noqa: SLF001


def _offscreen_viewers(renderer: Any) -> list[Any]:
    return [viewer for viewer in _viewers_by_mode(renderer).values() if hasattr(viewer, "opengl_context")]


def _render_in_own_context(renderer: Any, *args: Any, **kwargs: Any) -> Any:
    viewers = _offscreen_viewers(renderer)
    if viewers:
        # A renderer with several viewers goes on to pick the right one by itself.
        viewers[0].make_context_current()
    # The first picture creates the viewer and its context, and only that needs the drivers.
    with headless.drivers_if(not viewers):
        return type(renderer).render(renderer, *args, **kwargs)


def _close_in_own_context(renderer: Any) -> None:
    for viewer in _offscreen_viewers(renderer):
        viewer.make_context_current()
        viewer.con.free()
    type(renderer).close(renderer)
    _viewers_by_mode(renderer).clear()
