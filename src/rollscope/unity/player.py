"""The connection to one player, which is a build or the Editor, from its launch to its end."""

import contextlib
import itertools
import sys
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rollscope.errors import ConfigError
from rollscope.ipc.lifetime import describe_exit
from rollscope.unity import messages
from rollscope.unity.builds import BuildProcess, find_executable
from rollscope.unity.errors import PlayerError, PlayerStoppedError, PlayerTimeoutError, ProtocolError
from rollscope.unity.messages import Action, AgentState
from rollscope.unity.router import Channel, Router
from rollscope.unity.schema import RESET, STATUS_OK, STEP, Proto
from rollscope.unity.server import Server

EDITOR_PORT = 5004
MAX_MESSAGE_MB = 256
# How long a build that was asked to quit has before it is killed.
QUIT_SECONDS = 5.0
# How often a wait for the player checks that it is still running.
_POLL_SECONDS = 0.05
# As the value of -logFile, this sends a build's log to its standard output.
_STANDARD_OUTPUT = "-"


@dataclass(frozen=True)
class Launch:
    """How to start and reach one player. `UnitySettings` describes most of the fields."""

    file_name: str | Path | None
    """The build. None waits for the Editor."""
    port: int
    """0 takes a free port."""
    seed: int
    timeout_s: float
    no_graphics: bool = False
    arguments: Sequence[str] = ()
    log_file: Path | None = None
    areas: int = 1
    max_message_mb: float = MAX_MESSAGE_MB

    def flags(self, port: int) -> list[str]:
        """Return the build's arguments, given the port that the server got."""
        flags = ["-nographics", "-batchmode"] if self.no_graphics else []
        flags += ["--mlagents-port", str(port)]
        if not self._user_names_log:
            # Without this flag, all copies would write over one Player.log in the user's home folder.
            flags += ["-logFile", str(self.log_file or _STANDARD_OUTPUT)]
        return [*flags, *self.arguments]

    @property
    def _user_names_log(self) -> bool:
        return any(argument.lower() == "-logfile" for argument in self.arguments)

    def log_in_use(self) -> Path | None:
        """Return the file that the build writes its log to, or None if that goes to its output."""
        if not self._user_names_log:
            return self.log_file
        named = [value for flag, value in itertools.pairwise(self.arguments) if flag.lower() == "-logfile"]
        return Path(named[-1]).absolute() if named and not named[-1].startswith(_STANDARD_OUTPUT) else None


