"""One env in a process of its own. `EnvHost` runs in that process, and `RemoteEnv` talks to it from the pool's."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from gymnasium.vector import VectorEnv

from rollscope.envs.adapters.base import Adapter, Step
from rollscope.envs.factory import EnvFactory
from rollscope.envs.pools.base import EnvRequest, note_construction
from rollscope.envs.pools.env_proxy import EnvProxy
from rollscope.envs.timeouts import CallTimeout, timeout_error
from rollscope.errors import ConfigError
from rollscope.ipc import process
from rollscope.spaces import Spaces
from rollscope.utils.seeding import seed_globals

# The longest wait on a socket before looking whether the process has died, which a process that it forked can hide.
POLL_SECONDS = 1.0


class AdapterTraits(NamedTuple):
    """The attributes of an `Adapter` that the pool's process needs a copy of."""

    kind: str
    multi_agent: bool
    reports_lives: bool


class EnvHost:
    """Makes the env in its own process, and runs the calls that arrive there."""

    def __init__(self, factory: EnvFactory, request: EnvRequest) -> None:
        self._factory = factory
        self._request = request
        self._adapter: Adapter | None = None
        # `RemoteEnv` holds the time limit. This one has none, and is here to name a call that stalls.
        self._timeout = CallTimeout(None)
        # It is never left, so the watch lasts as long as the process.
        self._stall_watch = contextlib.ExitStack()
        self._stall_watch.enter_context(self._timeout.stalls.watching())

    def open(self) -> None:
        """Make the env and its adapter."""
        context = self._request.context
        seed_globals(context.seed)
        make = functools.partial(self._factory.make, context, render=self._request.render)
        env = self._timeout.run("the constructor", context.env_index, make)
        if isinstance(env, VectorEnv):
            env.close()
            raise ConfigError("rollout.remote_envs runs single envs, but this is a vector env. Use one or the other.")
        self._adapter = self._factory.adapt(env)

    def call_adapter(self, method: str, *args: Any) -> Any:
        """Call the adapter's method of this name."""
        env_index = self._request.context.env_index
        return self._timeout.run(f"{method}()", env_index, getattr(self._adapter, method), *args)

    def traits(self) -> AdapterTraits:
        """Return the adapter's attributes as they are at present."""
        assert self._adapter is not None
        return AdapterTraits(self._adapter.kind, self._adapter.multi_agent, self._adapter.reports_lives)

    def close(self) -> None:
        """Close the env, if it was made."""
        if self._adapter is not None:
            self.call_adapter("close")


class RemoteEnv(Adapter):
    """The adapter for an env in another process.

    A reset or a step is started by `start_call` and taken by `collect_answer`, so that many envs can work at once.
    The adapter's other methods wait for their results. The env is made in two halves for the same reason:
    `start_constructor`, and then `await_constructor`.

    Attributes:
        child: The env's process.
        deadline: The `time.monotonic()` by which the call in progress must have returned.
        answers: What `collect_answer` got, until the pool takes it. There is at most one.
    """

    enforces_timeout = True

    def __init__(self, factory: EnvFactory, request: EnvRequest, timeout_seconds: float | None) -> None:
        super().__init__(EnvProxy(self))
        self._context = request.context
        self._timeout_seconds = timeout_seconds
        self.child = process.ChildProcess(f"The process of env {request.context.env_index}", EnvHost, factory, request)
        self.deadline = math.inf
        self.answers: list[Step | Exception] = []
        # What messages call the call in progress, or None if there is none.
        self._call_name: str | None = None
        self._never_ends: bool | None = None

    def start_constructor(self) -> None:
        """Wait for the interpreter to start, which does not count towards the time limit, and begin making the env."""
        self.child.result()
        self._submit("the constructor", "open")

    def await_constructor(self) -> None:
        """Wait until the env has been made."""
        try:
            self._await_result()
        except Exception as error:
            note_construction(error, self._context)
            raise
        self.refresh_traits()

    def refresh_traits(self) -> None:
        """Copy the attributes of the adapter in the env's process."""
        traits: AdapterTraits = self._call_host("traits()", "traits")
        self.kind = traits.kind
        self.multi_agent = traits.multi_agent
        self.reports_lives = traits.reports_lives

    def start_call(self, method: str, argument: object) -> None:
        """Begin a "reset" or a "step", without waiting for it."""
        self._submit(f"{method}()", "call_adapter", method, argument)

    def collect_answer(self) -> None:
        """Wait for the reset or step in progress, and put its step or its exception in `answers`."""
        try:
            self.answers.append(self._await_result())
        except Exception as error:
            self.answers.append(error)

    def _submit(self, call_name: str, host_method: str, *args: Any) -> None:
        self._call_name = call_name
        self.deadline = time.monotonic() + (self._timeout_seconds or math.inf)
        self.child.submit(host_method, *args)

    def _await_result(self) -> Any:
        """Return the result of the call in progress. If the deadline comes first, kill the process and raise."""
        call_name = self._call_name
        self._call_name = None
        if self._timeout_seconds and not self._answers_in_time():
            self.child.kill()
            raise timeout_error(f"{call_name} of env {self._context.env_index}", self._timeout_seconds)
        return self.child.result()

    def _answers_in_time(self) -> bool:
        """Wait until the process answers or dies, and return False if the deadline passes first."""
        while True:
            seconds_left = self.deadline - time.monotonic()
            if process.wait_for([self.child], min(seconds_left, POLL_SECONDS)):
                return True
            if time.monotonic() >= self.deadline:
                return False

    def _call_host(self, call_name: str, host_method: str, *args: Any) -> Any:
        """Call a method of the `EnvHost`, and wait for its result."""
        # Results come in order, so a step that is under way must be set aside first.
        if self._call_name is not None:
            self.collect_answer()
        self._submit(call_name, host_method, *args)
        return self._await_result()

    def _call_adapter(self, method: str, *args: Any) -> Any:
        return self._call_host(f"{method}()", "call_adapter", method, *args)

    def declared_spaces(self) -> dict[Hashable, Spaces]:
        return self._call_adapter("declared_spaces")

    def spaces(self, agent: Hashable) -> Spaces:
        return self._call_adapter("spaces", agent)

    def policy_name(self, agent: Hashable) -> str | None:
        return self._call_adapter("policy_name", agent)

    def never_ends(self) -> bool:
        # It is asked at every step, and does not change.
        if self._never_ends is None:
            self._never_ends = self._call_adapter("never_ends")
        return self._never_ends

    def render(self) -> Any:
        return self._call_adapter("render")

    def fps(self) -> float | None:
        return self._call_adapter("fps")

    def apply(self, function: Callable[[Any], Any]) -> Any:
        return self._call_host("a hook's call", "call_adapter", "apply", function)
