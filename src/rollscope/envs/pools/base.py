"""Several envs behind requests and answers, and the pool that runs them in this process."""

import contextlib
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from rollscope.envs.adapters.base import Adapter, Context, Step
from rollscope.envs.factory import EnvFactory
from rollscope.envs.timeouts import CallTimeout
from rollscope.errors import EnvTimeoutError

_HASTY_SECONDS = 0.25


@dataclass(frozen=True)
class EnvRequest:
    """One env copy to be made."""

    context: Context
    render: bool = False

    def again(self) -> "EnvRequest":
        """Return the order for this copy's replacement."""
        return replace(self, context=replace(self.context, restarts=self.context.restarts + 1))


def note_construction(error: BaseException, context: Context) -> None:
    """Say on an error which env was being made."""
    worker = f" on worker {context.worker_index}" if context.worker_index else ""
    error.add_note(f"Raised while making env {context.env_index}{worker}.")


def was_in_making(error: BaseException) -> bool:
    """Say whether an error came from an env's constructor."""
    return any("while making env" in note for note in getattr(error, "__notes__", ()))


class Pool:
    """Takes at most one request per env at a time. `recv` answers each with a step, or with what the env raised."""

    # "each": every env takes its own share of a batch. "shared": whichever are ready take the next steps.
    # "lockstep": all step together or none does.
    pacing: Literal["each", "shared", "lockstep"] = "each"
    # Whether a reset's seed decides the episode.
    seeds_episodes = True

    def __init__(self, factory: EnvFactory, guard: CallTimeout, orders: list[EnvRequest]) -> None:
        self.factory, self.guard, self.orders = factory, guard, orders
        self.adapters: list[Adapter] = []

    @property
    def busy(self) -> bool:
        """Whether any request is unanswered."""
        raise NotImplementedError

    def reset(self, index: int, seed: int | None) -> None:
        """Ask an env for a new episode."""
        raise NotImplementedError

    def send(self, index: int, actions: Mapping[Hashable, Any]) -> None:
        """Ask an env for a step."""
        raise NotImplementedError

    def recv(self) -> Iterator[tuple[int, Step | Exception]]:
        """Yield the answers that are ready. Each must be used before the next is taken, as envs reuse arrays."""
        raise NotImplementedError

    def rebuild(self, index: int) -> list[int]:
        """Replace a failed env, and return the indices of all envs that this replaced."""
        raise NotImplementedError

    def close(self) -> None:
        """Close every env, once."""
        adapters, self.adapters = self.adapters, []
        guard = self.guard

        def close_one(adapter: Adapter, env_index: int) -> None:
            nonlocal guard
            try:
                guard.run("close()", env_index, adapter.close)
            except EnvTimeoutError:
                # Where one hangs the rest usually do, and the limit is not waited out again for each.
                guard = CallTimeout(min(guard.seconds or _HASTY_SECONDS, _HASTY_SECONDS))
                raise

        with guard.stalls.watching(), contextlib.ExitStack() as stack:
            for adapter, order in reversed(list(zip(adapters, self.orders, strict=False))):
                stack.callback(close_one, adapter, order.context.env_index)


def make_env(factory: EnvFactory, guard: CallTimeout, order: EnvRequest) -> Any:
    """Make one env under the time limit."""
    try:
        index = order.context.env_index
        return guard.run("the constructor", index, lambda: factory.make(order.context, render=order.render))
    except Exception as error:
        note_construction(error, order.context)
        raise


class Closed(Adapter):
    """Holds the place of a failed env until its replacement is ready."""

    def close(self) -> None:
        pass
