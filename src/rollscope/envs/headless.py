"""Rendering on a machine with no display."""

import contextlib
import functools
import os
import subprocess
import sys
from typing import Any

from rollscope.errors import EnvError


def _has_display() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def set_drivers() -> None:
    """Let pygame and matplotlib draw with no screen or sound card, unless the user has chosen otherwise."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if not _has_display():
        for name, value in (("SDL_VIDEODRIVER", "dummy"), ("SDL_AUDIODRIVER", "dummy"), ("MPLBACKEND", "Agg")):
            os.environ.setdefault(name, value)


def ask_for_arrays(inner: Any) -> None:
    """Set an unwrapped env's `render_mode`. Those of gym 0.25 would then draw nothing, and take `mode` instead."""
    takes_mode = hasattr(getattr(inner, "renderer", None), "get_renders")
    if getattr(inner, "render_mode", None) != "rgb_array" and not takes_mode:
        with contextlib.suppress(AttributeError):
            inner.render_mode = "rgb_array"


def prepare_to_render(env: Any) -> None:
    """Get an env ready to draw into an array. Raises if MuJoCo has no working OpenGL, which could abort the process."""
    inner = getattr(env, "unwrapped", env)
    set_drivers()
    if getattr(inner, "render_mode", None) is None:
        ask_for_arrays(inner)
    if "MUJOCO_GL" in os.environ or _has_display() or not hasattr(inner, "mujoco_renderer"):
        return
    backend = _working_mujoco_backend()
    if backend is None:
        raise EnvError("MuJoCo has no OpenGL backend here. Install EGL (Debian: libegl1 and libgl1-mesa-dri).")
    os.environ["MUJOCO_GL"] = backend


@functools.cache
def _working_mujoco_backend() -> str | None:
    probe = "import mujoco; context = mujoco.GLContext(8, 8); context.make_current(); context.free()"
    for backend in ("egl", "osmesa"):
        variables = os.environ | {"MUJOCO_GL": backend}
        if subprocess.run([sys.executable, "-c", probe], env=variables, capture_output=True).returncode == 0:
            return backend
    return None
