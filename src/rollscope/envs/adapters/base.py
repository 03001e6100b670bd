"""The contract between the loop and one env, whatever its kind.

An `Adapter` drives one env. The loop calls `reset`, and then `step` until the episode ends. Both return a `Step`,
which holds one `Event` for each agent that something happened to. Kinds of env differ only in which events come when:

    single-agent    one event in every step
    simultaneous    one event for each live agent
    turn-based      an observation for the agent whose turn it is, and events with only a reward for others

An episode of a single-agent env that pays 1 a step and ends after two steps looks like this:

    reset(seed)             -> ([(SOLE_AGENT, obs0, 0.0, info, RUNNING)], RUNNING, None)
    step({SOLE_AGENT: a0})  -> ([(SOLE_AGENT, obs1, 1.0, info, RUNNING)], RUNNING, None)
    step({SOLE_AGENT: a1})  -> ([(SOLE_AGENT, obs2, 1.0, info, TERMINATED)], TERMINATED, None)

An *end* says how an agent's life, or the episode, stands. The constants are in `rollscope.batch`:

    RUNNING         It goes on. This is 0, so `if end:` asks whether it is over.
    TERMINATED      It is over by the env's rules. No more reward could follow, so its value is not bootstrapped.
    TRUNCATED       It was cut short, as by a time limit, so its value is bootstrapped.

If an env sets both of its flags, TERMINATED wins.

`Event` and `Step` are plain tuples, and must stay so. They are built on every env step, where a NamedTuple takes
about 350 ns and a tuple 40. Unpack them into names, rather than indexing them.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rollscope.batch import RUNNING, TERMINATED, TRUNCATED
from rollscope.envs.rendering import current_frame, render_undisturbed
from rollscope.envs.signatures import takes_any_keyword
from rollscope.spaces import Spaces
from rollscope.utils.imports import parameters

# The id of the one agent of a single-agent env.
SOLE_AGENT = "agent0"
# The key under which an adapter declares spaces that hold for every agent, whatever its id.
ANY_AGENT = "*"
# An info key. When it is true in a life's last info, that life is left out of the episode's scores. It marks lives
# that only keep a scene going while other lives are evaluated.
UNSCORED = "unscored"

Event = tuple[Hashable, Any, Any, Any, int]
"""What happened to one agent in one step: `(agent, obs, reward, info, end)`.

agent:
    Its id, which need not be known in advance. An id that is observed again after its end starts a new life.
obs:
    Its new observation, as the env gave it, or None if it got none. An agent that gets an observation must act in the
    next step, unless it or the episode has ended. With an end, this is the final observation, and may be None. The env
    may reuse the arrays, since the loop copies what it keeps before it calls the env again.
reward:
    What it has earned since its previous event: one finite number, 0.0 for nothing, never None. The loop adds all
    reward up to the agent's next observation to the action before it. Reward after an end goes to the last action.
info:
    The env's dict for this agent, or None if it gave none. It may hold an "action_mask" for `obs`.
end:
    How the agent's life stands: RUNNING, TERMINATED or TRUNCATED.
"""


class Extra(NamedTuple):
    """What a step says that concerns no one agent."""

    info: Mapping[Any, Any] | None = None
    """Info about the env as a whole, which hooks read as `episode.last_info()`."""
    statistics: Sequence[tuple[str, float, str]] = ()
    """Values that the simulator wants logged, each `(name, value, how)`. `how` is a metric reduction or "histogram"."""


Step = tuple[Sequence[Event], int, Extra | None]
"""The answer to a reset or a step: `(events, end, extra)`.

events:
    One event for each agent that got an observation, a reward, an info or an end. There may be none.
end:
    How the episode stands: RUNNING, TERMINATED or TRUNCATED. Lives that are still open end with the episode, and the
    loop's next call is `reset`. An adapter never resets its env by itself.
extra:
    An `Extra`, or None if there is nothing to add.
"""


def end_from_flags(terminated: object, truncated: object) -> int:
    """Return the end that an env's two flags stand for."""
    if terminated:
        return TERMINATED
    if truncated:
        return TRUNCATED
    return RUNNING


@dataclass(frozen=True)
class Context:
    """Which copy of the env this is. An env gets it by naming a parameter `context`. Read it by attribute or by key."""

    worker_index: int = 0
    """0 in the trainer's process; workers count from 1."""
    env_index: int = 0
    """Unique among the envs that are open in a run, and the same however many workers there are."""
    evaluation: bool = False
    """Whether this copy is made for evaluation, and not for training."""
    restarts: int = 0
    """How often this copy has been rebuilt after a fault."""
    seed: int = 0
    """The seed of the copy's first episode, for simulators that take one only at launch."""

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