class Player:
    """One player. It is launched at once, but waited for only on first use, so that several builds load side by side.

    Any failure closes it. So do `close`, garbage collection and the end of this process.
    """

    def __init__(self, launch: Launch, channels: Iterable[Channel]) -> None:
        self._launch = launch
        self._router = Router(channels)
        self._reader = messages.StepReader()
        # The behaviours that have had an agent so far, by name.
        self.behaviours = self._reader.behaviours
        self._is_connected = False
        self._has_stepped = False
        self._takes_hybrid_actions = False

        executable = None if launch.file_name is None else find_executable(launch.file_name)
        self._name = "The Unity Editor" if executable is None else f"The Unity player {executable.name}"
        self._server = Server(launch.port)
        self.port = self._server.port
        try:
            self._process = None if executable is None else self._start_build(executable)
        except BaseException:
            self._server.close()
            raise
        self._finalizer = weakref.finalize(self, _release, self._server, self._process, grace_seconds=0.0)

    def _start_build(self, executable: Path) -> BuildProcess:
        log_file = self._launch.log_in_use()
        if log_file and log_file == self._launch.log_file:
            try:
                log_file.parent.mkdir(parents=True, exist_ok=True)
                # If this build died before it opened its log, an error would quote that of an earlier one.
                if log_file.is_file():
                    log_file.replace(log_file.with_stem(f"{log_file.stem}-prev"))
            except OSError as error:
                raise ConfigError(f"Cannot make {log_file.parent} for Unity's logs: {error.strerror}.") from None
        return BuildProcess(executable, self._launch.flags(self.port), log_file)

    @property
    def pid(self) -> int | None:
        """The build's process id, or None for the Editor."""
        return self._process.pid if self._process else None

    def connect(self) -> None:
        """Wait for the player and do the handshake, unless that is done. Only here does a player take a seed."""
        if self._is_connected:
            return
        with self._closing_on_error():
            if self._process is None:
                print(f"Listening on port {self.port}. Press Play in the Unity Editor.", file=sys.stderr, flush=True)
            hello = self._receive().init
            messages.check_hello(hello)
            self._reader.read_action_sizes(hello)
            self._takes_hybrid_actions = hello.capabilities.hybrid_actions
            self._server.answer(messages.welcome_message(self._launch.seed, self._launch.areas))
            # The second call is empty, and is there to be answered with the first reset.
            self._receive()
            self._is_connected = True

    def reset(self) -> dict[str, list[AgentState]]:
        """Begin a new life for every agent, and return the agents that report first, by behaviour."""
        return self._exchange(RESET, {})

    def step(self, actions: Mapping[str, Sequence[Action]]) -> dict[str, list[AgentState]]:
        """Run the game until some agent decides or ends, and return those that do, by behaviour.

        Args:
            actions: By behaviour, an action for each agent that asked for one, in the order in which they asked.
        """
        return self._exchange(STEP, actions)

    def close(self) -> None:
        """Tell the player to quit, and kill a build that does not. It is safe to call twice."""
        self._shut_down(QUIT_SECONDS if self._is_connected else 0.0)

    def _exchange(self, code: int, actions: Mapping[str, Sequence[Action]]) -> dict[str, list[AgentState]]:
        self.connect()
        with self._closing_on_error():
            command = messages.command_message(code, actions, self._router.collect(), hybrid=self._takes_hybrid_actions)
            self._server.answer(command)
            output = self._receive()
            self._has_stepped = True
            states = self._reader.read(output)
            self._router.deliver(output.step.side_channels)
        return states

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        """Refuse a player that is closed, and close one whose exchange fails, since half of one cannot be resumed."""
        if not self._finalizer.alive:
            raise PlayerError(f"{self._name} has been closed. Make a new env.")
        try:
            yield
        except PlayerStoppedError:
            self._shut_down(QUIT_SECONDS)
            raise
        except BaseException:
            self._shut_down(0.0)
            raise

    def _shut_down(self, grace_seconds: float) -> None:
        self._router.close()
        was_open = self._finalizer.detach() is not None
        if was_open:
            _release(self._server, self._process, grace_seconds)

    def _receive(self) -> Proto:
        """Wait for the player's next call, and return the `Output` that it brings."""
        data = self._wait_for_call()
        if len(data) > self._launch.max_message_mb * 2**20:
            raise ProtocolError(
                f"{self._name} sent a message of {len(data) / 2**20:.1f} MB, and max_message_mb is "
                f"{self._launch.max_message_mb:g}. Raise it, or compress camera sensors as PNG."
            )
        envelope = messages.parse(data)
        if envelope.header.status != STATUS_OK:
            how = "quit by itself" if self._process else "left play mode"
            raise PlayerStoppedError(
                f"{self._name} {how}. rollout.max_restarts lets a run go on.{self._quote_output()}"
            )
        return envelope.output

    def _wait_for_call(self) -> bytes:
        deadline = time.monotonic() + self._launch.timeout_s
        while True:
            data = self._server.receive(_POLL_SECONDS)
            if data is not None:
                return data
            exit_code = self._process.exit_code() if self._process else None
            if exit_code is not None:
                raise PlayerError(self._explain_exit(exit_code) + self._quote_output())
            if time.monotonic() > deadline:
                raise PlayerTimeoutError(self._explain_timeout() + self._quote_output())

    def _quote_output(self) -> str:
        return self._process.quote_output() if self._process else ""

    def _explain_exit(self, code: int) -> str:
        sentences = [f"{self._name} {describe_exit(code)}"]
        if self._is_connected:
            sentences.append("rollout.max_restarts says how often a run may launch it again.")
        else:
            sentences.append("It had not connected yet.")
            if not self._launch.no_graphics:
                sentences.append(
                    "With no display, give it a virtual one, as with xvfb-run. "
                    "If it has no camera sensor, no_graphics will do."
                )
            if not self._launch.log_in_use():
                sentences.append("log_dir keeps Unity's whole log.")
        if self._launch.no_graphics and not self._has_stepped:
            sentences.append(
                "A camera sensor can crash under no_graphics. Such a game needs a virtual display, as from xvfb-run."
            )
        return " ".join(sentences)

    def _explain_timeout(self) -> str:
        if self._has_stepped:
            problem = "sent no step"
            advice = "The game may be paused or frozen"
        elif self._is_connected:
            problem = "connected, but no agent asked for a decision"
            advice = "Give an agent a Decision Requester, and set its Behavior Type to Default"
        elif self._process:
            problem = f"did not call port {self.port}"
            advice = "Check that the first scene of the build has an agent"
        else:
            problem = f"did not call port {self.port}"
            advice = "Press Play after training has started"
        seconds = self._launch.timeout_s
        return f"{self._name} {problem} within {seconds:g} s. {advice}. If it is only slow, raise timeout_s."


def _release(server: Server, process: BuildProcess | None, grace_seconds: float) -> None:
    """Close a player's server and end its build. This is no method, since a finalizer must not hold its object."""
    if process is None:
        server.close()
    elif grace_seconds:
        # Closing the server is what tells the build to quit.
        try:
            server.close()
        finally:
            process.stop(grace_seconds)
    else:
        # The build is killed first, since the server would wait for a frozen one to end its call.
        process.stop(0.0)
        server.close()
