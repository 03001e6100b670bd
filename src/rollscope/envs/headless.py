"""Rendering on a machine with no display, without leaving the process's environment variables changed.

The *drivers* here are the variables that choose how pygame, matplotlib and MuJoCo draw.
"""

import contextlib
import functools
import importlib
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from rollscope.envs.wrapper_chain import attributes, layers
from rollscope.errors import EnvError

# SDL's `dummy` video driver would do for pygame, but highway-env draws nothing under it, observations included.
_NO_DISPLAY_VARIABLES = {"SDL_VIDEODRIVER": "offscreen", "SDL_AUDIODRIVER": "dummy", "MPLBACKEND": "Agg"}
# pygame sets this variable when it is first imported, which is often to draw a frame.
_SET_BY_PYGAME = "SDL_VIDEO_X11_WMCLASS"
# Where `mujoco.Renderer` and users' code find the OpenGL context class that MuJoCo chose when it was imported.
_MUJOCO_CONTEXT_MODULES = ("mujoco", "mujoco.gl_context", "mujoco.rendering.classic.gl_context")
# The render modes that give arrays, other than those with "array" in their names.
_OTHER_ARRAY_MODES = ("rgbd_tuple", "state_pixels")


@contextlib.contextmanager
def drivers() -> Iterator[None]:
    """Let pygame, matplotlib and MuJoCo draw with no screen or sound card, inside a `with` statement."""
    had_pygame_variable = _SET_BY_PYGAME in os.environ
    added = _set_driver_variables()
    try:
        if "MUJOCO_GL" in added:
            with _mujoco_backend_replaced(added["MUJOCO_GL"]):
                yield
        else:
            yield
    finally:
        for name, value in added.items():
            # A value that the env has set for itself in the meantime is the env's to keep.
            if os.environ.get(name) == value:
                del os.environ[name]
        if not had_pygame_variable:
            os.environ.pop(_SET_BY_PYGAME, None)


def drivers_if(may_draw: object) -> contextlib.AbstractContextManager[None]:
    """Return `drivers()` if `may_draw` is true, and otherwise a context manager that does nothing."""
    return drivers() if may_draw else contextlib.nullcontext()


def gives_pictures(render_mode: object) -> bool:
    """Say whether a render mode gives arrays already. Such a mode must be kept, as observations may come from it."""
    return isinstance(render_mode, str) and ("array" in render_mode or render_mode in _OTHER_ARRAY_MODES)


def ask_for_arrays(unwrapped_env: Any) -> None:
    """Set an env's `render_mode` to "rgb_array", unless it gives arrays already."""
    if gives_pictures(getattr(unwrapped_env, "render_mode", None)):
        return
    # The envs of gym 0.25 would draw nothing once this is set. They are asked with `render(mode=...)` instead.
    is_from_gym_0_25 = hasattr(getattr(unwrapped_env, "renderer", None), "get_renders")
    if is_from_gym_0_25:
        return
    # It may be a read-only property.
    with contextlib.suppress(AttributeError):
        unwrapped_env.render_mode = "rgb_array"


def prepare_to_render(env: Any) -> None:
    """Get an env ready to draw into an array. Call it inside `drivers()`, or the variables that it sets will stay set.

    Raises:
        EnvError: If the env draws with MuJoCo, and no OpenGL backend works. Trying could abort the process.
    """
    unwrapped_env = getattr(env, "unwrapped", env)
    _set_driver_variables()
    if getattr(unwrapped_env, "render_mode", None) is None:
        ask_for_arrays(unwrapped_env)
    if _mujoco_lacks_backend() and _draws_with_mujoco(env):
        raise EnvError("MuJoCo has no OpenGL backend here. Install EGL (Debian: libegl1 and libgl1-mesa-dri).")


def _has_display() -> bool:
    if sys.platform != "linux":
        return True
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def _set_driver_variables() -> dict[str, str]:
    """Set the variables that let an env draw here, and return them. Those that are set already are left alone."""
    wanted = {"PYGAME_HIDE_SUPPORT_PROMPT": "1"}
    if not _has_display():
        wanted |= _NO_DISPLAY_VARIABLES
    if _mujoco_lacks_backend():
        backend = _working_mujoco_backend()
        if backend is not None:
            wanted |= {"MUJOCO_GL": backend, "PYOPENGL_PLATFORM": backend}

    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    return added


def _mujoco_lacks_backend() -> bool:
    """Say whether MuJoCo is in use, with neither a display nor a backend that does without one."""
    return "mujoco" in sys.modules and "MUJOCO_GL" not in os.environ and not _has_display()


def _draws_with_mujoco(env: object) -> bool:
    return any("mujoco_renderer" in attributes(layer) for layer in layers(env))


@functools.cache
def _working_mujoco_backend() -> str | None:
    """Return an OpenGL backend that needs no display. Each is tried in a new process, which a broken one may abort."""
    program = "import mujoco; context = mujoco.GLContext(8, 8); context.make_current(); context.free()"
    for backend in ("egl", "osmesa"):
        variables = os.environ | {"MUJOCO_GL": backend}
        trial = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True)
        if trial.returncode == 0:
            return backend
    return None


@contextlib.contextmanager
def _mujoco_backend_replaced(backend: str) -> Iterator[None]:
    """Have MuJoCo make its OpenGL contexts with another backend, inside a `with` statement.

    Setting MUJOCO_GL is not enough. MuJoCo reads that only on import, when it chose a context that needs a window.
    """
    modules: list[Any] = [sys.modules.get(name) for name in _MUJOCO_CONTEXT_MODULES]
    original_classes = {module: module.GLContext for module in modules if hasattr(module, "GLContext")}

    def make_headless_context(*args: Any, **kwargs: Any) -> Any:
        return importlib.import_module(f"mujoco.{backend}").GLContext(*args, **kwargs)

    for module in original_classes:
        module.GLContext = make_headless_context
    try:
        yield
    finally:
        for module, original_class in original_classes.items():
            module.GLContext = original_class
