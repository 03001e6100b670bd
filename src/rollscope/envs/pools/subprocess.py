"""`rollout.remote_envs`: each env in a process of its own, for slow or crash-prone simulators."""

import time
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any

from rollscope.envs.adapters.base import Step
from rollscope.envs.factory import EnvFactory
from rollscope.envs.pools.base import EnvRequest, Pool
from rollscope.envs.pools.remote_env import POLL_SECONDS, RemoteEnv
from rollscope.envs.timeouts import CallTimeout
from rollscope.ipc import process


class RemotePool(Pool):
    """Runs its envs side by side, and answers with whichever are ready."""

    pacing = "shared"

    def __init__(self, factory: EnvFactory, timeout: CallTimeout, requests: list[EnvRequest]) -> None:
        super().__init__(factory, timeout, requests)
        process.require_few_enough(len(requests), "Lower rollout.envs, or share them among more rollout.workers.")
        self._remotes: list[RemoteEnv] = []
        # The indices of the envs whose answer `recv` has yet to give, and of those that have never given a step.
        self._unanswered: set[int] = set()
        self._never_reset = set(range(len(requests)))
        try:
            # Three loops, so that the processes start side by side, and then make their envs side by side.
            for request in requests:
                self._remotes.append(RemoteEnv(factory, request, timeout.seconds))
            for remote in self._remotes:
                remote.start_constructor()
            for remote in self._remotes:
                remote.await_constructor()
        except BaseException:
            self.close()
            raise
        self.adapters = list(self._remotes)

    @property
    def busy(self) -> bool:
        return bool(self._unanswered)

    def reset(self, index: int, seed: int | None) -> None:
        self._unanswered.add(index)
        self._remotes[index].start_call("reset", seed)

    def send(self, index: int, actions: Mapping[Hashable, Any]) -> None:
        self._unanswered.add(index)
        self._remotes[index].start_call("step", actions)

    def recv(self) -> Iterator[tuple[int, Step | Exception]]:
        asked = {index: self._remotes[index] for index in sorted(self._unanswered)}
        # An answer is here already if a hook has called its env in the meantime.
        if not any(remote.answers for remote in asked.values()):
            _collect_ready_answers(asked.values())

        for index, remote in asked.items():
            if not remote.answers:
                continue
            answer = remote.answers.pop()
            self._unanswered.remove(index)
            if index in self._never_reset and not isinstance(answer, Exception):
                self._never_reset.remove(index)
                # The first observation can show that an env has many agents.
                remote.refresh_traits()
            yield index, answer

    def rebuild(self, index: int) -> list[int]:
        process.close_all([self._remotes[index].child], self.timeout.seconds or process.STOP_SECONDS)
        self.requests[index] = self.requests[index].for_restart()
        remote = RemoteEnv(self.factory, self.requests[index], self.timeout.seconds)
        self._remotes[index] = remote
        self.adapters[index] = remote
        self._never_reset.add(index)
        remote.start_constructor()
        remote.await_constructor()
        return [index]

    def close(self) -> None:
        children = [remote.child for remote in self._remotes]
        self._remotes = []
        self.adapters = []
        process.close_all(children, self.timeout.seconds or process.CLOSE_SECONDS)


def _collect_ready_answers(remotes: Collection[RemoteEnv]) -> None:
    """Wait a short while for any of these envs, and collect from those that have answered or run out of time."""
    seconds_to_first_deadline = min(remote.deadline for remote in remotes) - time.monotonic()
    ready = process.wait_for((remote.child for remote in remotes), min(seconds_to_first_deadline, POLL_SECONDS))
    for remote in remotes:
        if remote.child in ready or time.monotonic() >= remote.deadline:
            remote.collect_answer()
