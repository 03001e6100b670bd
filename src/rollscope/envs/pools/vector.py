"""A Gymnasium vector env as a pool, in each autoreset mode."""

import contextlib
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from rollscope.batch import RUNNING, TERMINATED, TRUNCATED
from rollscope.envs import headless
from rollscope.envs.adapters.base import ANY_AGENT, SOLE_AGENT, Adapter, Step
from rollscope.envs.factory import EnvFactory
from rollscope.envs.pools.base import EnvRequest, Pool, make_env
from rollscope.envs.rendering import current_frame, take_picture
from rollscope.envs.timeouts import CallTimeout
from rollscope.errors import EnvError
from rollscope.spaces import ActionCodec, Spaces, as_gymnasium
from rollscope.utils.imports import parameters


class _Member(Adapter):
    """One copy inside a vector env. Hooks get the sub-env where there is one, and otherwise the vector env."""

    kind = "Gymnasium vector env"
    multi_agent = False

    def __init__(self, vector: VectorEnv, index: int) -> None:
        members = getattr(vector.unwrapped, "envs", None)
        super().__init__(members[index] if members else vector)
        self._vector, self._index = vector, index
        self._spaces = Spaces(as_gymnasium(vector.single_observation_space), as_gymnasium(vector.single_action_space))

    def declared_spaces(self) -> dict[Hashable, Spaces]:
        return {ANY_AGENT: self._spaces}

    def spaces(self, agent: Hashable) -> Spaces:
        return self._spaces

    def render(self) -> Any:
        if self.env is not self._vector:
            headless.ask_for_arrays(self.env.unwrapped)
            return super().render()
        return current_frame(take_picture(self._vector, self._render_copy), getattr(self._vector, "render_mode", None))

    def _render_copy(self) -> Any:
        vector: Any = self._vector
        # EnvPool draws only the copies that it is asked for.
        if "env_ids" in parameters(vector.render):
            return vector.render(env_ids=[self._index])[0]
        frames = vector.render()
        return None if frames is None else frames[self._index]

    def close(self) -> None:
        if self._index == 0:
            self._vector.close()


def _step(obs: Any, reward: float, info: Any, end: int) -> Step:
    return ((SOLE_AGENT, obs, reward, info, end),), end, None


def _info_of(infos: Any, index: int) -> dict[Any, Any]:
    """Pick one env's info out of a list of them, or out of a dict of arrays where `_key` says which envs have `key`."""
    if not isinstance(infos, Mapping):
        return {} if infos is None or len(infos) == 0 else dict(infos[index] or {})
    masks = {f"_{key}" for key in infos}
    info: dict[Any, Any] = {}
    for key, values in infos.items():
        if key in masks or (f"_{key}" in infos and not infos[f"_{key}"][index]):
            continue
        if isinstance(values, Mapping):
            info[key] = _info_of(values, index)
        elif isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.ndim):
            info[key] = values[index] if index < len(values) else values
        else:
            info[key] = values
    return info


def _take_final(info: dict[Any, Any]) -> tuple[Any, Any]:
    """Remove and return the last observation and info of an episode, from the info of the step that reset it."""
    for key in ("final_obs", "final_observation", "terminal_observation"):
        if key in info:
            return info.pop(key), info.pop("final_info", {})
    raise EnvError(
        "A vector env with SAME_STEP autoreset must give an episode's last observation in info['final_obs']. "
        "Add it, or pass one env for rollscope to copy."
    )


def _can_reset_one_copy(vector: VectorEnv) -> bool:
    """Say whether `reset_mask` is known to be obeyed. Other envs and wrappers may quietly reset every copy."""
    while isinstance(vector, VectorWrapper) and type(vector).__module__.startswith("gymnasium."):
        vector = vector.env
    return type(vector) in (SyncVectorEnv, AsyncVectorEnv)


