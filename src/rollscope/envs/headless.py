"""Rendering on a machine with no display, without leaving the process's environment variables changed."""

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
_NO_DISPLAY = {"SDL_VIDEODRIVER": "offscreen", "SDL_AUDIODRIVER": "dummy", "MPLBACKEND": "Agg"}
# pygame sets this one when it is first imported, which is often to draw a frame.
_SET_BY_PYGAME = "SDL_VIDEO_X11_WMCLASS"
# Where `mujoco.Renderer` and users' code find the OpenGL context that MuJoCo chose when it was imported.
_MUJOCO_CONTEXT_MODULES = ("mujoco", "mujoco.gl_context", "mujoco.rendering.classic.gl_context")


def _has_display() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def _mujoco_needs_backend() -> bool:
    return "mujoco" in sys.modules and "MUJOCO_GL" not in os.environ and not _has_display()


def _set_drivers() -> dict[str, str]:
    """Set the variables that let an env draw here, other than those that the user has set, and return them."""
    wanted = {"PYGAME_HIDE_SUPPORT_PROMPT": "1"}
    if not _has_display():
        wanted |= _NO_DISPLAY
    if _mujoco_needs_backend() and (backend := _working_mujoco_backend()):
        wanted |= {"MUJOCO_GL": backend, "PYOPENGL_PLATFORM": backend}
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    return added


@contextlib.contextmanager
def drivers() -> Iterator[None]:
    """Let pygame, matplotlib and MuJoCo draw with no screen or sound card, for the length of a block."""
    had_window_class = _SET_BY_PYGAME in os.environ
    added = _set_drivers()
    try:
        with _mujoco_context(added["MUJOCO_GL"]) if "MUJOCO_GL" in added else contextlib.nullcontext():
            yield
    finally:
        for name, value in added.items():
            # A value that the env has set for itself in the meantime is the env's to keep.
            if os.environ.get(name) == value:
                del os.environ[name]
        if not had_window_class:
            os.environ.pop(_SET_BY_PYGAME, None)


def drivers_if(draws: object) -> contextlib.AbstractContextManager[None]:
    """Return `drivers()` for a call that may draw, and a block that does nothing for any other."""
    return drivers() if draws else contextlib.nullcontext()


@contextlib.contextmanager
def _mujoco_context(backend: str) -> Iterator[None]:
    """MuJoCo reads MUJOCO_GL only on import, so the windowed context that it chose then is replaced for a block."""
    modules: list[Any] = [sys.modules.get(name) for name in _MUJOCO_CONTEXT_MODULES]
    chosen = {module: module.GLContext for module in modules if hasattr(module, "GLContext")}

    def headless_context(*args: Any, **kwargs: Any) -> Any:
        return importlib.import_module(f"mujoco.{backend}").GLContext(*args, **kwargs)

    for module in chosen:
        module.GLContext = headless_context
    try:
        yield
    finally:
        for module, context in chosen.items():
            module.GLContext = context


def gives_pictures(render_mode: object) -> bool:
    """Say whether a render mode gives arrays already. Observations may be made from them, so it must be kept."""
    return isinstance(render_mode, str) and ("array" in render_mode or render_mode in ("rgbd_tuple", "state_pixels"))


def ask_for_arrays(inner: Any) -> None:
    """Set an unwrapped env's `render_mode`. Those of gym 0.25 would then draw nothing, and take `mode` instead."""
    takes_mode = hasattr(getattr(inner, "renderer", None), "get_renders")
    if not gives_pictures(getattr(inner, "render_mode", None)) and not takes_mode:
        with contextlib.suppress(AttributeError):
            inner.render_mode = "rgb_array"


def prepare_to_render(env: Any) -> None:
    """Get an env ready to draw into an array. Raises if MuJoCo has no working OpenGL, which could abort the process.

    Call it inside `drivers()`, or the variables that it sets will stay set.
    """
    inner = getattr(env, "unwrapped", env)
    _set_drivers()
    if getattr(inner, "render_mode", None) is None:
        ask_for_arrays(inner)
    if _mujoco_needs_backend() and _draws_with_mujoco(env):
        raise EnvError("MuJoCo has no OpenGL backend here. Install EGL (Debian: libegl1 and libgl1-mesa-dri).")


def _draws_with_mujoco(env: Any) -> bool:
    return any("mujoco_renderer" in attributes(layer) for layer in layers(env))


@functools.cache
def _working_mujoco_backend() -> str | None:
    probe = "import mujoco; context = mujoco.GLContext(8, 8); context.make_current(); context.free()"
    for backend in ("egl", "osmesa"):
        variables = os.environ | {"MUJOCO_GL": backend}
        if subprocess.run([sys.executable, "-c", probe], env=variables, capture_output=True).returncode == 0:
            return backend
    return None
