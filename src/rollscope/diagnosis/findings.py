"""What a diagnosis finds, and the order in which findings are shown."""

from collections.abc import Iterable
from dataclasses import dataclass, field

# Causes come before their symptoms: the env, then the learner, then what the policy does.
KINDS = (
    "no_reward",
    "actions_ignored",
    "observation_blind",
    "updates_too_large",
    "actions_saturated",
    "entropy_collapse",
    "value_not_learnt",
    "train_eval_gap",
    "no_better_than_random",
    "got_worse",
    "greedy_worse",
    "still_improving",
    "unused_input",
)


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong with a run. Its texts are plain, and may hold names that the user chose."""

    kind: str
    """One of `KINDS`."""
    summary: str
    """What is wrong, in one sentence."""
    evidence: str
    """What was measured."""
    advice: str
    """The setting or change to try."""
    policy: str | None = None
    """The id of the policy that it is about, if the run trains several."""
    explains: str | None = field(default=None, repr=False)
    """A kind that usually comes first, and that this finding is known to be the cause of."""

    @property
    def headline(self) -> str:
        """The summary, after the policy's id if there is one."""
        return self.summary if self.policy is None else f"Policy {self.policy!r}: {self.summary}"


@dataclass(frozen=True)
class NotTested:
    """A kind of finding that could not be looked for, so that its absence says nothing."""

    kind: str
    reason: str
    policy: str | None = None


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """Return findings with the likeliest root cause first."""

    def place(finding: Finding) -> float:
        own = KINDS.index(finding.kind)
        return own if finding.explains is None else min(own, KINDS.index(finding.explains) - 0.5)

    return sorted(findings, key=place)


def number(value: float) -> str:
    """Write a measurement with about three digits, and without an exponent at everyday sizes."""
    if 100 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    # Adding zero turns -0.0 into 0.0.
    return f"{value + 0.0:.3g}"