class VectorPool(Pool):
    """Every copy steps whenever one does. A copy with no episode in play gets a filler action, and is ignored."""

    pacing = "lockstep"

    def __init__(
        self, factory: EnvFactory, guard: CallTimeout, first: EnvRequest, vector: VectorEnv, copies: int
    ) -> None:
        """The pool offers the first `copies` of the vector env, numbered from `first`."""
        base = first.context.env_index
        orders = [replace(first, context=replace(first.context, env_index=base + i)) for i in range(copies)]
        super().__init__(factory, guard, orders)
        self._adopt(vector)

    def _adopt(self, vector: VectorEnv) -> None:
        self._vector = vector
        self.adapters = [_Member(vector, index) for index in range(len(self.orders))]
        # Before Gymnasium 1.4 the metadata is shared between vector envs, so the attribute is the safer source.
        mode = getattr(vector.unwrapped, "autoreset_mode", None) or vector.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._resets_one = _can_reset_one_copy(vector)
        # EnvPool's `observation_space` is that of one copy, so the batch's is made here.
        self._batched_space = batch_space(vector.single_observation_space, vector.num_envs)
        self.seeds_episodes = self._mode is AutoresetMode.DISABLED or len(self.orders) == 1
        codec = ActionCodec(as_gymnasium(vector.single_action_space))
        self._filler = codec.split(codec.to_sent(np.zeros((1, codec.size))))[0]
        self._resets: dict[int, int | None] = {}
        self._actions: dict[int, Any] = {}
        self._playing: set[int] = set()
        self._ended: set[int] = set()
        # First observations that autoreset gave before they were asked for.
        self._fresh: dict[int, Step] = {}
        # Copies that have been asked for a new episode, and cannot start one until their old one ends by itself.
        self._waiting: set[int] = set()

    @property
    def busy(self) -> bool:
        # A waiting copy must not hold the batch open while the others play on.
        unanswered = self._resets.keys() - self._waiting if self._playing else self._resets
        return bool(self._actions or unanswered)

    def reset(self, index: int, seed: int | None) -> None:
        self._resets[index] = seed
        self._playing.discard(index)

    def send(self, index: int, actions: Mapping[Hashable, Any]) -> None:
        # A copy that was still waiting at the end of the last batch has no agent to act.
        if index not in self._waiting:
            self._actions[index] = actions[SOLE_AGENT]

    def recv(self) -> Iterator[tuple[int, Step | Exception]]:
        call = "reset()" if self._resets and not self._actions else "step()"
        try:
            answers = self.guard.run(call, self.orders[0].context.env_index, self._advance)
        except Exception as error:
            yield next(iter(self._actions or self._resets), 0), error
            return
        yield from answers.items()

    def _advance(self) -> dict[int, Step]:
        if self._resets and self._mode is AutoresetMode.DISABLED:
            self._reset_some(self._resets)
        elif self._resets and not self._playing:
            seeded = self.seeds_episodes and self._resets[0] is not None
            if seeded or not self._resets.keys() <= self._ended | self._fresh.keys():
                self._reset_all()
        elif self._resets_one and (midway := self._resets.keys() - self._ended - self._fresh.keys()):
            self._reset_some({index: self._resets[index] for index in midway})
        answers = self._claim_fresh()
        if not answers:
            answers = self._step_all()
            answers |= self._claim_fresh()
            self._waiting = set(self._resets)
        return answers

    def _claim_fresh(self) -> dict[int, Step]:
        claimed = {index: self._fresh.pop(index) for index in list(self._resets) if index in self._fresh}
        for index in claimed:
            del self._resets[index]
        self._playing.update(claimed)
        self._waiting.difference_update(claimed)
        return claimed

    def _reset_all(self) -> None:
        self._keep_fresh(range(self._vector.num_envs), *self._vector.reset(seed=next(iter(self._resets.values()))))

    def _reset_some(self, seeds: Mapping[int, int | None]) -> None:
        everyone = range(self._vector.num_envs)
        if not self._playing:
            chosen: Any = everyone
            answer = self._vector.reset(seed=[seeds.get(i, 0) for i in everyone])  # type: ignore[arg-type]
        else:
            chosen, options = seeds, {"reset_mask": np.array([i in seeds for i in everyone])}
            answer = self._vector.reset(seed=[seeds.get(i) for i in everyone], options=options)  # type: ignore[arg-type]
        self._keep_fresh([index for index in chosen if index in seeds], *answer)
        self._ended.difference_update(chosen)

    def _keep_fresh(self, indices: Any, batched: Any, infos: Any) -> None:
        obs = list(iterate(self._batched_space, batched))
        self._fresh |= {index: _step(obs[index], 0.0, _info_of(infos, index), RUNNING) for index in indices}
        self._ended.difference_update(indices)

    def _step_all(self) -> dict[int, Step]:
        vector, space = self._vector, self._vector.single_action_space
        if self._mode is AutoresetMode.DISABLED and self._ended:
            self._reset_some(dict.fromkeys(self._ended))
        actions = [self._actions.get(index, self._filler) for index in range(vector.num_envs)]
        empty: Any = create_empty_array(space, vector.num_envs)
        batched, rewards, terminated, truncated, infos = vector.step(concatenate(space, actions, empty))
        acted, self._actions, self._fresh = self._actions, {}, {}
        restarted, self._ended = self._ended, set()
        answers = {}
        for index, obs in enumerate(iterate(self._batched_space, batched)):
            end = TERMINATED if terminated[index] else TRUNCATED if truncated[index] else RUNNING
            info = _info_of(infos, index)
            if index in restarted:
                self._fresh[index] = _step(obs, 0.0, info, RUNNING)
            elif end and self._mode is AutoresetMode.SAME_STEP:
                final_obs, final_info = _take_final(info)
                self._fresh[index] = _step(obs, 0.0, info, RUNNING)
                obs, info = final_obs, final_info
            elif end:
                self._ended.add(index)
            if index in acted:
                answers[index] = _step(obs, rewards[index], info, end)
                if end:
                    self._playing.discard(index)
        return answers

    def rebuild(self, index: int) -> list[int]:
        with contextlib.suppress(Exception):
            self.close()
        self.orders = [order.again() for order in self.orders]
        self._adopt(make_env(self.factory, self.guard, self.orders[0]))
        return list(range(len(self.orders)))
