"""The findings that need only a run's logs. No env is made, and none of the run's code is imported."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rollscope.diagnosis.findings import Finding, NotTested, ranked
from rollscope.diagnosis.history import LogSummary
from rollscope.diagnosis.learner_signs import LearnerSigns
from rollscope.diagnosis.progress import MIN_EPISODES, CurveReading
from rollscope.diagnosis.stored import StoredSettings


class LogReader:
    """Reads a run's results one by one, and says at any time what they show to be wrong.

    Neither its memory nor the cost of a call grows with the run. A key that is missing or odd is passed over.

    Example:
        run = rs.load_run("runs/cartpole")
        reader = LogReader(run.settings)
        for result in run.read("metrics"):
            reader.add(result)
        print(reader.findings())
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        """`settings` are the run's, as `Run.settings` holds them."""
        self.settings = StoredSettings(settings)
        # The first episodes to end are the shortest, so the start waits for about one from each env.
        envs = int(self.settings.number("rollout.envs") or 0)
        self.history = LogSummary(first_episodes=max(MIN_EPISODES, envs))

    def change_settings(self, settings: Mapping[str, Any]) -> None:
        """Take the settings with which the run has been resumed."""
        self.settings = StoredSettings(settings)

    def add(self, result: Mapping[str, Any]) -> None:
        """Take the next line of `metrics.jsonl`."""
        self.history.add(result)

    def progress(self) -> CurveReading:
        """Return a reading of the return's curve so far."""
        return CurveReading(self.history, self.settings)

    def signs(self, policy: str) -> LearnerSigns:
        """Return a reading of one policy's updates so far."""
        return LearnerSigns(policy, self.history, self.settings, self.progress())

    def findings(self) -> list[Finding]:
        """Return what is wrong so far, with the likeliest root cause first. A very short run has no findings."""
        progress = self.progress()
        policies = self.history.first_updates
        # A curve counts as flat only where no more than one policy learns.
        first_signs = LearnerSigns(next(iter(policies), ""), self.history, self.settings, progress)
        found = list(progress.findings(first_signs.cure_for_standstill()))
        if any(finding.kind == "no_reward" for finding in found):
            # Whatever a learner does without a reward is only a symptom.
            return found
        for policy in policies:
            for finding in LearnerSigns(policy, self.history, self.settings, progress).findings():
                found.append(replace(finding, policy=policy) if len(policies) > 1 else finding)
        return ranked(found)

    def not_tested(self) -> list[NotTested]:
        """Return the kinds of finding that only logs can show, and that these logs cannot."""
        skipped = []
        if reason := self.progress().why_unreadable:
            skipped += [NotTested(kind, reason) for kind in ("still_improving", "got_worse")]
        if not any(self.signs(policy).has_enough_updates for policy in self.history.first_updates):
            kinds = ["updates_too_large", "entropy_collapse", "value_not_learnt"]
            return skipped + [NotTested(kind, "the run has made too few updates") for kind in kinds]
        if reason := self.progress().why_no_stall_shows:
            kinds = ["entropy_collapse", "value_not_learnt"]
            skipped += [NotTested(kind, f"it is a fault only where the return stalls, and {reason}") for kind in kinds]
        return skipped
