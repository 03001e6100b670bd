"""From RLlib's `env` and `env_config` settings to envs that the core can drive."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import gymnasium

from rollscope.batch import RUNNING, TRUNCATED
from rollscope.envs.adapters.base import ANY_AGENT, Adapter, AdapterWrapper, Context, Step, unwrapped
from rollscope.envs.adapters.multi_agent import DictAgents
from rollscope.envs.adapters.reset_step import accepts_seed
from rollscope.envs.adapters.single_agent import SingleAgent
from rollscope.envs.factory import EnvFactory
from rollscope.errors import ConfigError
from rollscope.rllib.data.dicts import copied
from rollscope.rllib.data.unsupported import refuse, warn
from rollscope.rllib.envs.atari import AtariSettings, Preprocessed, emulator_of
from rollscope.rllib.envs.classes import EnvContext, MultiAgentEnv, OwnAgents
from rollscope.rllib.envs.creators import Creator, make_registered
from rollscope.rllib.envs.monitor import Recorder, capped_cubic_video_schedule
from rollscope.rllib.envs.old_gym import Wrapper
from rollscope.rllib.envs.unity.adapter import UnityAgents
from rollscope.spaces import Spaces


@dataclass(frozen=True)
class EnvMaker:
    """The core's `env` setting for an RLlib program."""

    # RLlib runs wrappers with running statistics as they are, and so must its programs here.
    allows_running_statistics: ClassVar[bool] = True

    create: Creator
    env_config: Mapping[str, Any]
    workers: int = 0
    envs_per_worker: int = 1
    remote: bool = False
    clip_rewards: bool | float | None = None
    no_done_at_end: bool = False
    # The `horizon`, if reaching it does not reset the env.
    soft_horizon: int | None = None
    render: bool = False
    videos: Path | None = None
    evaluation: bool = False
    seed: int | None = None
    # The old stack seeds an env as soon as it is made, and the new one at its first episode.
    seeds_when_made: bool = False
    atari: AtariSettings | None = None
    # Wraps an env's adapter in the connectors that change its observations.
    connect: Callable[[Adapter, "EnvMaker", Context], Adapter] | None = None

    def seed_for(self, context: Context) -> int | None:
        """Return the seed of one copy's first reset. With no seed in the config, an env keeps its own."""
        if self.seed is None:
            return None
        index_in_worker = context.env_index % self.envs_per_worker
        seed = self.seed + 1001 * context.worker_index + index_in_worker + 100_000 * context.restarts
        if self.evaluation:
            seed += 1_000_000
        return seed

    def settings_for(self, context: Context) -> EnvContext:
        """Return what one copy's constructor gets."""
        return EnvContext(
            copied(self.env_config),
            worker_index=context.worker_index,
            vector_index=context.env_index % self.envs_per_worker,
            remote=self.remote,
            num_workers=self.workers,
            recreated_worker=context.restarts > 0,
        )

    def __call__(self, context: Context) -> Any:
        settings = self.settings_for(context)
        is_gymnasium_id = getattr(self.create, "func", None) is make_registered
        if self.videos and is_gymnasium_id:
            settings.setdefault("render_mode", "rgb_array")
        env = self.create(settings)
        if isinstance(env, gymnasium.vector.VectorEnv) or not hasattr(env, "step"):
            if self.connect is not None:
                refuse(
                    f"connectors on a {type(env).__name__}", "Return one plain env, and set num_envs_per_env_runner."
                )
            return env
        return _MadeEnv(env, self, context)


class _MadeEnv:
    """Hands the core an adapter for the user's env, so that hooks still get that env itself."""

    def __init__(self, env: Any, maker: EnvMaker, context: Context) -> None:
        self._env = env
        self._maker = maker
        self._context = context
        self.reset = env.reset
        self.step = env.step

    def close(self) -> None:
        self._env.close()

    def __rollscope_adapter__(self) -> Adapter:
        maker = self._maker
        adapter = adapter_for(self._env)
        clip_rewards = maker.clip_rewards
        if maker.atari:
            has_emulator = bool(emulator_of(self._env))
            if clip_rewards is None and (has_emulator or maker.atari.declared):
                clip_rewards = True
            if has_emulator and maker.atari.preprocesses:
                adapter = _preprocessed(adapter, maker, maker.atari)
        seed = maker.seed_for(self._context)
        if maker.seeds_when_made and seed is not None:
            _seed(adapter, seed)
        if maker.connect is not None:
            adapter = maker.connect(adapter, maker, self._context)
        if maker.soft_horizon:
            adapter = _GoesOnPastHorizon(adapter, maker.soft_horizon)
        if maker.no_done_at_end:
            adapter = _NeverTerminates(adapter)
        if clip_rewards:
            adapter = _ClippedRewards(adapter, clip_rewards)
        if maker.videos or maker.render:
            adapter = _RenderedAndRecorded(adapter, maker, self._context)
        return adapter


def adapter_for(env: Any) -> Adapter:
    """Return the adapter that drives an env, before any of the config's changes to it."""
    inner = unwrapped(env)
    adapter: Adapter
    if not isinstance(inner, MultiAgentEnv) or hasattr(type(env), "__rollscope_adapter__"):
        adapter = EnvFactory(None).adapt(env)
    elif hasattr(inner, "unity_env"):
        adapter = UnityAgents(env)
    else:
        adapter = OwnAgents(env)
    if isinstance(adapter, SingleAgent | DictAgents):
        adapter.takes_seed &= all(accepts_seed(layer.reset) for layer in _old_layers(env))
    return adapter


