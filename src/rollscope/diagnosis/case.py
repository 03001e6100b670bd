"""What the experiments on one subject share: the lab, the logs, and what has been found so far."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from rollscope.diagnosis.comparisons import Difference
from rollscope.diagnosis.dependence import RandomPlay
from rollscope.diagnosis.findings import Finding, NotTested
from rollscope.diagnosis.lab import Lab, PlayedEpisode
from rollscope.diagnosis.learner_signs import LearnerSigns
from rollscope.diagnosis.outcome import InputUse
from rollscope.diagnosis.players import GREEDY, RANDOM, SAMPLED, Subject
from rollscope.diagnosis.progress import CurveReading

KINDS_OF_EXPERIMENTS = (
    "no_reward",
    "actions_ignored",
    "observation_blind",
    "actions_saturated",
    "no_better_than_random",
    "greedy_worse",
    "unused_input",
)
# With one of these, nothing can be learnt, and all else is a symptom.
FATAL_KINDS = ("no_reward", "actions_ignored")

UNTIL_MENDED = "nothing can be learnt until the env's fault is dealt with"
TOO_FEW_STEPS = "the budget had too few env steps for it"
# How many steps of random play the tests of dependence would like.
_RANDOM_ROWS = 3000


@dataclass
class Case:
    """The examination of one subject."""

    lab: Lab
    subject: Subject
    progress: CurveReading
    signs: LearnerSigns
    budget: int
    """This subject's share of the lab's."""
    label: str | None
    """What findings call the subject: its policy's id if the run trains several, and otherwise None."""
    against_random: Difference | None = None
    """The policy's score less that of random play, once that has been measured."""
    findings: list[Finding] = field(default_factory=list)
    not_tested: list[NotTested] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    inputs: list[InputUse] = field(default_factory=list)
    tested: set[str] = field(default_factory=set)
    """The kinds that an experiment has found, ruled out, or given a reason for not testing."""

    def report(self, finding: Finding) -> None:
        """Add a finding."""
        self.findings.append(replace(finding, policy=self.label))
        self.tested.add(finding.kind)

    def skip(self, kinds: Sequence[str], reason: str) -> None:
        """Say why some kinds were not tested, unless they have been dealt with."""
        self.not_tested += [NotTested(kind, reason, self.label) for kind in kinds if kind not in self.tested]
        self.tested.update(kinds)

    def note(self, text: str) -> None:
        """Add something that is worth knowing, and is no fault."""
        self.notes.append(text if self.label is None else f"Policy {self.label!r}: {text}")

    def has_found(self, *kinds: str) -> bool:
        """Say whether there is a finding of one of these kinds."""
        return any(finding.kind in kinds for finding in self.findings)

    @property
    def is_closed(self) -> bool:
        """Whether no experiment is left to make."""
        return self.tested.issuperset(KINDS_OF_EXPERIMENTS)

    @property
    def beats_random(self) -> bool:
        """Whether the policy is surely better than random play."""
        return self.against_random is not None and self.against_random.at_least > 0

    @property
    def shows_no_skill(self) -> bool:
        """Whether neither the experiments nor the logs give any sign that something was learnt."""
        return not self.beats_random and not self.progress.has_risen

    def plain_trials(self) -> list[PlayedEpisode]:
        """Return the episodes so far of random play, and of the policy's own."""
        return [trial for style in (RANDOM, SAMPLED, GREEDY) for trial in self.lab.played(self.subject, style)]

    def play_at_random(self) -> None:
        """See to it that there are some thousands of random steps, as far as the budget allows."""
        rows = 0
        for (trial,) in self.lab.trials(self.subject, RANDOM, allowance=0.1 * self.budget):
            rows += sum(len(life.actions) for life in trial.lives)
            if rows >= _RANDOM_ROWS:
                break

    @cached_property
    def random_play(self) -> RandomPlay | None:
        """The steps of random play, or None if agents with different spaces took them. The first use plays some."""
        self.play_at_random()
        played = [trial for trial in self.lab.played(self.subject, RANDOM) if trial.lives]
        actions = played[0].actions if played else None
        if actions is None or any(trial.actions is None or trial.actions.space != actions.space for trial in played):
            return None
        lives = [life for trial in played for life in trial.lives]
        return RandomPlay(lives, actions) if len({len(life.features[0]) for life in lives}) == 1 else None
