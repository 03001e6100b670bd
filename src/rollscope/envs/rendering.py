"""Taking one picture of an env, in a way that leaves the rest of its episode as it would have been."""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rollscope.envs import headless
from rollscope.envs.mujoco_contexts import keep_contexts_apart
from rollscope.envs.wrapper_chain import attributes, layers
from rollscope.utils import seeding


def take_picture(env: Any, render: Callable[[], Any]) -> Any:
    """Return what `render()` gives, called with the drivers that `env` needs and with its random draws undone."""
    # A deep copy of an env, or one that was made elsewhere, has not been through the factory.
    keep_contexts_apart(env)
    with headless.drivers(), _generators_kept(env):
        headless.prepare_to_render(env)
        return render()


@contextlib.contextmanager
def _generators_kept(env: Any) -> Iterator[None]:
    """Put back the global generators and the env's own, since a random colour would shift every later draw."""
    held = [value for layer in layers(env) for value in attributes(layer).values()]
    modern = [(each, each.bit_generator.state) for each in held if issubclass(type(each), np.random.Generator)]
    legacy = [(each, each.get_state(legacy=False)) for each in held if type(each) is np.random.RandomState]
    builtin = [(each, each.getstate()) for each in held if type(each) is random.Random]
    global_state = seeding.global_state()
    try:
        yield
    finally:
        seeding.set_global_state(global_state)
        for generator, state in modern:
            generator.bit_generator.state = state
        for generator, state in legacy:
            generator.set_state(state)
        for generator, state in builtin:
            generator.setstate(state)


def current_frame(rendered: Any, render_mode: object) -> Any:
    """Return the present picture, from a `render()` that may give every frame since its last call, or a depth too."""
    if render_mode == "rgbd_tuple":
        return rendered[0]
    if isinstance(rendered, list | tuple) and rendered:
        # A list may also be the rows of one picture.
        listed = str(render_mode).endswith("_list") or np.ndim(rendered[-1]) == 3
    else:
        listed = getattr(rendered, "ndim", 0) == 4 and len(rendered) > 0
    return rendered[-1] if listed else rendered
