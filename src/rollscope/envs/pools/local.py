"""The pool that runs its envs in this process."""

import contextlib
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from rollscope.envs.adapters.base import Adapter, Step
from rollscope.envs.factory import EnvFactory
from rollscope.envs.pools.base import EnvRequest, Pool, make_env
from rollscope.envs.timeouts import CallTimeout, exit_error

_RESET = "reset()"
_STEP = "step()"

# A call that waits for `recv`: `(name, env_index, index, argument)`. The name is _RESET or _STEP, and the argument is
# the seed or the actions. It is a plain tuple as one is made for every env step, and it also serves as a `stalls.Call`.
_PendingCall = tuple[str, int, int, Any]


class LocalPool(Pool):
    """Runs envs in this process, one after another. The calls are made inside `recv`."""

    def __init__(
        self, factory: EnvFactory, timeout: CallTimeout, requests: list[EnvRequest], made: list[Adapter]
    ) -> None:
        """Make the requested envs. `made` holds the adapters of the first few, if those have been made already."""
        super().__init__(factory, timeout, requests)
        self._pending_calls: list[_PendingCall] = []
        self._env_indices = [request.context.env_index for request in requests]
        self.adapters = list(made)
        try:
            for request in requests[len(made) :]:
                self.adapters.append(self._make_adapter(request))
        except BaseException:
            self.close()
            raise

    def _make_adapter(self, request: EnvRequest) -> Adapter:
        env = make_env(self.factory, self.timeout, request)
        return self.factory.adapt(env)

    @property
    def busy(self) -> bool:
        return bool(self._pending_calls)

    def reset(self, index: int, seed: int | None) -> None:
        self._pending_calls.append((_RESET, self._env_indices[index], index, seed))

    def send(self, index: int, actions: Mapping[Hashable, Any]) -> None:
        self._pending_calls.append((_STEP, self._env_indices[index], index, actions))

    def recv(self) -> Iterator[tuple[int, Step | Exception]]:
        calls = self._pending_calls
        self._pending_calls = []
        adapters = self.adapters
        timeout = self.timeout
        has_limit = timeout.seconds is not None
        answer: Step | Exception
        for call in calls:
            name, env_index, index, argument = call
            adapter = adapters[index]
            try:
                if has_limit:
                    method = adapter.step if name is _STEP else adapter.reset
                    answer = timeout.run(name, env_index, method, argument)
                else:
                    # This does what `timeout.run` would, without its extra function calls on every env step.
                    timeout.current_call = call
                    answer = adapter.step(argument) if name is _STEP else adapter.reset(argument)
            except Exception as error:
                answer = error
            except SystemExit as stop:
                answer = exit_error(stop)
            yield index, answer
        timeout.current_call = None

    def rebuild(self, index: int) -> list[int]:
        request = self.requests[index].for_restart()
        self.requests[index] = request

        broken = self.adapters[index]
        # An adapter with no env holds the place, so that the broken one is not closed again if making the next fails.
        self.adapters[index] = Adapter(None)
        with contextlib.suppress(Exception):
            self.timeout.run("close()", request.context.env_index, broken.close)

        self.adapters[index] = self._make_adapter(request)
        return [index]
