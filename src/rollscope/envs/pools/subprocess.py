"""Each env in a process of its own, for slow or crash-prone simulators."""

import contextlib
import datetime
import enum
import functools
import math
import numbers
import operator
import time
from collections import deque
from collections.abc import Hashable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

import gymnasium
import numpy as np

from rollscope.envs.adapters.base import Adapter, Step
from rollscope.envs.factory import EnvFactory
from rollscope.envs.pools.base import EnvRequest, Pool, note_construction
from rollscope.envs.timeouts import CallTimeout, timeout_error
from rollscope.errors import ConfigError
from rollscope.ipc import process
from rollscope.spaces import Spaces
from rollscope.utils.seeding import seed_globals

# What comes back from a proxy as a copy.
_PLAIN = (
    *(type(None), numbers.Number, str, bytes, enum.Enum, datetime.date, datetime.timedelta, PurePath),
    *(list, tuple, dict, set, frozenset, deque, range, np.ndarray, np.generic, gymnasium.Space),
)


class _Host:
    """Lives beside the env and answers for it."""

    def __init__(self, factory: EnvFactory, order: EnvRequest) -> None:
        self._factory, self._order = factory, order
        self._adapter: Adapter | None = None
        # The time limit is held on the near side. This one names a call that stalls.
        self._guard = CallTimeout(None)
        self._watching = contextlib.ExitStack()
        self._watching.enter_context(self._guard.stalls.watching())

    def open(self) -> None:
        seed_globals(self._order.context.seed)
        make = functools.partial(self._factory.make, self._order.context, render=self._order.render)
        env = self._guard.run("the constructor", self._order.context.env_index, make)
        if isinstance(env, gymnasium.vector.VectorEnv):
            env.close()
            raise ConfigError("rollout.remote_envs runs single envs, but this is a vector env. Use one or the other.")
        self._adapter = self._factory.adapt(env)

    def call(self, method: str, *args: Any) -> Any:
        return self._guard.run(f"{method}()", self._order.context.env_index, getattr(self._adapter, method), *args)

    def traits(self) -> dict[str, Any]:
        return {name: getattr(self._adapter, name) for name in ("kind", "multi_agent", "reports_lives")}

    def close(self) -> None:
        if self._adapter:
            self.call("close")


def _find(env: Any, path: tuple[str, ...]) -> Any:
    return functools.reduce(getattr, path, env)


def _read(path: tuple[str, ...], env: Any) -> tuple[bool, Any]:
    value = _find(env, path)
    return (True, value) if isinstance(value, _PLAIN) else (False, None)


def _write(path: tuple[str, ...], value: Any, env: Any) -> None:
    setattr(_find(env, path[:-1]), path[-1], value)


def _invoke(path: tuple[str, ...], args: tuple[Any, ...], kwargs: dict[str, Any], env: Any) -> Any:
    return _find(env, path)(*args, **kwargs)


def _operate(path: tuple[str, ...], function: Any, args: tuple[Any, ...], env: Any) -> Any:
    return function(_find(env, path), *args)


def _forwarded(function: Any) -> Any:
    def method(self: "EnvProxy", *args: Any) -> Any:
        return self._rollscope_adapter.apply(functools.partial(_operate, self._rollscope_path, function, args))

    return method


class EnvProxy:
    """What hooks get for a remote env. Plain data comes back as a copy; other objects and methods stay proxies."""

    def __init__(self, adapter: Adapter, path: tuple[str, ...] = ()) -> None:
        vars(self).update(_rollscope_adapter=adapter, _rollscope_path=path)

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_rollscope_")):
            raise AttributeError(name)
        path = (*self._rollscope_path, name)
        plain, value = self._rollscope_adapter.apply(functools.partial(_read, path))
        return value if plain else EnvProxy(self._rollscope_adapter, path)

    def __setattr__(self, name: str, value: Any) -> None:
        self._rollscope_adapter.apply(functools.partial(_write, (*self._rollscope_path, name), value))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._rollscope_adapter.apply(functools.partial(_invoke, self._rollscope_path, args, kwargs))

    __bool__, __len__, __float__, _rollscope_list = map(_forwarded, (bool, len, float, list))
    __getitem__, __setitem__, __contains__ = map(_forwarded, (operator.getitem, operator.setitem, operator.contains))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._rollscope_list())

    def __repr__(self) -> str:
        return f"<proxy for {'.'.join(('env', *self._rollscope_path))} in another process>"


