"""The course of an episode from the step log, for one that cannot be replayed."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rollscope.envs.adapters.base import SOLE_AGENT
from rollscope.inspector.course import Course, CourseData, LifeCourse
from rollscope.inspector.opinions import CheckpointOpinions
from rollscope.storage.layout import EPISODES, STEPS
from rollscope.storage.log_tail import lines_holding

Row = Mapping[str, Any]


def logged_rows(run: Path, episode_id: str) -> list[Row]:
    """Return an episode's rows of the step log. There are none if it was not logged."""
    return [row for row in lines_holding(run / STEPS, episode_id) if row.get("episode") == episode_id]


def episode_line(run: Path, episode_id: str) -> Row:
    """Return an episode's line of `episodes.jsonl`. It is empty if the episode has not ended."""
    return next((line for line in lines_holding(run / EPISODES, episode_id) if line.get("id") == episode_id), {})


def course_from_rows(
    rows: Sequence[Row], line: Row, first_step: int, opinions: CheckpointOpinions | None
) -> CourseData:
    """Return the course that an episode's rows of the step log describe. `line` is that of `episode_line`."""
    # A life that is reported as an episode begins in the middle of its scene.
    start = min(row["episode_step"] for row in rows)
    rows_by_step: dict[int, list[Row]] = defaultdict(list)
    for row in rows:
        rows_by_step[row["episode_step"] - start].append(row)
    reader = _RowReader(Course(first_step), opinions)
    length = max(max(rows_by_step) + 1, line.get("length", 0))
    for step in range(length + 1):
        reader.add_step(step, rows_by_step.get(step, []))
    return reader.course.for_page() | {
        "length": length,
        "return": line.get("return", math.fsum(row["reward"] for row in rows)),
        "agent_returns": line.get("returns", {}),
        "ending": ("terminated" if line["terminated"] else "truncated") if line else "",
        "is_multi_agent": any(row["agent"] != SOLE_AGENT for row in rows),
        "fps": None,
    }


class _RowReader:
    def __init__(self, course: Course, opinions: CheckpointOpinions | None) -> None:
        self.course = course
        self._opinions = opinions
        # By agent: its open life, and the row whose action is still to be followed by an observation.
        self._open: dict[str, tuple[LifeCourse, Row]] = {}

    def add_step(self, step: int, rows: Sequence[Row]) -> None:
        """Add the rows whose actions were taken at a step, and end the lives whose last action came before it."""
        self.course.begin_step(step)
        for agent, (life, row) in list(self._open.items()):
            if row["terminated"] or row["truncated"]:
                del self._open[agent]
                self._finish_row(life, row)
                life.ending = "terminated" if row["terminated"] else "truncated"
                life.add_observation(row["next_obs"], row["info"], is_last=True)
        for row in rows:
            info = None
            if row["agent"] in self._open:
                life, earlier_row = self._open[row["agent"]]
                self._finish_row(life, earlier_row)
                info = earlier_row["info"]
            else:
                life = self._new_life(row)
            life.add_observation(row["obs"], info, is_last=False)
            self._open[row["agent"]] = life, row

    def _finish_row(self, life: LifeCourse, row: Row) -> None:
        life.rewards.append(row["reward"])
        life.add_action(row["action"], row["reward"], row["info"], row.get("shared_info"))

    def _new_life(self, row: Row) -> LifeCourse:
        of_policy = self._opinions.for_life(row["policy"], row["agent"], spaces=None) if self._opinions else None
        return LifeCourse(
            self.course,
            number=len(self.course.lives),
            agent=row["agent"],
            policy=row["policy"],
            codec=of_policy.policy.actions if of_policy else None,
            of_policy=of_policy,
        )
