"""Several envs behind requests and answers, and the pool that runs them in this process."""

import contextlib
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from rollscope.envs.adapter import Adapter, Context, Step
from rollscope.envs.factory import EnvFactory
from rollscope.envs.timeouts import Guard, exit_error
from rollscope.errors import EnvTimeoutError

_HASTY_SECONDS = 0.25
_RESET, _STEP = "reset()", "step()"


@dataclass(frozen=True)
class EnvOrder:
    """One env copy to be made."""

    context: Context
    render: bool = False

    def again(self) -> "EnvOrder":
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

    def __init__(self, factory: EnvFactory, guard: Guard, orders: list[EnvOrder]) -> None:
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
                guard = Guard(min(guard.seconds or _HASTY_SECONDS, _HASTY_SECONDS))
                raise

        with guard.stalls.watching(), contextlib.ExitStack() as stack:
            for adapter, order in reversed(list(zip(adapters, self.orders, strict=False))):
                stack.callback(close_one, adapter, order.context.env_index)


def make_env(factory: EnvFactory, guard: Guard, order: EnvOrder) -> Any:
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


class LocalPool(Pool):
    """Runs envs in turn, in this process."""

    def __init__(self, factory: EnvFactory, guard: Guard, orders: list[EnvOrder], made: list[Adapter]) -> None:
        """`made` holds the adapters of the first orders, if those have been made already."""
        super().__init__(factory, guard, orders)
        # Each is the call's name, the env's index in the run and in this pool, and the call's argument.
        self._requests: list[tuple[str, int, int, Any]] = []
        self._env_indices = [order.context.env_index for order in orders]
        self.adapters = list(made)
        try:
            for order in orders[len(made) :]:
                self.adapters.append(factory.adapt(make_env(factory, guard, order)))
        except BaseException:
            self.close()
            raise

    @property
    def busy(self) -> bool:
        return bool(self._requests)

    def reset(self, index: int, seed: int | None) -> None:
        self._requests.append((_RESET, self._env_indices[index], index, seed))

    def send(self, index: int, actions: Mapping[Hashable, Any]) -> None:
        self._requests.append((_STEP, self._env_indices[index], index, actions))

    def recv(self) -> Iterator[tuple[int, Step | Exception]]:
        requests, self._requests = self._requests, []
        adapters, guard = self.adapters, self.guard
        timed = guard.seconds is not None
        answer: Step | Exception
        for request in requests:
            call, env_index, index, argument = request
            adapter = adapters[index]
            try:
                if timed:
                    answer = guard.run(call, env_index, adapter.step if call is _STEP else adapter.reset, argument)
                else:
                    # As `guard.run` would, less its two function calls on every step.
                    guard.current_call = request
                    answer = adapter.step(argument) if call is _STEP else adapter.reset(argument)
            except Exception as error:
                answer = error
            except SystemExit as stop:
                answer = exit_error(stop)
            yield index, answer
        guard.current_call = None

    def rebuild(self, index: int) -> list[int]:
        order = self.orders[index] = self.orders[index].again()
        broken, self.adapters[index] = self.adapters[index], Closed(None)
        with contextlib.suppress(Exception):
            self.guard.run("close()", order.context.env_index, broken.close)
        self.adapters[index] = self.factory.adapt(make_env(self.factory, self.guard, order))
        return [index]