class _Remote(Adapter):
    """The near side of one remote env. A step is requested and collected later; other calls wait for their answer."""

    keeps_time = True

    def __init__(self, factory: EnvFactory, order: EnvRequest, seconds: float | None) -> None:
        super().__init__(EnvProxy(self))
        self._context, self._seconds = order.context, seconds
        self.child = process.ChildProcess(f"The process of env {order.context.env_index}", _Host, factory, order)
        self._call: str | None = None
        self._never_ends: bool | None = None
        self.deadline = math.inf
        self.answers: list[Step | Exception] = []

    def begin(self) -> None:
        """Wait for the interpreter, which is not the env's time, and then start the constructor."""
        self.child.result()
        self.request("the constructor", "open")

    def finish(self) -> None:
        """Wait for the constructor."""
        try:
            self._await()
        except Exception as error:
            note_construction(error, self._context)
            raise
        self.read_traits()

    def read_traits(self) -> None:
        vars(self).update(self._ask("traits()", "traits"))

    def request(self, call: str, method: str, *args: Any) -> None:
        self._call, self.deadline = call, time.monotonic() + (self._seconds or math.inf)
        self.child.submit(method, *args)

    def collect(self) -> None:
        """Wait for the requested step, and put it in `answers`."""
        try:
            self.answers.append(self._await())
        except Exception as error:
            self.answers.append(error)

    def _await(self) -> Any:
        call, self._call = self._call, None
        while self._seconds and not process.wait_for([self.child], min(self.deadline - time.monotonic(), 1.0)):
            if time.monotonic() >= self.deadline:
                self.child.kill()
                raise timeout_error(f"{call} of env {self._context.env_index}", self._seconds)
        return self.child.result()

    def _ask(self, call: str, method: str, *args: Any) -> Any:
        if self._call:
            self.collect()
        self.request(call, method, *args)
        return self._await()

    def declared_spaces(self) -> dict[Hashable, Spaces]:
        return self._ask("declared_spaces()", "call", "declared_spaces")

    def spaces(self, agent: Hashable) -> Spaces:
        return self._ask("spaces()", "call", "spaces", agent)

    def policy_name(self, agent: Hashable) -> str | None:
        return self._ask("policy_name()", "call", "policy_name", agent)

    def never_ends(self) -> bool:
        # It is asked at every step, and does not change.
        if self._never_ends is None:
            self._never_ends = self._ask("never_ends()", "call", "never_ends")
        return self._never_ends

    def render(self) -> Any:
        return self._ask("render()", "call", "render")

    def fps(self) -> float | None:
        return self._ask("fps()", "call", "fps")

    def apply(self, function: Any) -> Any:
        return self._ask("a hook's call", "call", "apply", function)


class RemotePool(Pool):
    """Answers with whichever envs are ready."""

    pacing = "shared"

    def __init__(self, factory: EnvFactory, guard: CallTimeout, orders: list[EnvRequest]) -> None:
        super().__init__(factory, guard, orders)
        self._remotes: list[_Remote] = []
        self._asked: set[int] = set()
        self._unreset = set(range(len(orders)))
        try:
            for order in orders:
                self._remotes.append(_Remote(factory, order, guard.seconds))
            for stage in (_Remote.begin, _Remote.finish):
                for remote in self._remotes:
                    stage(remote)
        except BaseException:
            self.close()
            raise
        self.adapters = list(self._remotes)

    @property
    def busy(self) -> bool:
        return bool(self._asked)

    def reset(self, index: int, seed: int | None) -> None:
        self._asked.add(index)
        self._remotes[index].request("reset()", "call", "reset", seed)

    def send(self, index: int, actions: Mapping[Hashable, Any]) -> None:
        self._asked.add(index)
        self._remotes[index].request("step()", "call", "step", actions)

    def recv(self) -> Iterator[tuple[int, Step | Exception]]:
        asked = {index: self._remotes[index] for index in sorted(self._asked)}
        if not any(remote.answers for remote in asked.values()):
            patience = min(remote.deadline for remote in asked.values()) - time.monotonic()
            ready = process.wait_for((remote.child for remote in asked.values()), min(patience, 1.0))
            for remote in asked.values():
                if remote.child in ready or time.monotonic() >= remote.deadline:
                    remote.collect()
        for index, remote in asked.items():
            if remote.answers:
                self._asked.remove(index)
                answer = remote.answers.pop()
                if index in self._unreset and not isinstance(answer, Exception):
                    # The first observation can show that an env has many agents.
                    self._unreset.remove(index)
                    remote.read_traits()
                yield index, answer

    def rebuild(self, index: int) -> list[int]:
        process.close_all([self._remotes[index].child], self.guard.seconds or process.STOP_SECONDS)
        self.orders[index] = self.orders[index].again()
        remote = _Remote(self.factory, self.orders[index], self.guard.seconds)
        self.adapters[index] = self._remotes[index] = remote
        self._unreset.add(index)
        remote.begin()
        remote.finish()
        return [index]

    def close(self) -> None:
        remotes, self._remotes, self.adapters = self._remotes, [], []
        process.close_all((remote.child for remote in remotes), self.guard.seconds or process.CLOSE_SECONDS)
