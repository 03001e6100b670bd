"""What `rs.diagnose` returns, and how it is shown."""

import html
import textwrap
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rollscope.diagnosis.findings import Finding, NotTested, number
from rollscope.errors import printable

_WIDTH = 100
_INPUTS_TITLE = "Score lost when an input is shuffled (95% interval)"


@dataclass(frozen=True)
class InputUse:
    """What one part of the observation is worth to the policy."""

    name: str
    score_lost: float
    """The mean score, less that with this input taken from other moments of play."""
    ci_low: float
    ci_high: float
    episodes: int
    policy: str | None = None
    """The policy's id, if the run trains several."""


@dataclass(frozen=True)
class Diagnosis:
    """Why a run does not learn. `print` shows all of it.

    Attributes:
        run: The run folder.
        iteration: That of the checkpoint which played, or None if none did.
        findings: What is wrong, with the likeliest root cause first. A healthy run has none.
        not_tested: The kinds of finding that could not be looked for, each with its reason.
        inputs: The score that is lost when each input is shuffled.
        notes: Measurements that show no fault.
        env_steps: How many the experiments took.
        budget: How many they were allowed.
    """

    run: Path
    iteration: int | None
    findings: list[Finding]
    not_tested: list[NotTested]
    inputs: list[InputUse]
    notes: list[str]
    env_steps: int
    budget: int

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain data, as `rollscope diagnose --json` prints them."""
        plain: dict[str, Any] = asdict(self) | {"run": str(self.run)}
        for finding in plain["findings"]:
            del finding["explains"]
        return plain

    def __str__(self) -> str:
        lines = [printable(self._title()), "", *_wrapped(self._verdict())]
        for place, finding in enumerate(self.findings, start=1):
            lines += ["", *_wrapped(f"{finding.headline} [{finding.kind}]", f"{place}. ")]
            lines += _wrapped(finding.evidence, "   Evidence: ")
            lines += _wrapped(finding.advice, "   Try:      ")
        for title, entries in self._sections():
            lines += ["", title]
            for entry in entries:
                lines += _wrapped(entry, "  - ")
        return "\n".join([*lines, "", self._cost()])

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        parts = [f"<h4>{html.escape(self._title())}</h4>", f"<p>{html.escape(self._verdict())}</p>"]
        items = [
            f"<li><b>{html.escape(finding.headline)}</b> <code>{html.escape(finding.kind)}</code><br>"
            f"Evidence: {html.escape(finding.evidence)}<br>Try: {html.escape(finding.advice)}</li>"
            for finding in self.findings
        ]
        if items:
            parts.append(f"<ol>{''.join(items)}</ol>")
        for title, entries in self._sections():
            listed = "".join(f"<li>{html.escape(entry)}</li>" for entry in entries)
            parts.append(f"<p><b>{html.escape(title)}</b></p><ul>{listed}</ul>")
        return f"<div>{''.join(parts)}<p>{self._cost()}</p></div>"

    def _title(self) -> str:
        return f"Diagnosis of {self.run}" + ("" if self.iteration is None else f", at iteration {self.iteration}")

    def _verdict(self) -> str:
        if len(self.findings) > 1:
            return f"{len(self.findings)} findings. Start with the first, which may be the cause of the others."
        if self.findings:
            return "1 finding."
        if not self.env_steps:
            return "The logs show nothing wrong, but no experiment was made. The reason is below."
        return "Nothing wrong was found in what could be tested." if self.not_tested else "Nothing wrong was found."

    def _cost(self) -> str:
        return f"The experiments took {self.env_steps:,} env steps, of a budget of {self.budget:,}."

    def _sections(self) -> list[tuple[str, list[str]]]:
        inputs = [
            f"{_whose(use.policy)}{use.name}: {number(use.score_lost)} ({number(use.ci_low)} to {number(use.ci_high)})"
            for use in self.inputs
        ]
        kinds_by_reason = defaultdict(list)
        for skipped in self.not_tested:
            kinds_by_reason[skipped.policy, skipped.reason].append(skipped.kind)
        not_tested = [
            f"{_whose(policy)}{', '.join(kinds)}: {reason}." for (policy, reason), kinds in kinds_by_reason.items()
        ]
        sections = [("Notes", self.notes), (_INPUTS_TITLE, inputs), ("Not tested", not_tested)]
        return [(title, entries) for title, entries in sections if entries]


def _whose(policy: str | None) -> str:
    return "" if policy is None else f"Policy {policy!r}, "


def _wrapped(text: str, lead: str = "") -> list[str]:
    indent = " " * len(lead)
    return textwrap.wrap(printable(text), _WIDTH, initial_indent=lead, subsequent_indent=indent, break_on_hyphens=False)
