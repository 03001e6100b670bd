"""What a run's own results show to be wrong, as it is said when training ends."""

from pathlib import Path

from rollscope.diagnosis.logs import LogReader
from rollscope.errors import printable, shell_word
from rollscope.storage.run_reader import load_run

_MAX_FINDINGS = 3


def closing_findings(run: Path, shown_path: Path) -> str:
    """Return a few lines about the findings in a run's logs, or nothing if it has none."""
    loaded = load_run(run)
    reader = LogReader(loaded.settings)
    for result in loaded.read("metrics"):
        reader.add(result)
    findings = reader.findings()
    if not findings:
        return ""
    lines = ["The logs suggest:"]
    for finding in findings[:_MAX_FINDINGS]:
        lines += [f"- {finding.headline} {finding.evidence}", f"  Try: {finding.advice}"]
    lines.append(f"To look further: rollscope diagnose {shell_word(shown_path)}")
    return "\n".join(map(printable, lines))
