"""Rendering an env in a way that leaves the rest of its episode as it would have been."""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rollscope.envs import headless
from rollscope.envs.mujoco_contexts import keep_contexts_apart
from rollscope.envs.wrapper_chain import attributes, layers
from rollscope.utils import seeding


def render_undisturbed(env: Any, render: Callable[[], Any]) -> Any:
    """Return `render()`, called with the drivers that `env` needs. Any random numbers that it draws are put back."""
    # A deep copy of an env, or one that was made elsewhere, has not been through the factory.
    keep_contexts_apart(env)
    with headless.drivers(), _generators_restored(env):
        headless.prepare_to_render(env)
        return render()


@contextlib.contextmanager
def _generators_restored(env: object) -> Iterator[None]:
    """Restore the global generators and the env's own at the end, as a random colour would shift every later draw."""
    with contextlib.ExitStack() as restore:
        for layer in layers(env):
            for value in attributes(layer).values():
                # `type` is used, since `isinstance` may run the code of a proxy.
                if issubclass(type(value), np.random.Generator):
                    restore.callback(setattr, value.bit_generator, "state", value.bit_generator.state)
                elif type(value) is np.random.RandomState:
                    restore.callback(value.set_state, value.get_state(legacy=False))
                elif type(value) is random.Random:
                    restore.callback(value.setstate, value.getstate())
        restore.callback(seeding.set_global_state, seeding.global_state())
        yield


def current_frame(rendered: Any, render_mode: object) -> Any:
    """Return the present picture from what `render()` gave.

    That is usually the picture itself. It may also be every frame since the last call, or a picture and its depths.
    """
    if render_mode == "rgbd_tuple":
        return rendered[0]
    if _holds_several_frames(rendered, render_mode):
        return rendered[-1]
    return rendered


def _holds_several_frames(rendered: Any, render_mode: object) -> bool:
    if isinstance(rendered, list | tuple) and rendered:
        # A list may also be the rows of one picture, and a row has fewer than three axes.
        return str(render_mode).endswith("_list") or np.ndim(rendered[-1]) == 3
    return getattr(rendered, "ndim", 0) == 4 and len(rendered) > 0
