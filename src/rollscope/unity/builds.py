"""Finding a build's executable, and running it so that it never outlives this process."""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from rollscope.errors import ConfigError, listing, printable, suggest
from rollscope.ipc import lifetime

# The suffixes that Unity gives a build on each system. Linux's are the default.
_SUFFIXES_BY_PLATFORM = {"darwin": (".app",), "win32": (".exe",), "linux": (".x86_64", ".x86")}
_SUFFIXES = _SUFFIXES_BY_PLATFORM.get(sys.platform, _SUFFIXES_BY_PLATFORM["linux"])
# How much of a build's output an error quotes.
_TAIL_BYTES = 2000
_TAIL_LINES = 8


def find_executable(name: str | os.PathLike[str]) -> Path:
    """Return what to run, given a build's executable with or without its suffix, or the folder that holds it."""
    executable = _locate(Path(name).expanduser().absolute())
    if not os.access(executable, os.X_OK):
        raise ConfigError(
            f"The Unity build {executable} is not executable, as happens in a zip. Run: chmod +x '{executable}'"
        )
    return executable


def _locate(given: Path) -> Path:
    candidates = [given] + [Path(f"{given}{suffix}") for suffix in _SUFFIXES]
    # Unlike Path's methods, those of os.path do not raise for a name that is too long.
    for path in candidates:
        if os.path.isfile(path):
            return path
    for path in candidates:
        if os.path.isdir(path):
            return _only_build_in(path)

    neighbours = []
    if os.path.isdir(given.parent):
        neighbours = [path.name for path in given.parent.glob("*")]
    hint = suggest(given.name, neighbours, otherwise="Give the path of the executable that Unity built.")
    raise ConfigError(f"There is no Unity build at {given}. {hint}")


def _only_build_in(folder: Path) -> Path:
    if folder.suffix == ".app":
        builds = list(folder.glob("Contents/MacOS/*"))
    else:
        builds = [path for path in folder.glob("*") if path.suffix in _SUFFIXES and "CrashHandler" not in path.name]
    if len(builds) != 1:
        holds = f"several: {listing(path.name for path in builds)}" if builds else f"no {_SUFFIXES[0]} file"
        raise ConfigError(f"{folder} should hold one Unity build for this system, but holds {holds}. Name the build.")
    [build] = builds
    # On macOS a build is itself a folder.
    return _only_build_in(build) if build.is_dir() else build


class BuildProcess:
    """A running build. The end of its output is kept, to explain a failure."""

    def __init__(self, executable: Path, arguments: Sequence[str], log_file: Path | None) -> None:
        """Start the build. `log_file` is where its arguments tell it to write its log, if they do."""
        self._log_file = log_file
        try:
            self._tree = _start(executable, arguments)
        except OSError as error:
            raise ConfigError(
                f"Cannot run the Unity build {executable}: {error.strerror}. Was it built for this system?"
            ) from None
        self._process = self._tree.process

        self._output_tail = bytearray()
        self._output_reader = threading.Thread(
            target=_keep_tail, args=(self._process.stdout, self._output_tail), daemon=True
        )
        self._output_reader.start()

    @property
    def pid(self) -> int:
        """The process's id."""
        return self._process.pid

    def exit_code(self) -> int | None:
        """Return how the process ended, or None while it runs."""
        return self._process.poll()

    def quote_output(self) -> str:
        """Return the last lines of its log, or else of its output, to append to an error. "" if there are none."""
        if self.exit_code() is not None:
            # Its last output may still be in the pipe.
            self._output_reader.join(0.5)
        log_tail = self._read_log_tail()
        source = self._log_file if log_tail else "its output"
        text = (log_tail or self._output_tail).decode(errors="replace")
        lines = [line for line in text.splitlines() if line.strip()]
        if not lines:
            return ""
        quoted = "".join(f"\n  {printable(line)}" for line in lines[-_TAIL_LINES:])
        return f"\nThe end of {source}:{quoted}"

    def _read_log_tail(self) -> bytes:
        if self._log_file is None:
            return b""
        try:
            with open(self._log_file, "rb") as file:
                size = file.seek(0, os.SEEK_END)
                file.seek(max(size - _TAIL_BYTES, 0))
                return file.read()
        except OSError:
            return b""

    def stop(self, grace_seconds: float) -> None:
        """Give the build some time to quit, then kill it and whatever it started."""
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(grace_seconds)
        finally:
            self._tree.kill()


def _start(executable: Path, arguments: Sequence[str]) -> lifetime.ProcessTree:
    return lifetime.ProcessTree(
        [str(executable), *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        # Unity's gRPC client would send even calls to localhost through a proxy that the environment names.
        env=os.environ | {"no_grpc_proxy": "localhost,127.0.0.1"},
    )


def _keep_tail(stream: IO[bytes], tail: bytearray) -> None:
    """Read a stream to its end, keeping its latest bytes in `tail`."""
    with stream:
        while data := os.read(stream.fileno(), 1 << 16):
            tail[:] = (tail + data)[-_TAIL_BYTES:]
