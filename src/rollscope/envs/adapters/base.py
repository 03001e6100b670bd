"""The contract between the loop and one env, whatever its kind."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rollscope.envs.rendering import current_frame, take_picture
from rollscope.spaces import Spaces
from rollscope.utils.imports import parameters

# The one agent of a single-agent env.
SOLE_AGENT = "agent0"
# The key under which an adapter declares spaces that hold for every agent, whatever its id.
ANY_AGENT = "*"
# A key in the infos of a life that only keeps a scene going while other lives are evaluated.
UNSCORED = "unscored"

# What happened to one agent: (agent, obs, reward, info, end). `obs` and `info` are None if it got none.
# An agent that gets an observation and is RUNNING must act in the next step.
Event = tuple[Hashable, Any, Any, Any, int]


class Extra(NamedTuple):
    """What a step says that concerns no one agent."""

    info: Mapping[Any, Any] | None = None
    # Each is (name, value, how), where `how` is one of the metric reductions or "histogram".
    statistics: Sequence[tuple[str, float, str]] = ()


# The answer to a reset or a step: (events, how the episode stands, extra). Plain tuples keep the loop fast.
Step = tuple[Sequence[Event], int, Extra | None]


@dataclass(frozen=True)
class Context:
    """Which copy of the env this is. Read it by attribute or by key."""

    worker_index: int = 0
    """0 in the trainer's process; workers count from 1."""
    env_index: int = 0
    """Unique among the envs that are open in a run, and the same however many workers there are."""
    evaluation: bool = False
    restarts: int = 0
    """How often this copy has been rebuilt after a fault."""
    seed: int = 0
    """The seed of the copy's first episode, for simulators that take one only at launch."""

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


class Adapter:
    """Drives one env. An env of a new kind returns its own adapter from a `__rollscope_adapter__` method."""

    kind = "env"
    multi_agent = True
    # Report each agent's life as an episode when it ends, for scenes that never end themselves.
    reports_lives = False
    # Whether it holds its own calls to the time limit.
    keeps_time = False

    def __init__(self, env: Any) -> None:
        self.env = env

    def declared_spaces(self) -> dict[Hashable, Spaces]:
        """Return the spaces that are known before any reset, by agent or under ANY_AGENT."""
        raise NotImplementedError

    def spaces(self, agent: Hashable) -> Spaces:
        """Return the spaces of an agent that has just been observed."""
        raise NotImplementedError

    def policy_name(self, agent: Hashable) -> str | None:
        """Return the policy that the env itself assigns to an agent, if it does."""
        return None

    def never_ends(self) -> bool:
        """Say whether it is known that the env will not end its episode."""
        return False

    def reset(self, seed: int | None) -> Step:
        """Start an episode."""
        raise NotImplementedError

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        """Apply the actions of the agents that were observed last, of which there may be none."""
        raise NotImplementedError

    def render(self) -> Any:
        """Return the env's current picture, or None."""
        return current_frame(take_picture(self.env, self._call_render), getattr(self.env, "render_mode", None))

    def _call_render(self) -> Any:
        inner, outer = unwrapped(self.env), parameters(self.env.render)
        passes_on = any(each.kind is each.VAR_KEYWORD for each in outer.values())
        needs_mode = "mode" in parameters(inner.render) or getattr(inner, "render_mode", "") is None
        return self.env.render(mode="rgb_array") if "mode" in outer or (passes_on and needs_mode) else self.env.render()

    def fps(self) -> float | None:
        """Return the frame rate that the env asks for."""
        metadata = getattr(self.env, "metadata", None) or {}
        stated: Any = metadata.get("render_fps") or metadata.get("video.frames_per_second")
        try:
            rate = float(stated)
        except (TypeError, ValueError):
            return None
        return rate if 0 < rate < math.inf else None

    def apply(self, function: Any) -> Any:
        """Return `function(env)`, called where the env lives."""
        return function(self.env)

    def close(self) -> None:
        """Release the env."""
        if hasattr(self.env, "close"):
            self.env.close()


class AdapterWrapper(Adapter):
    """Passes everything on to another adapter."""

    def __init__(self, inner: Adapter) -> None:
        super().__init__(inner.env)
        self.inner = inner
        self.kind, self.multi_agent, self.reports_lives = inner.kind, inner.multi_agent, inner.reports_lives
        self.keeps_time = inner.keeps_time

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
        self.kind, self.multi_agent = self.inner.kind, self.inner.multi_agent
        return step

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        return self.inner.step(actions)

    def render(self) -> Any:
        return self.inner.render()

    def fps(self) -> float | None:
        return self.inner.fps()

    def apply(self, function: Any) -> Any:
        return self.inner.apply(function)

    def close(self) -> None:
        self.inner.close()


def unwrapped(env: Any) -> Any:
    """Return the env inside any wrappers."""
    return getattr(env, "unwrapped", env)