def _preprocessed(adapter: Adapter, maker: EnvMaker, settings: AtariSettings) -> Adapter:
    if maker.remote:
        refuse("remote_worker_envs with an Atari game", "Remove it, and raise num_env_runners instead.")
    spec = getattr(emulator_of(adapter.env), "spec", None)
    env_id = getattr(spec, "id", "")
    shows_every_frame = maker.env_config.get("frameskip") == 1 or "NoFrameskip" in env_id
    repeat = 4 if shows_every_frame else 1
    return Preprocessed(adapter, settings, repeat=repeat, ends_with_life=not maker.evaluation)


def _seed(adapter: Adapter, seed: int) -> None:
    """Seed an env through a reset, or through the old gym's `seed` if its reset takes none."""
    try:
        if getattr(adapter, "takes_seed", True):
            adapter.reset(seed)
        elif callable(getattr(adapter.env, "seed", None)):
            adapter.env.seed(seed)
    except Exception as error:
        warn(f"The env runs without its seed, as it would in RLlib, since seeding it raised {error!r}.")


def _old_layers(env: Any) -> Iterator[Any]:
    """Yield what is inside each of the old gym's wrappers, any of which may have a `reset` that takes no seed."""
    while isinstance(env, Wrapper):
        env = env.env
        yield env


class _GoesOnPastHorizon(AdapterWrapper):
    """`soft_horizon`: after an episode that the horizon cut off, the next one starts where the env is."""

    def __init__(self, inner: Adapter, horizon: int) -> None:
        super().__init__(inner)
        self._horizon = horizon
        self._steps = 0
        self._next_start: Step | None = None

    def reset(self, seed: int | None) -> Step:
        start = self._next_start
        self._steps = 0
        self._next_start = None
        return super().reset(seed) if start is None else start

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        events, episode_end, extra = self.inner.step(actions)
        self._steps += 1
        if self._steps >= self._horizon and not episode_end:
            going_on = [
                (agent, obs, 0.0, info, end) for agent, obs, _, info, end in events if obs is not None and not end
            ]
            self._next_start = (going_on, RUNNING, None) if going_on else None
        return events, episode_end, extra


class _NeverTerminates(AdapterWrapper):
    """`no_done_at_end`: every ending is a truncation, so the value after it still counts."""

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        events, episode_end, extra = self.inner.step(actions)
        truncated = [(agent, obs, reward, info, TRUNCATED if end else end) for agent, obs, reward, info, end in events]
        return truncated, TRUNCATED if episode_end else episode_end, extra


class _ClippedRewards(AdapterWrapper):
    """Trains on clipped rewards. `unclipped` keeps what each agent has really been paid, for the results."""

    def __init__(self, inner: Adapter, limit: bool | float) -> None:
        super().__init__(inner)
        self._limit = limit
        self.unclipped: dict[Hashable, float] = {}

    def reset(self, seed: int | None) -> Step:
        self.unclipped = {}
        return super().reset(seed)

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        events, episode_end, extra = self.inner.step(actions)
        clipped = []
        for agent, obs, reward, info, end in events:
            self.unclipped[agent] = self.unclipped.get(agent, 0.0) + float(reward)
            clipped.append((agent, obs, self._clip(float(reward)), info, end))
        return clipped, episode_end, extra

    def _clip(self, reward: float) -> float:
        if self._limit is True:
            if reward > 0:
                return 1.0
            if reward < 0:
                return -1.0
            # NaN stays NaN, so that the core reports it.
            return 0.0 if reward == 0 else reward
        return min(max(reward, -self._limit), self._limit)


class _RenderedAndRecorded(AdapterWrapper):
    """`render_env` and `record_env`. Evaluation records every episode, and training ever fewer."""

    def __init__(self, inner: Adapter, maker: EnvMaker, context: Context) -> None:
        super().__init__(inner)
        self._maker = maker
        self._episodes = 0
        self._recorder = Recorder()
        purpose = "evaluation" if maker.evaluation else "training"
        self._stem = f"{purpose}-env{context.env_index}"

    @property
    def unclipped(self) -> dict[Hashable, float] | None:
        return getattr(self.inner, "unclipped", None)

    def reset(self, seed: int | None) -> Step:
        step = super().reset(seed)
        folder = self._maker.videos
        self._recorder.finish()
        if folder and (self._maker.evaluation or capped_cubic_video_schedule(self._episodes)):
            self._recorder.start(folder / f"{self._stem}-episode{self._episodes:06d}.mp4", self.inner.fps())
        self._episodes += 1
        return self._show(step)

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        return self._show(self.inner.step(actions))

    def _show(self, step: Step) -> Step:
        if self._maker.render:
            self.env.render()
        self._recorder.capture(self.inner.render)
        _, episode_end, _ = step
        if episode_end:
            self._recorder.finish()
        return step

    def close(self) -> None:
        self._recorder.finish()
        super().close()


class NoEnv(Adapter):
    """Stands for the env of an algorithm that only computes actions. It explains itself if it is asked to run."""

    def __init__(self, spaces: Spaces | None, reason: str, settings: Any = None) -> None:
        super().__init__(None)
        self._spaces = spaces
        self._reason = reason

    def __rollscope_adapter__(self) -> Adapter:
        return self

    def declared_spaces(self) -> dict[Hashable, Spaces]:
        return {ANY_AGENT: self._spaces} if self._spaces else {}

    def reset(self, seed: int | None) -> Step:
        raise ConfigError(self._reason)
