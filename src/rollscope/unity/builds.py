"""Finding a build's executable, and running it so that it never outlives this process."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from rollscope.errors import ConfigError, listing, printable, suggest

_SUFFIXES = {"darwin": (".app",), "win32": (".exe",)}.get(sys.platform, (".x86_64", ".x86"))
_TAIL_BYTES, _TAIL_LINES = 2000, 8
_LINUX = sys.platform == "linux"


def find_executable(name: str | os.PathLike[str]) -> Path:
    """Return what to run, given a build's executable with or without its suffix, or the folder that holds it."""
    given = Path(name).expanduser().absolute()
    paths = [given, *(Path(f"{given}{suffix}") for suffix in _SUFFIXES)]
    found = next((path for path in paths if os.path.isfile(path)), None)
    if found is None and (folder := next((path for path in paths if os.path.isdir(path)), None)):
        found = _in_folder(folder)
    if found is None:
        nearby = (path.name for path in given.parent.glob("*")) if os.path.isdir(given.parent) else ()
        hint = suggest(given.name, nearby, otherwise="Give the path of the executable that Unity built.")
        raise ConfigError(f"There is no Unity build at {given}. {hint}")
    if not os.access(found, os.X_OK):
        raise ConfigError(f"The Unity build {found} is not executable, as happens in a zip. Run: chmod +x '{found}'")
    return found


def _in_folder(folder: Path) -> Path:
    if folder.suffix == ".app":
        found = list(folder.glob("Contents/MacOS/*"))
    else:
        found = [path for path in folder.glob("*") if path.suffix in _SUFFIXES and "CrashHandler" not in path.name]
    if len(found) != 1:
        holds = f"several: {listing(path.name for path in found)}" if found else f"no {_SUFFIXES[0]} file"
        raise ConfigError(f"{folder} should hold one Unity build for this system, but holds {holds}. Name the build.")
    return _in_folder(found[0]) if found[0].is_dir() else found[0]


class Process:
    """A running build. The end of its output is kept, to explain a failure."""

    def __init__(self, executable: Path, arguments: Sequence[str], log_file: Path | None) -> None:
        self._log_file, self._output = log_file, bytearray()
        # Unity's gRPC client would send even calls to localhost through a proxy that the environment names.
        environment = os.environ | {"no_grpc_proxy": "localhost,127.0.0.1"}
        lifeline, self._held = os.pipe()
        try:
            self._process = subprocess.Popen(
                [executable, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=environment,
                # Its own session keeps Ctrl-C from it. Without a lifeline it stays in ours, to end with a worker.
                start_new_session=_LINUX,
                pass_fds=[lifeline] if _LINUX else [],
            )
            _kill_when_closed(lifeline, self._process.pid)
        except OSError as error:
            os.close(self._held)
            raise ConfigError(
                f"Cannot run the Unity build {executable}: {error.strerror}. Was it built for this system?"
            ) from None
        finally:
            os.close(lifeline)
        self._reader = threading.Thread(target=_keep_tail, args=(self._process.stdout, self._output), daemon=True)
        self._reader.start()

    @property
    def pid(self) -> int:
        """The process's id."""
        return self._process.pid

    def exit_code(self) -> int | None:
        """Return how the process ended, or None while it runs."""
        return self._process.poll()

    def last_words(self) -> str:
        """Return the last lines of its log or output as a paragraph for an error, or nothing if there are none."""
        if self.exit_code() is not None:
            self._reader.join(0.5)
        data = b""
        with contextlib.suppress(OSError), open(self._log_file or os.devnull, "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            data = file.read()
        lines = [line for line in (data or self._output).decode(errors="replace").splitlines() if line.strip()]
        quoted = "".join(f"\n  {printable(line)}" for line in lines[-_TAIL_LINES:])
        return f"\nThe end of {self._log_file if data else 'its output'}:{quoted}" if lines else ""

    def end(self, seconds: float) -> None:
        """Give it some time to quit, then kill it and whatever it started."""
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(seconds)
        finally:
            if _LINUX:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.pid, signal.SIGKILL)
            self._process.kill()
            self._process.wait()
            os.close(self._held)


def _keep_tail(stream: IO[bytes], tail: bytearray) -> None:
    with stream:
        while data := os.read(stream.fileno(), 1 << 16):
            tail[:] = (tail + data)[-_TAIL_BYTES:]


def _kill_when_closed(lifeline: int, group: int) -> None:
    """Have Linux kill a process group when our end of its pipe closes, as it does even after `kill -9`."""
    if sys.platform == "linux":
        import fcntl

        # A build that has already exited has no group left to name.
        with contextlib.suppress(ProcessLookupError):
            for command, value in (
                (fcntl.F_SETOWN, -group),
                (fcntl.F_SETSIG, signal.SIGKILL),
                (fcntl.F_SETFL, os.O_ASYNC),
            ):
                fcntl.fcntl(lifeline, command, value)
