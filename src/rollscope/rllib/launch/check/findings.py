"""What the check finds, and how that is printed."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from rollscope.errors import listing, printable
from rollscope.rllib.launch.check.sources import shown_path


class Verdict(enum.IntEnum):
    """What a use of something lacking does to a run, from the mildest."""

    IMPORTED = 0
    UNUSED = 1
    CAUGHT = 2
    MAY_STOP = 3
    STOPS = 4


_HEADINGS = {
    Verdict.STOPS: "Would stop the program:",
    Verdict.MAY_STOP: "May stop the program, depending on its flags or on values that only a run shows:",
    Verdict.CAUGHT: "Refused, but the program catches the error and goes on without it:",
    Verdict.UNUSED: "Harmless, in code that nothing calls (the first use in each file):",
    Verdict.IMPORTED: "Harmless, imported but never used, except perhaps in type hints and type tests:",
}


@dataclass(frozen=True)
class Lack:
    """Something that the front does not have, and the way forward."""

    name: str
    cure: str
    # What the program would meet.
    error: type[BaseException]


@dataclass(frozen=True, order=True)
class Place:
    """A line of a file."""

    file: Path
    line: int


@dataclass(frozen=True)
class Finding:
    """One use of something lacking."""

    place: Place
    lack: Lack
    verdict: Verdict


@dataclass(frozen=True)
class Report:
    """All that a check found."""

    findings: list[Finding]
    file_count: int
    modules_not_found: set[str]

    @property
    def stops(self) -> bool:
        """Whether something would stop the program."""
        return any(finding.verdict is Verdict.STOPS for finding in self.findings)

    def text(self) -> str:
        """Return the findings under a heading for each verdict, the gravest first, and then a summary."""
        lines: list[str] = []
        for verdict, heading in _HEADINGS.items():
            findings = [finding for finding in self.findings if finding.verdict is verdict]
            if verdict is Verdict.UNUSED:
                findings = _first_in_each_file(findings)
            if findings:
                lines += [heading, *_entries(findings), ""]
        if self.modules_not_found:
            lines.append(f"Not installed or not found, and so not read: {listing(self.modules_not_found)}.")
        lines.append(self._summary())
        return "\n".join(map(printable, lines))

    def _summary(self) -> str:
        read = f"Read {self.file_count} file{'' if self.file_count == 1 else 's'}."
        stopping = sum(finding.verdict is Verdict.STOPS for finding in self.findings)
        doubtful = sum(finding.verdict is Verdict.MAY_STOP for finding in self.findings)
        if stopping:
            return f"{read} {stopping} of these would stop the program. docs/rllib.md lists what runs."
        if doubtful:
            return f"{read} Nothing is sure to stop the program, but {doubtful} of these may."
        return f"{read} Found nothing that would stop the program."


def _first_in_each_file(findings: Iterable[Finding]) -> list[Finding]:
    """Drop the findings that repeat a name in a file, whatever detail follows it in brackets."""
    first: dict[tuple[Path, str], Finding] = {}
    for finding in sorted(findings, key=lambda finding: finding.place):
        first.setdefault((finding.place.file, finding.lack.name.partition(" (")[0]), finding)
    return list(first.values())


def _entries(findings: Iterable[Finding]) -> list[str]:
    """Return a line for each finding, and the way forward once after each run of findings that share it."""
    ordered = sorted(findings, key=lambda finding: (finding.place, finding.lack.name))
    lines = []
    for finding, following in zip(ordered, [*ordered[1:], None], strict=True):
        lines.append(f"  {shown_path(finding.place.file)}:{finding.place.line}: {finding.lack.name}")
        if following is None or following.lack.cure != finding.lack.cure:
            lines.append(f"      {finding.lack.cure}")
    return lines
