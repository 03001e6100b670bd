"""One way that an episode went, as it is put together step by step.

Rewards and values are kept for every step. Frames, observations and infos, the *details*, can be large, so they are
kept from a chosen step on, until they fill `MAX_DETAIL_BYTES`.
"""

import json
from collections.abc import Hashable
from typing import Any

from rollscope.errors import EnvError
from rollscope.inspector.actions import ActionEntry, action_entries
from rollscope.inspector.opinions import LifeOpinions, PolicyOpinions
from rollscope.inspector.pictures import shown_observation
from rollscope.spaces import ActionCodec, Columns, find_mask
from rollscope.utils.readable_json import to_readable
from rollscope.utils.redaction import mask_secrets

MAX_DETAIL_BYTES = 40 * 10**6

# A part of the JSON that the inspector's scripts read.
CourseData = dict[str, Any]


class Course:
    """Call `begin_step` for each step in order, and then add that step's frame and what its agents saw."""

    def __init__(self, first_step: int) -> None:
        """`first_step` is the first whose details are kept."""
        self.step = 0
        self.has_room = False
        """Whether the details of the present step are kept."""
        self.lives: list[LifeCourse] = []
        self.notes: dict[str, str] = {}
        """What is missing and why, by subject."""
        self._first_step = first_step
        self._last_step = first_step
        self._detail_bytes = 0
        self._frames: dict[int, str] = {}
        self._action_spaces: list[list[ActionEntry]] = []

    def begin_step(self, step: int) -> None:
        """Go on to the state after this many env steps."""
        self.step = step
        self.has_room = step >= self._first_step and self._detail_bytes < MAX_DETAIL_BYTES
        if self.has_room:
            self._last_step = step

    def add_frame(self, url: str) -> None:
        """Keep the present step's frame."""
        self._frames[self.step] = url
        self._detail_bytes += len(url)

    def counted(self, detail: Any) -> Any:
        """Count a detail towards the limit, and return it."""
        self._detail_bytes += len(json.dumps(detail))
        return detail

    def action_space_number(self, codec: ActionCodec) -> int:
        """Return the place of an action space among those of the course."""
        entries = action_entries(codec)
        if entries not in self._action_spaces:
            self._action_spaces.append(entries)
        return self._action_spaces.index(entries)

    def for_page(self) -> CourseData:
        """Return the course. Its maker adds how it ended."""
        return {
            "first_step": self._first_step,
            "last_step": self._last_step,
            "frames": self._frames,
            "action_spaces": self._action_spaces,
            "lives": [life.for_page() for life in self.lives],
            "notes": list(self.notes.values()),
        }


class LifeCourse:
    """One life's rows. Row i has an observation, and unless it is the last, the action on it and what came of that."""

    def __init__(
        self,
        course: Course,
        *,
        number: int,
        agent: Hashable,
        policy: str | None,
        codec: ActionCodec | None,
        of_policy: PolicyOpinions | None,
    ) -> None:
        """Join a course.

        Args:
            course: The course.
            number: The life's place in the episode's order of arrival.
            agent: Whose life it is.
            policy: What played it, if that is known.
            codec: That of its action space, if that is known.
            of_policy: The policy whose opinions are shown.
        """
        self.rewards: list[float] = []
        """One for each action. Whoever adds the rows sets these, since a reward may come late."""
        self.ending = ""
        self.steps: list[int] = []
        """The env step of each row."""
        self._course = course
        self._codec = codec
        self._of_policy = of_policy
        self._of_life = LifeOpinions(of_policy.policy) if of_policy else None
        self._values: list[float | None] = []
        self._details: dict[int, CourseData] = {}
        self._last_action: Any = None
        self._last_reward = 0.0
        self._about = {
            "number": number,
            "agent": str(agent),
            "policy": policy,
            "judge": of_policy.name if of_policy else None,
            "action_space": None if codec is None else course.action_space_number(codec),
        }
        course.lives.append(self)

    def add_observation(self, obs: Any, info: Any, *, is_last: bool, global_state: Columns | None = None) -> None:
        """Begin a row at the course's present step."""
        course = self._course
        entries = None
        value = None
        if self._of_policy and self._of_life and not is_last:
            try:
                forward = self._of_life.forward(obs, info, self._last_action, self._last_reward)
                opinion = self._of_policy.opinion(forward, global_state)
            except Exception as error:
                self._of_policy = None
                course.notes["opinion"] = mask_secrets(f"The checkpoint cannot read these observations: {error}")
            else:
                # The step log lacks the first observation's info, and without its mask the chances would be wrong.
                entries = None if info is None and self._of_policy.needs_info else opinion.entries
                value = opinion.value
        if course.has_room:
            detail = {"obs": shown_observation(obs), "opinion": to_readable(entries), "legal": self._legal(obs, info)}
            self._details[len(self.steps)] = course.counted(detail)
        self.steps.append(course.step)
        self._values.append(to_readable(value))

    def add_action(self, action: Any, reward: float, info: Any, shared_info: Any) -> None:
        """Finish the latest row, with its action as the env got it, and the reward and infos that came of it."""
        self._last_action = action
        self._last_reward = reward
        detail = self._details.get(len(self.steps) - 1)
        if detail is None:
            return
        detail["action"] = to_readable(action)
        detail["info"] = self._course.counted(to_readable(info))
        if shared_info:
            detail["shared_info"] = self._course.counted(to_readable(shared_info))
        if self._codec is not None:
            try:
                detail["flat_action"] = self._codec.flatten(action).tolist()
            except EnvError:
                # A step log was written for another action space than the checkpoint's.
                self._codec = None

    def _legal(self, obs: Any, info: Any) -> list[bool] | None:
        mask = find_mask(obs, info)
        if mask is None or self._codec is None:
            return None
        try:
            legal: list[bool] = self._codec.flatten_mask(mask).tolist()
        except EnvError:
            # The run has set `model.action_masks` to false, since this field is something else.
            return None
        return legal

    def for_page(self) -> CourseData:
        """Return the life."""
        rows = {"steps": self.steps, "rewards": self.rewards, "values": self._values, "details": self._details}
        return self._about | rows | {"ending": self.ending}
