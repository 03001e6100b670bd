"""Running the inspector in a child process with a time limit. Only JSON comes back, so no code of the run does."""

import contextlib
import json
import sys
import threading
import time
import warnings
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from rollscope.errors import RollscopeError
from rollscope.ipc.process import ChildProcess, ProcessDied, close_all, wait_for
from rollscope.utils.redaction import error_text, mask_secrets

_CLOSE_S = 5.0
# How often a replay that is waited for checks whether it is still wanted.
_CHECK_EVERY_S = 0.1

_Step = Annotated[int, Field(ge=0)]


class WhatIfRequest(BaseModel):
    """The fields of `inspector.what_if.WhatIf`."""

    model_config = ConfigDict(extra="forbid")
    step: _Step
    life: _Step
    action: list[float] | None = None
    player: Literal["checkpoint", "baseline", "recording"] = "checkpoint"
    baseline: str = ""
    whole_policy: bool = False


class ReplayRequest(BaseModel):
    """What a click asks for: an episode's real course, or else that of a baseline or of a "what if"."""

    model_config = ConfigDict(extra="forbid")
    run: str
    episode: str
    checkpoint: str | None = None
    first_step: _Step = 0
    fingerprint: int | None = None
    """That of the episode which the page shows."""
    baseline: str | None = None
    what_if: WhatIfRequest | None = None


class Replays:
    """Runs one replay at a time, since a simulator may allow only one copy of itself."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._lock = threading.Lock()
        self._closing: threading.Thread | None = None

    def answer(self, run: Path, request: ReplayRequest, is_unwanted: threading.Event) -> bytes:
        """Return the JSON of a course, or of an `error`. The replay is ended early once `is_unwanted` is set."""
        with self._lock:
            if self._closing is not None:
                self._closing.join()
            if is_unwanted.is_set():
                return _error_json("The replay was cancelled.")
            child = ChildProcess("The replay's process", _Replayer)
            try:
                child.submit("answer", run, request)
                return self._wait_for_answer(child, is_unwanted)
            except ProcessDied as error:
                return _error_json(str(error))
            finally:
                # Closing can take a while, and the browser need not wait for it.
                self._closing = threading.Thread(target=close_all, args=([child], _CLOSE_S), daemon=True)
                self._closing.start()

    def _wait_for_answer(self, child: ChildProcess, is_unwanted: threading.Event) -> bytes:
        deadline = time.monotonic() + self._timeout_s
        # The first answer only says that the child is ready.
        for _ in range(2):
            while not wait_for([child], _CHECK_EVERY_S):
                if is_unwanted.is_set():
                    return _error_json("The replay was cancelled.")
                if time.monotonic() > deadline:
                    return _error_json(
                        f"The replay was ended after {self._timeout_s:g} s. "
                        "For a slower env, start `rollscope watch` with a higher --replay-timeout."
                    )
            answer: bytes = child.result()
        return answer


class _Replayer:
    """The object in the child process."""

    def answer(self, run: Path, request: ReplayRequest) -> bytes:
        try:
            # The server's stdout holds its URL, for programs that read it.
            with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
                return json.dumps(_course_for(run, request), allow_nan=False, separators=(",", ":")).encode()
        except (Exception, SystemExit) as error:
            return _error_json(error_text(error))

    def close(self) -> None:
        """Each course closes its own env."""


def _course_for(run: Path, request: ReplayRequest) -> object:
    # Only the child needs these, and they take a while to import.
    from rollscope.inspector.inspection import Inspection
    from rollscope.inspector.what_if import WhatIf

    inspection = Inspection(run, request.episode, request.checkpoint, is_click=True)
    if request.fingerprint not in (None, inspection.fingerprint()):
        raise RollscopeError("The run has been rewound, and another episode now has this id. Open it again.")
    if request.what_if is not None:
        return inspection.what_if_course(WhatIf(**request.what_if.model_dump()), request.first_step)
    if request.baseline is not None:
        return inspection.baseline_course(request.baseline, request.first_step)
    return inspection.real_course(request.first_step)


def _error_json(message: str) -> bytes:
    return json.dumps({"error": mask_secrets(message)}).encode()
