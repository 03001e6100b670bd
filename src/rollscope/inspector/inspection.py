"""One episode under inspection: its real course, a baseline's on the same seed, and a "what if"."""

import contextlib
import zlib
from collections.abc import Hashable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from rollscope.callbacks.base import Callback
from rollscope.config.imitation import SOURCE
from rollscope.episode import Episode
from rollscope.errors import ConfigError, RollscopeError, suggest
from rollscope.evaluation.kept_episode import KeptEpisode
from rollscope.evaluation.replay_lines import NotKept, find_line
from rollscope.inspector import step_log
from rollscope.inspector.course import CourseData
from rollscope.inspector.opinions import CheckpointOpinions
from rollscope.inspector.players import RANDOM, Players
from rollscope.inspector.recording import CourseRecorder, returns_of
from rollscope.inspector.what_if import WhatIf, WhatIfMapper
from rollscope.storage.checkpoints import Checkpoint
from rollscope.storage.layout import CHECKPOINTS
from rollscope.storage.ranking import CheckpointStore
from rollscope.storage.stored_settings import stored_settings
from rollscope.utils.redaction import error_text


class Inspection:
    """Plays one of a run's episodes in the ways that the inspector shows. This runs the env and the run's code."""

    def __init__(
        self,
        run: Path,
        episode_id: str,
        checkpoint: str | None = None,
        changes: Mapping[str, Any] | None = None,
        *,
        is_click: bool = False,
    ) -> None:
        """Find the episode. Nothing is played yet.

        Args:
            run: The run folder.
            episode_id: The episode.
            checkpoint: The name of the checkpoint whose opinions are shown, and which plays on in a "what if". The
                default is the one nearest to the episode's iteration.
            changes: Changes to the run's settings.
            is_click: Whether a click on a page has asked. That must not set a robot moving.
        """
        self._run = run
        self._settings = stored_settings(run)
        self._id = episode_id
        self._is_click = is_click
        self._changes = changes or {}
        self._checkpoint_names = [path.name for path in CheckpointStore(run / CHECKPOINTS).newest_first()]
        if checkpoint is not None and checkpoint not in self._checkpoint_names:
            hint = suggest(checkpoint, self._checkpoint_names)
            raise ConfigError(f"The run has no checkpoint {checkpoint!r}, or has removed it. {hint}")
        self._chosen_checkpoint = checkpoint
        self._notes: list[str] = []

    def real_course(self, first_step: int = 0) -> CourseData:
        """Return the episode as it went, with what else the page needs to know of it.

        It is replayed if it can be, and otherwise read from the step log.
        """
        try:
            recorder = self._recorder(first_step)
            course = recorder.for_page(self._kept.play_again([recorder], render=True).record)
            source = "replay"
        except Exception as error:
            course = self._course_from_step_log(first_step, error)
            source = "step log"
        name = self._checkpoint_name
        if name is not None and self._opinions is not None and _iteration_of(name) != self._played_by:
            self._notes.append(
                f"It was played by the weights of iteration {self._played_by}, and not by checkpoint {name}."
            )
        return {
            "id": self._id,
            "iteration": self._line.get("iteration"),
            "evaluation": self._line.get("evaluation"),
            # As text, since JavaScript's numbers would round it.
            "seed": None if self._line.get("seed") is None else str(self._line["seed"]),
            "fingerprint": self.fingerprint(),
            "source": source,
            "checkpoint": self._checkpoint_name,
            "checkpoints": [{"name": name, "iteration": _iteration_of(name)} for name in self._checkpoint_names],
            "baselines": self.baseline_names(),
            "notes": self._notes,
            "course": course,
        }

    def fingerprint(self) -> int:
        """Return a number that tells this episode from the one that gets its id after the run is rewound."""
        return zlib.crc32(repr(self._line).encode(errors="replace"))

    def baseline_names(self) -> list[str]:
        """Return the run's own baselines, then its opponents, and then random play."""
        evaluation = self._settings["evaluation"]
        source = self._settings.get("imitate", {}).get("source")
        is_function = isinstance(source, Mapping) or ":" in str(source or "")[2:]
        names = [*evaluation.get("baselines", ()), *([SOURCE] if is_function else [])]
        return list(dict.fromkeys([*names, *evaluation.get("opponents", ()), RANDOM]))

    def baseline_course(self, name: str, first_step: int = 0, spec: Any = None) -> CourseData:
        """Return the episode that a baseline plays on the same seed. `spec` gives one that is not the run's own."""
        if spec is not None:
            self._players.add_baseline(name, spec)
        mapper = self._players.paired_mapper(name)
        recorder = self._recorder(first_step)
        result = self._kept.play_otherwise(mapper, [recorder], render=True)
        return recorder.for_page(result.record)

    def what_if_course(self, what_if: WhatIf, first_step: int = 0) -> CourseData:
        """Return the episode as it goes after a change. Its details begin no sooner than the change does."""
        if not 0 <= what_if.step < self._kept.line["length"]:
            raise ConfigError(f"No action was taken at step {what_if.step}.")
        mapper = WhatIfMapper(self._kept, self._players, what_if)
        recorder = self._recorder(max(first_step, what_if.step))
        course = recorder.for_page(self._kept.play_otherwise(mapper, [recorder], render=True).record)
        course["has_branched"] = mapper.has_branched
        if what_if.action is not None and what_if.player != "recording":
            # This shows how much of a difference the player alone makes.
            control = WhatIfMapper(self._kept, self._players, what_if, keep_action=True)
            course["with_real_action"] = returns_of(self._kept.play_otherwise(control, [_KeepsHistory()]).record)
        if mapper.has_branched:
            for gone, present in self._players.stand_ins.items():
                course["notes"].append(f"{gone} is not in this checkpoint, so {present} plays on in its place.")
        return course

    def _course_from_step_log(self, first_step: int, why_not_replayed: Exception) -> CourseData:
        rows = step_log.logged_rows(self._run, self._id)
        if not rows:
            if isinstance(why_not_replayed, RollscopeError):
                why_not_replayed.add_note("With step_log.every set, logged episodes can be inspected all the same.")
            raise why_not_replayed
        reason = "Its actions were not kept" if isinstance(why_not_replayed, NotKept) else _sentence(why_not_replayed)
        self._notes.append(f"This comes from the step log, so it has no pictures and no what-if. {reason}.")
        return step_log.course_from_rows(rows, step_log.episode_line(self._run, self._id), first_step, self._opinions)

    def _recorder(self, first_step: int) -> CourseRecorder:
        policies = self._kept.line.get("policies", {})

        def policy_of(agent: Hashable) -> str | None:
            name: str | None = policies.get(str(agent))
            return name

        return CourseRecorder(first_step, self._opinions, policy_of)

    @cached_property
    def _line(self) -> Mapping[str, Any]:
        """The episode's line among the replays, or else among the episodes."""
        with contextlib.suppress(ConfigError):
            return find_line(self._run, self._id)
        return step_log.episode_line(self._run, self._id)

    @cached_property
    def _kept(self) -> KeptEpisode:
        if self._is_click and self._settings["evaluation"].get("envs") == "training":
            raise ConfigError(
                "evaluation.envs is 'training', so the env may be a robot, and a click does not play it. "
                f"If that is safe, run: rollscope replay RUN {self._id} --html"
            )
        # Where the line has no actions, looking again raises the error that says why.
        line = dict(self._line) if "lives" in self._line else find_line(self._run, self._id)
        return KeptEpisode(self._run, line, self._changes)

    @property
    def _played_by(self) -> int:
        """The iteration after which the weights were those that ended the episode."""
        iteration: int = self._line.get("iteration", 1)
        return iteration if self._line.get("evaluation") else iteration - 1

    @cached_property
    def _checkpoint_name(self) -> str | None:
        played_by = self._played_by
        nearest = min(self._checkpoint_names, key=lambda name: abs(_iteration_of(name) - played_by), default=None)
        return self._chosen_checkpoint or nearest

    def _checkpoint(self) -> Checkpoint:
        if self._checkpoint_name is None:
            raise ConfigError("The run has no checkpoint yet.")
        return Checkpoint(self._run / CHECKPOINTS / self._checkpoint_name)

    @cached_property
    def _opinions(self) -> CheckpointOpinions | None:
        try:
            return CheckpointOpinions(self._checkpoint())
        except RollscopeError as error:
            self._notes.append(f"There are no probabilities or values. {_sentence(error)}.")
            return None

    @cached_property
    def _players(self) -> Players:
        return Players(self._checkpoint(), self._changes)


class _KeepsHistory(Callback):
    """The loop keeps history only for a callback that has an episode hook."""

    def on_episode_end(self, episode: Episode) -> None:
        pass


def _iteration_of(checkpoint_name: str) -> int:
    return int(checkpoint_name.partition("-")[0])


def _sentence(error: Exception) -> str:
    return " ".join(error_text(error).split()).rstrip(".")
