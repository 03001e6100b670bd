"""The pool that runs its envs in this process."""

import contextlib
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from rollscope.envs.adapters.base import Adapter, Step
from rollscope.envs.factory import EnvFactory
from rollscope.envs.pools.base import Closed, EnvRequest, Pool, make_env
from rollscope.envs.timeouts import CallTimeout, exit_error

_RESET, _STEP = "reset()", "step()"


class LocalPool(Pool):
    """Runs envs in turn, in this process."""

    def __init__(self, factory: EnvFactory, guard: CallTimeout, orders: list[EnvRequest], made: list[Adapter]) -> None:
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