class Adapter:
    """Drives one env.

    A subclass must implement `declared_spaces`, `spaces`, `reset` and `step`. The rest have defaults that suit an env
    in Gymnasium's style. An adapter need not check observations, rewards or masks, which the loop does. Where an
    answer cannot be read at all it raises `EnvError`, and the loop adds which env and step it was.

    Example:
        class TimeSteps(Adapter):
            kind = "env that returns time steps"
            multi_agent = False  # The default is True.

            def declared_spaces(self):
                return {SOLE_AGENT: self.spaces(SOLE_AGENT)}

            def spaces(self, agent):
                return Spaces(self.env.observation_space, self.env.action_space)  # Gymnasium's spaces.

            def reset(self, seed):
                # An env that takes a seed only when it is made gets one as `Context.seed`. It cannot be replayed.
                return [(SOLE_AGENT, self.env.reset(seed).observation, 0.0, {}, RUNNING)], RUNNING, None

            def step(self, actions):
                answer = self.env.step(actions[SOLE_AGENT])
                end = TERMINATED if answer.last() else RUNNING
                return [(SOLE_AGENT, answer.observation, answer.reward, {}, end)], end, None

    Attributes:
        env: The user's env, which is what hooks get.
    """

    kind = "env"
    """What `rollscope check` and error messages call this kind of env."""
    multi_agent = True
    """Whether the env may have any agent but SOLE_AGENT. This and `kind` may change in the first reset."""
    reports_lives = False
    """Whether each life is reported as an episode when it ends in training. This is for envs that never end."""
    enforces_timeout = False
    """Whether the adapter holds its own calls to `rollout.timeout_s`, so that callers need not."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def declared_spaces(self) -> dict[Hashable, Spaces]:
        """Return the spaces that are known before any reset, so that policies can be built at once.

        The keys are agent ids, or ANY_AGENT for spaces that all agents share. The dict is empty if none are known.
        """
        raise NotImplementedError

    def spaces(self, agent: Hashable) -> Spaces:
        """Return the Gymnasium spaces of an agent that was declared or has just been observed."""
        raise NotImplementedError

    def policy_name(self, agent: Hashable) -> str | None:
        """Return the name of the policy that the env itself assigns to an agent, or None if it assigns none."""
        return None

    def never_ends(self) -> bool:
        """Say whether it is known that the env will never end its episode. The answer must not change."""
        return False

    def reset(self, seed: int | None) -> Step:
        """Start an episode, even if the last one has not ended, and return the first observations.

        Args:
            seed: The episode's seed, or None to let the env's random generator carry on.
        """
        raise NotImplementedError

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        """Advance the env by one step.

        Args:
            actions: An action for each agent that the previous step observed and did not end, of which there may be
                none. Each is in the agent's action space. The mapping is the loop's, and must not be changed.
        """
        raise NotImplementedError

    def render(self) -> Any:
        """Return the env's current picture, or None if it has none. This must not change the rest of the episode."""
        rendered = render_undisturbed(self.env, self._call_render)
        return current_frame(rendered, getattr(self.env, "render_mode", None))

    def _call_render(self) -> Any:
        if _render_takes_mode(self.env):
            return self.env.render(mode="rgb_array")
        return self.env.render()

    def fps(self) -> float | None:
        """Return the frame rate that the env asks for, or None if it states no usable one."""
        metadata = getattr(self.env, "metadata", None) or {}
        stated: Any = metadata.get("render_fps") or metadata.get("video.frames_per_second")
        try:
            rate = float(stated)
        except (TypeError, ValueError):
            return None
        return rate if 0 < rate < math.inf else None

    def apply(self, function: Callable[[Any], Any]) -> Any:
        """Return `function(env)`, called in the process where the env lives."""
        return function(self.env)

    def close(self) -> None:
        """Release whatever the env holds. No other call follows."""
        if hasattr(self.env, "close"):
            self.env.close()


class AdapterWrapper(Adapter):
    """Passes every call on to the adapter `inner`. Subclass it to change the steps of any kind of env."""

    def __init__(self, inner: Adapter) -> None:
        super().__init__(inner.env)
        self.inner = inner
        self.kind = inner.kind
        self.multi_agent = inner.multi_agent
        self.reports_lives = inner.reports_lives
        self.enforces_timeout = inner.enforces_timeout

    def declared_spaces(self) -> dict[Hashable, Spaces]:
        return self.inner.declared_spaces()

    def spaces(self, agent: Hashable) -> Spaces:
        return self.inner.spaces(agent)

    def policy_name(self, agent: Hashable) -> str | None:
        return self.inner.policy_name(agent)

    def never_ends(self) -> bool:
        return self.inner.never_ends()

    def reset(self, seed: int | None) -> Step:
        step = self.inner.reset(seed)
        # The first observation can show that an env has many agents.
        self.kind = self.inner.kind
        self.multi_agent = self.inner.multi_agent
        return step

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        return self.inner.step(actions)

    def render(self) -> Any:
        return self.inner.render()

    def fps(self) -> float | None:
        return self.inner.fps()

    def apply(self, function: Callable[[Any], Any]) -> Any:
        return self.inner.apply(function)

    def close(self) -> None:
        self.inner.close()


def unwrapped(env: Any) -> Any:
    """Return the env inside any wrappers."""
    return getattr(env, "unwrapped", env)


def _render_takes_mode(env: Any) -> bool:
    """Say whether an env must be asked for an array as in the old gym, by `render(mode="rgb_array")`."""
    if "mode" in parameters(env.render):
        return True
    # The old gym's wrappers take **kwargs and pass them on, so the env inside decides.
    if not takes_any_keyword(env.render):
        return False
    inner = unwrapped(env)
    has_unset_render_mode = getattr(inner, "render_mode", "") is None
    return "mode" in parameters(inner.render) or has_unset_render_mode
