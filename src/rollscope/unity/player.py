"""The conversation with one player, a build or the Editor, from its launch to its end."""

import contextlib
import sys
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollscope.errors import ConfigError
from rollscope.ipc.process import describe_exit
from rollscope.unity import messages
from rollscope.unity.builds import Process, find_executable
from rollscope.unity.channels import Router
from rollscope.unity.errors import PlayerError, PlayerStoppedError, PlayerTimeoutError, ProtocolError
from rollscope.unity.messages import Action, AgentState
from rollscope.unity.schema import GO_ON, RESET, STEP
from rollscope.unity.server import Server

EDITOR_PORT = 5004
MAX_MESSAGE_MB = 256
_POLL_SECONDS = 0.05
# How long a build that was asked to quit has before it is killed.
_QUIT_SECONDS = 5.0


@dataclass(frozen=True)
class Launch:
    """How to reach one player."""

    # None waits for the Editor.
    file_name: str | Path | None
    # 0 takes a free port.
    port: int
    seed: int
    timeout_s: float
    no_graphics: bool = False
    arguments: Sequence[str] = ()
    log_file: Path | None = None
    areas: int = 1
    max_message_mb: float = MAX_MESSAGE_MB

    def flags(self, port: int) -> list[str]:
        """Return the build's command line."""
        flags = ["-nographics", "-batchmode"] if self.no_graphics else []
        flags += ["--mlagents-port", str(port)]
        if self.log_file and "-logfile" not in map(str.lower, self.arguments):
            flags += ["-logFile", str(self.log_file)]
        return [*flags, *self.arguments]


class Player:
    """Launches at once and shakes hands on first use, so that several builds load side by side.

    Any failure closes it. So do `close`, garbage collection and the end of this process.
    """

    def __init__(self, launch: Launch, channels: Iterable[Any]) -> None:
        self._launch, self._reader, self._router = launch, messages.Reader(), Router(channels)
        self.behaviours = self._reader.behaviours
        executable = None if launch.file_name is None else find_executable(launch.file_name)
        self._name = "The Unity Editor" if executable is None else f"The Unity player {executable.name}"
        self._hello: Any = None
        self._stepped = False
        self._server = Server(launch.port)
        self.port = self._server.port
        try:
            self._process = None if executable is None else self._start(executable)
        except BaseException:
            self._server.close()
            raise
        self._release = weakref.finalize(self, _release, self._server, self._process, 0.0)

    def _start(self, executable: Path) -> Process:
        log_file = self._launch.log_file
        if log_file:
            try:
                log_file.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise ConfigError(f"Cannot make {log_file.parent} for Unity's logs: {error.strerror}.") from None
        return Process(executable, self._launch.flags(self.port), log_file)

    @property
    def pid(self) -> int | None:
        """The build's process id, or None for the Editor."""
        return self._process.pid if self._process else None

    def connect(self) -> None:
        """Shake hands, unless that is done. This is the only time that a player takes a seed."""
        if self._hello is not None:
            return
        with self._in_use():
            if self._process is None:
                print(f"Listening on port {self.port}. Press Play in the Unity Editor.", file=sys.stderr, flush=True)
            hello = self._receive().init
            messages.check_hello(hello)
            self._reader.announce(hello)
            self._server.answer(messages.welcome(self._launch.seed, self._launch.areas))
            # The second call is empty, and is there to be answered with the first reset.
            self._receive()
            self._hello = hello

    def reset(self) -> dict[str, list[AgentState]]:
        """Restart the whole scene, and return the agents that report first."""
        return self._exchange(RESET, {})

    def step(self, actions: Mapping[str, Sequence[Action]]) -> dict[str, list[AgentState]]:
        """Run the game until some agent decides or ends. Actions go to the agents that asked, by position."""
        return self._exchange(STEP, actions)

    def _exchange(self, command: int, actions: Mapping[str, Sequence[Action]]) -> dict[str, list[AgentState]]:
        self.connect()
        with self._in_use():
            hybrid = self._hello.capabilities.hybrid_actions
            self._server.answer(messages.orders(command, actions, self._router.collect(), hybrid=hybrid))
            output = self._receive()
            self._stepped = True
            states = self._reader.read(output)
            self._router.deliver(output.step.side_channels)
        return states

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        if not self._release.alive:
            raise PlayerError(f"{self._name} has been closed. Make a new env.")
        try:
            yield
        except BaseException as error:
            # Half an exchange cannot be taken up again.
            self._shut(_QUIT_SECONDS if isinstance(error, PlayerStoppedError) else 0.0)
            raise

    def _receive(self) -> Any:
        deadline = time.monotonic() + self._launch.timeout_s
        while (data := self._server.receive(_POLL_SECONDS)) is None:
            if self._process and (code := self._process.exit_code()) is not None:
                raise PlayerError(self._exited(code) + self._last_words())
            if time.monotonic() > deadline:
                raise PlayerTimeoutError(self._silent() + self._last_words())
        if len(data) > self._launch.max_message_mb * 2**20:
            raise ProtocolError(
                f"{self._name} sent a message of {len(data) / 2**20:.1f} MB, and max_message_mb is "
                f"{self._launch.max_message_mb:g}. Raise it, or compress camera sensors as PNG."
            )
        envelope = messages.parse(data)
        if envelope.header.status != GO_ON:
            ended = "quit by itself" if self._process else "left play mode"
            raise PlayerStoppedError(
                f"{self._name} {ended}. rollout.max_restarts lets a run go on.{self._last_words()}"
            )
        return envelope.output

    def _last_words(self) -> str:
        return self._process.last_words() if self._process else ""

    def _exited(self, code: int) -> str:
        if self._hello is not None:
            return f"{self._name} {describe_exit(code)} rollout.max_restarts says how often a run may launch it again."
        cure = "" if self._launch.no_graphics else " With no display it needs no_graphics."
        log = "" if self._launch.log_file else " log_dir keeps Unity's whole log."
        return f"{self._name} {describe_exit(code)} It had not connected yet.{cure}{log}"

    def _silent(self) -> str:
        if self._stepped:
            what, cure = "sent no step", "The game may be paused or frozen"
        elif self._hello is not None:
            what = "connected, but no agent asked for a decision"
            cure = "Give an agent a Decision Requester, and set its Behavior Type to Default"
        elif self._process:
            what, cure = f"did not call port {self.port}", "Check that the first scene of the build has an agent"
        else:
            what, cure = f"did not call port {self.port}", "Press Play after training has started"
        return f"{self._name} {what} within {self._launch.timeout_s:g} s. {cure}. If it is only slow, raise timeout_s."

    def close(self) -> None:
        """Tell the player to quit, and kill a build that does not. It is safe to call twice."""
        self._shut(0.0 if self._hello is None else _QUIT_SECONDS)

    def _shut(self, seconds: float) -> None:
        self._router.close()
        if self._release.detach():
            _release(self._server, self._process, seconds)


def _release(server: Server, process: Process | None, seconds: float) -> None:
    if process is None:
        server.close()
    elif seconds:
        try:
            server.close()
        finally:
            process.end(seconds)
    else:
        # The server would wait for a frozen player to hang up.
        process.end(0.0)
        server.close()
