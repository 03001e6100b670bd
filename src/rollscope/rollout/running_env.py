"""The loop's records of one env, and of the episode that is being played in it."""

from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from rollscope.batch import LIVES_PER_ENV, RUNNING, TRUNCATED
from rollscope.envs.adapters.base import Adapter
from rollscope.envs.teams import Teams
from rollscope.episode import Episode, EpisodeState, state_of
from rollscope.rollout.global_state import StateReader
from rollscope.rollout.life import Life
from rollscope.rollout.noise import NoisePosition, NoiseStream

if TYPE_CHECKING:
    from rollscope.rollout.buffer import RolloutBuffer


class EnvProgress(NamedTuple):
    """What one env's later episodes depend on, so that a resumed run can go on as an unbroken one would."""

    opened: int = 0
    """How many episodes it has opened."""
    noise: Mapping[str, NoisePosition] = {}
    """Where its noise has come to, by policy."""
    pays_late: bool = False
    """Whether it has ever paid an agent that had left."""


class Budget:
    """Steps that may still be taken in this batch, by one env or by several."""

    __slots__ = ("left",)

    def __init__(self, left: int) -> None:
        self.left = left


class RunningEnv:
    """One env's place in the loop."""

    def __init__(self, pool_index: int, env_index: int, worker_index: int, progress: EnvProgress) -> None:
        self.pool_index = pool_index
        """Its place in the worker's pool."""
        self.env_index = env_index
        """Its place among all the run's envs."""
        self.worker_index = worker_index
        self.episode: RunningEpisode | None = None
        self.actions: dict[Hashable, Any] = {}
        """The actions of the latest step, by agent."""
        self.budget = Budget(0)
        self.steps = 0
        """How many steps it has taken in this batch."""
        self.opened = progress.opened
        """How many episodes it has opened."""
        self.lives_begun = 0
        self.was_seeded = False
        self.pays_late = progress.pays_late
        self.buffers: dict[str, RolloutBuffer] = {}
        """The buffers of the policies that have been checked against its spaces, by policy."""
        self.noise: dict[str, NoiseStream] = {}
        """By policy."""
        self.state_reader: StateReader | None = None
        """Set once a policy that trains in this env needs its global state."""
        self.saved_noise = progress.noise
        """Where each stream starts."""

    def progress(self) -> EnvProgress:
        """Return how far this env has come."""
        noise = dict(self.saved_noise)
        for name, stream in self.noise.items():
            noise[name] = stream.position()
        return EnvProgress(self.opened, noise, self.pays_late)

    def forget_policy(self, name: str) -> None:
        """Let go of all that is kept for a policy, so that its id can stand for another."""
        self.buffers.pop(name, None)
        self.noise.pop(name, None)
        self.saved_noise = {other: position for other, position in self.saved_noise.items() if other != name}


class RunningEpisode(EpisodeState):
    """What hooks can read of an episode, and who is due to act in it."""

    view: Episode
    """What hooks get. The loop sets it at once, and `release` deletes it."""

    def __init__(
        self,
        env: RunningEnv,
        adapter: Adapter,
        choose_policy: Callable[[Hashable, Episode], str],
        teams: Teams,
        *,
        evaluation: bool,
    ) -> None:
        super().__init__(adapter, choose_policy, teams, evaluation=evaluation)
        self.env = env
        self.lives: list[Life] = []
        self.latest_lives: dict[Hashable, Life] = {}
        self.started = False
        """Whether the reset has been answered."""
        self.due: list[Life] = []
        """The lives that must act before the next step."""
        self.departed: list[Life] = []
        """The lives that the latest step ended."""

    def begin_life(self, agent: Hashable) -> Life:
        """Return a new life for an agent that has just arrived."""
        env = self.env
        life = Life(agent, env.env_index * LIVES_PER_ENV + env.lives_begun, self.view, env)
        env.lives_begun += 1
        self.lives.append(life)
        self.latest_lives[agent] = life
        return life

    def forget_departed(self) -> None:
        """Drop the lives that have ended, so that a scene that never ends does not grow."""
        self.lives = [life for life in self.lives if life.end == RUNNING]
        self.latest_lives = {life.agent: life for life in self.lives}

    def give_up(self) -> None:
        """Drop the episode unreported. Its completed transitions still train, and bootstrap as after a time limit."""
        for life in self.lives:
            if life.end == RUNNING:
                life.end = TRUNCATED
        self.release()

    def release(self) -> None:
        """Free the env for its next episode.

        Buffers hold lives until the flush. Cutting these links frees the episode's `data` as soon as no hook holds it.
        """
        for life in self.lives:
            life.episode = None
        self.env.episode = None
        del self.view


def running_episode(episode: Episode) -> RunningEpisode:
    """Return the loop's whole record behind an episode that a hook was given."""
    state = state_of(episode)
    assert isinstance(state, RunningEpisode)
    return state
