"""Recording a course while its episode is played."""

from collections.abc import Callable, Hashable

from rollscope.batch import RUNNING, TERMINATED, TRUNCATED
from rollscope.callbacks.base import Callback
from rollscope.envs.adapters.base import Adapter
from rollscope.episode import AgentState, Episode, EpisodeState, state_of
from rollscope.inspector.course import Course, CourseData, LifeCourse
from rollscope.inspector.opinions import CheckpointOpinions, PolicyOpinions
from rollscope.inspector.pictures import frame_url
from rollscope.metrics.results import EpisodeRecord
from rollscope.rollout.global_state import StateReader
from rollscope.spaces import ActionCodec
from rollscope.utils.redaction import mask_secrets

_ENDINGS = {RUNNING: "", TERMINATED: "terminated", TRUNCATED: "truncated"}


class _RecordedLife:
    def __init__(self, life: AgentState, rows: LifeCourse, of_policy: PolicyOpinions | None) -> None:
        self.life = life
        self.rows = rows
        self.needs_global_state = of_policy is not None and of_policy.policy.reads_state


class CourseRecorder(Callback):
    """Takes each life's rows from its history, as the step log does, so that the two agree."""

    def __init__(
        self, first_step: int, opinions: CheckpointOpinions | None, policy_of: Callable[[Hashable], str | None]
    ) -> None:
        """Get ready for one episode.

        Args:
            first_step: The first step whose details are kept.
            opinions: The policies whose opinions are shown.
            policy_of: Gives the id of the policy that played an agent in the real episode, if that is known.
        """
        self._course = Course(first_step)
        self._opinions = opinions
        self._policy_of = policy_of
        self._lives: dict[int, _RecordedLife] = {}
        self._state_reader: StateReader | None = None
        self._is_multi_agent = False
        self._fps: float | None = None

    def on_episode_start(self, episode: Episode) -> None:
        adapter = state_of(episode).adapter
        self._is_multi_agent = adapter.multi_agent
        self._fps = adapter.fps()
        self.on_episode_step(episode)

    def on_episode_step(self, episode: Episode) -> None:
        state = state_of(episode)
        course = self._course
        course.begin_step(episode.length)
        for life in state.lives:
            if life.policy is not None and life.number not in self._lives:
                self._lives[life.number] = self._new_life(life, state.adapter)
        if any(recorded.needs_global_state for recorded in self._lives.values()):
            self._read_global_state(state)
        for recorded in self._lives.values():
            self._add_new_rows(recorded, state.shared_info)
        if course.has_room and "frames" not in course.notes:
            self._add_frame(state.adapter)

    def _new_life(self, life: AgentState, adapter: Adapter) -> _RecordedLife:
        assert life.history is not None
        life.history.keep_in_memory()
        spaces = adapter.spaces(life.agent)
        policy = self._policy_of(life.agent)
        of_policy = self._opinions.for_life(policy, life.agent, spaces) if self._opinions else None
        codec = ActionCodec(spaces.action)
        rows = LifeCourse(
            self._course, number=life.number_in_env, agent=life.agent, policy=policy, codec=codec, of_policy=of_policy
        )
        # This is the very list to which late rewards are added.
        rows.rewards = life.history.rewards
        return _RecordedLife(life, rows, of_policy)

    def _read_global_state(self, state: EpisodeState) -> None:
        self._state_reader = self._state_reader or StateReader.in_episode(state)
        self._state_reader.read(state)

    def _add_new_rows(self, recorded: _RecordedLife, shared_info: object) -> None:
        life = recorded.life
        history = life.history
        assert history is not None
        recorded.rows.ending = _ENDINGS[life.end]
        for row in range(len(recorded.rows.steps), len(history.obs)):
            if row > 0:
                action = history.actions[row - 1]
                recorded.rows.add_action(action, history.rewards[row - 1], history.infos[row], shared_info)
            global_state = None
            if recorded.needs_global_state and self._state_reader is not None:
                global_state = self._state_reader.columns_for(life.agent)
            is_last = life.end != RUNNING
            recorded.rows.add_observation(
                history.obs[row], history.infos[row], is_last=is_last, global_state=global_state
            )
            # A long episode of pictures would otherwise fill the memory.
            history.obs[row] = None
            history.infos[row] = None

    def _add_frame(self, adapter: Adapter) -> None:
        try:
            self._course.add_frame(frame_url(adapter.render()))
        except Exception as error:
            does_not_draw = isinstance(error, NotImplementedError) or not hasattr(adapter.env, "render")
            reason = "the env has no render()" if does_not_draw else str(error).rstrip(".")
            self._course.notes["frames"] = mask_secrets(f"There are no pictures: {reason}.")

    def for_page(self, record: EpisodeRecord) -> CourseData:
        """Return the course of the episode that has ended with this record."""
        return self._course.for_page() | {
            **returns_of(record),
            "length": record.length,
            "ending": _ENDINGS[TERMINATED if record.terminated else TRUNCATED],
            "is_multi_agent": self._is_multi_agent,
            "fps": self._fps,
        }


def returns_of(record: EpisodeRecord) -> CourseData:
    """Return an episode's return, and that of each agent if there are several."""
    return {"return": record.total_reward, "agent_returns": record.named_returns()}
