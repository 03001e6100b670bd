"""The contract between the loop and several envs, wherever they run."""

import contextlib
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from rollscope.envs.adapters.base import Adapter, Context, Step
from rollscope.envs.factory import EnvFactory
from rollscope.envs.timeouts import CallTimeout
from rollscope.errors import EnvTimeoutError

# Once one env has hung in close(), each of the others gets at most this long.
_HURRIED_CLOSE_SECONDS = 0.25
# The words, in a note on an exception, which mark it as coming from an env's constructor.
_CONSTRUCTION_MARK = "while making env"


@dataclass(frozen=True)
class EnvRequest:
    """One env copy to be made."""

    context: Context
    render: bool = False
    """Whether the env is set to render to arrays."""

    def for_restart(self) -> "EnvRequest":
        """Return the request for this copy's replacement."""
        context = replace(self.context, restarts=self.context.restarts + 1)
        return replace(self, context=context)

    def with_env_index(self, env_index: int) -> "EnvRequest":
        """Return the same request for the copy with another index."""
        context = replace(self.context, env_index=env_index)
        return replace(self, context=context)


class Pool:
    """Runs several envs. The loop asks them for resets and steps, and collects their answers later.

    `reset` and `send` only ask, and return at once. `recv` gives the answers. An env may have one unanswered call at
    a time. An `index` is an env's place in this pool, from 0. Its `env_index`, in the whole run, is in its context.

    Attributes:
        factory: Makes the envs, and their replacements.
        timeout: The time limit on each call to an env.
        requests: The request from which each env was made, by index.
        adapters: Each env's adapter, by index. Use it for spaces, rendering and hooks, but never to reset or step.
    """

    pacing: Literal["each", "shared", "lockstep"] = "each"
    """How the steps of a batch are shared out among the envs.

    - "each": every env takes its own fixed share.
    - "shared": whichever envs are ready take the next steps.
    - "lockstep": all envs step together, or none does.
    """
    seeds_episodes = True
    """Whether the seed given to `reset` decides that env's episode, so that it can be replayed."""

    def __init__(self, factory: EnvFactory, timeout: CallTimeout, requests: list[EnvRequest]) -> None:
        self.factory = factory
        self.timeout = timeout
        self.requests = requests
        self.adapters: list[Adapter] = []

    @property
    def busy(self) -> bool:
        """Whether any call is unanswered, so that `recv` should be called."""
        raise NotImplementedError

    def reset(self, index: int, seed: int | None) -> None:
        """Ask an env for a new episode."""
        raise NotImplementedError

    def send(self, index: int, actions: Mapping[Hashable, Any]) -> None:
        """Ask an env for a step, with an action for each agent that is due to act."""
        raise NotImplementedError

    def recv(self) -> Iterator[tuple[int, Step | Exception]]:
        """Yield `(index, answer)` for the envs that are ready, which may be none.

        An answer is a step, or the exception that the env raised. Use each before taking the next, since envs may
        reuse their arrays.
        """
        raise NotImplementedError

    def rebuild(self, index: int) -> list[int]:
        """Replace an env with a new one, and return the indices of all the envs that had to be replaced with it."""
        raise NotImplementedError

    def close(self) -> None:
        """Close every env, even if some of them raise. A second call does nothing."""
        adapters = self.adapters
        self.adapters = []
        timeout = self.timeout

        def close_one(adapter: Adapter, env_index: int) -> None:
            nonlocal timeout
            try:
                timeout.run("close()", env_index, adapter.close)
            except EnvTimeoutError:
                # Where one env hangs the rest usually do, so the whole limit is not waited out for each.
                timeout = CallTimeout(min(timeout.seconds or _HURRIED_CLOSE_SECONDS, _HURRIED_CLOSE_SECONDS))
                raise

        # The stack runs every callback whatever the others raise. It runs the last first, so they go in reversed.
        with timeout.stalls.watching(), contextlib.ExitStack() as stack:
            for index in reversed(range(len(adapters))):
                stack.callback(close_one, adapters[index], self.requests[index].context.env_index)


def make_env(factory: EnvFactory, timeout: CallTimeout, request: EnvRequest) -> Any:
    """Make one env under the time limit. An error gets a note that says which env it was."""
    context = request.context
    try:
        return timeout.run("the constructor", context.env_index, lambda: factory.make(context, render=request.render))
    except Exception as error:
        note_construction(error, context)
        raise


def note_construction(error: BaseException, context: Context) -> None:
    """Add a note to an error that says which env was being made."""
    on_worker = f" on worker {context.worker_index}" if context.worker_index else ""
    error.add_note(f"Raised {_CONSTRUCTION_MARK} {context.env_index}{on_worker}.")


def came_from_constructor(error: BaseException) -> bool:
    """Say whether an error came from an env's constructor, by the note from `note_construction`."""
    return any(_CONSTRUCTION_MARK in note for note in getattr(error, "__notes__", ()))
