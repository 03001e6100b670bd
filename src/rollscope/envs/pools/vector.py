"""A Gymnasium vector env as a pool.

The loop resets each env itself, when it chooses. A vector env steps all its copies at once, and resets them in one of
three ways, by its autoreset mode:

    NEXT_STEP   The step after an episode's end ignores the copy's action, and gives the next first observation.
    SAME_STEP   The step that ends an episode gives the next first observation. The last one is in the info.
    DISABLED    The caller resets the copies that have ended, with a `reset_mask`.

This pool hides the difference. A first observation that comes before the loop has asked for it is kept until then, so
no transition ever joins two episodes.
"""

import contextlib
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from rollscope.batch import RUNNING
from rollscope.envs.adapters.base import SOLE_AGENT, Step, end_from_flags
from rollscope.envs.adapters.vector_copy import VectorCopy
from rollscope.envs.factory import EnvFactory
from rollscope.envs.pools.base import EnvRequest, Pool, make_env
from rollscope.envs.pools.vector_infos import info_of_copy, pop_final_obs_and_info
from rollscope.envs.timeouts import CallTimeout
from rollscope.spaces import ActionCodec, as_gymnasium


class VectorPool(Pool):
    """Steps every copy whenever one steps. A copy that has no episode in play gets a filler action, and is ignored.

    Args:
        factory: Makes a new vector env if this one fails.
        timeout: The time limit on each call to the vector env.
        first_request: The request for copy 0. The others have the env indices that follow it.
        vector: The vector env.
        copies: How many of its copies the pool offers, from the first.
    """

    pacing = "lockstep"

    def __init__(
        self, factory: EnvFactory, timeout: CallTimeout, first_request: EnvRequest, vector: VectorEnv, copies: int
    ) -> None:
        first_index = first_request.context.env_index
        requests = [first_request.with_env_index(first_index + offset) for offset in range(copies)]
        super().__init__(factory, timeout, requests)
        self._start_with(vector)

    def _start_with(self, vector: VectorEnv) -> None:
        """Take a new vector env, and forget everything about any earlier one."""
        self.vector = vector
        self.adapters = [VectorCopy(vector, index) for index in range(len(self.requests))]
        self.mode = _autoreset_mode(vector)
        self._obeys_reset_mask = _obeys_reset_mask(vector)
        # EnvPool's `observation_space` is that of one copy, so the batch's is made here.
        self.batched_space = batch_space(vector.single_observation_space, vector.num_envs)
        actions = ActionCodec(as_gymnasium(vector.single_action_space))
        # Some action that is valid for one copy, flat and nested.
        self.filler_row = actions.to_sent(np.zeros((1, actions.size)))
        (self._filler_action,) = actions.split(self.filler_row)
        self.seeds_episodes = self.mode is AutoresetMode.DISABLED or len(self.requests) == 1
        self.forget_episodes()

    def forget_episodes(self) -> None:
        """Note that `vector` is being stepped directly, so that the next reset here must be of every copy."""
        # What the loop has asked for and not yet been given, by index: resets with their seeds, and steps.
        self._asked_resets: dict[int, int | None] = {}
        self._asked_actions: dict[int, Any] = {}
        # Copies whose episode the loop is following.
        self._playing: set[int] = set()
        # Copies whose episode has ended, and that the vector env has not reset yet.
        self._ended: set[int] = set()
        # The first steps of new episodes that the loop has not been given yet. They last until the next vector step.
        self._first_steps: dict[int, Step] = {}
        # Copies that have been asked for a new episode, and cannot start one until their old one ends by itself.
        self._waiting: set[int] = set()

    @property
    def busy(self) -> bool:
        if self._asked_actions:
            return True
        if self._playing:
            # A waiting copy must not hold the batch open while the others play on.
            return not self._waiting.issuperset(self._asked_resets)
        return bool(self._asked_resets)

    def reset(self, index: int, seed: int | None) -> None:
        self._asked_resets[index] = seed
        self._playing.discard(index)

    def send(self, index: int, actions: Mapping[Hashable, Any]) -> None:
        # A copy that was still waiting at the end of the last batch has no agent to act.
        if index not in self._waiting:
            self._asked_actions[index] = actions[SOLE_AGENT]

    def recv(self) -> Iterator[tuple[int, Step | Exception]]:
        call_name = "reset()" if self._asked_resets and not self._asked_actions else "step()"
        try:
            answers = self.timeout.run(call_name, self.requests[0].context.env_index, self._answer)
        except Exception as error:
            # It is not known which copy failed, so the first that was asked gets the error.
            asked = self._asked_actions or self._asked_resets
            yield next(iter(asked), 0), error
            return
        yield from answers.items()

    def rebuild(self, index: int) -> list[int]:
        with contextlib.suppress(Exception):
            self.close()
        self.requests = [request.for_restart() for request in self.requests]
        self._start_with(make_env(self.factory, self.timeout, self.requests[0]))
        return list(range(len(self.requests)))

    def _answer(self) -> dict[int, Step]:
        """Return answers by index. Resets that need no step come first, so that those copies can join the next step."""
        if self._asked_resets:
            self._reset_where_possible()
        answers = self._answer_resets()
        if answers:
            return answers

        answers = self._step_all()
        answers |= self._answer_resets()
        self._waiting = set(self._asked_resets)
        return answers

    def _answer_resets(self) -> dict[int, Step]:
        """Return the first step of each copy that has been asked for a new episode and has one ready."""
        answers = {}
        for index in list(self._asked_resets):
            if index in self._first_steps:
                answers[index] = self._first_steps.pop(index)
                del self._asked_resets[index]
                self._playing.add(index)
                self._waiting.discard(index)
        return answers

    def _reset_where_possible(self) -> None:
        """Reset the copies that have been asked to, if autoreset will not and no other copy's episode is harmed."""
        if self.mode is AutoresetMode.DISABLED:
            self._reset_some(self._asked_resets)
            return

        # Autoreset serves the copies whose episodes have ended, but not those that the loop has cut short.
        unserved = self._asked_resets.keys() - self._ended - self._first_steps.keys()
        if not self._playing:
            needs_seeding = self.seeds_episodes and self._asked_resets[0] is not None
            if unserved or needs_seeding:
                self._reset_all()
        elif unserved and self._obeys_reset_mask:
            self._reset_some({index: self._asked_resets[index] for index in unserved})

    def _reset_all(self) -> None:
        """Reset the whole vector env, with the first seed that was asked for."""
        seed = next(iter(self._asked_resets.values()))
        batched_obs, infos = self.vector.reset(seed=seed)
        self._keep_first_steps(range(self.vector.num_envs), batched_obs, infos)
        self._ended.clear()

    def _reset_some(self, seeds: Mapping[int, int | None]) -> None:
        """Reset the copies whose indices are the keys of `seeds`, each with its own seed."""
        # Gymnasium's own vector envs take a list of seeds, though their base class does not say so.
        reset: Any = self.vector.reset
        all_indices = range(self.vector.num_envs)
        if self._playing:
            reset_mask = np.array([index in seeds for index in all_indices])
            seed_list = [seeds.get(index) for index in all_indices]
            batched_obs, infos = reset(seed=seed_list, options={"reset_mask": reset_mask})
            self._ended.difference_update(seeds)
        else:
            # No episode can be harmed, and a vector env's first reset must cover every copy.
            batched_obs, infos = reset(seed=[seeds.get(index, 0) for index in all_indices])
            self._ended.clear()
        self._keep_first_steps(seeds, batched_obs, infos)

    def _keep_first_steps(self, indices: Collection[int], batched_obs: Any, infos: Any) -> None:
        """Keep some copies' part of what the vector env's `reset` has returned, for `_answer_resets`."""
        observations = list(iterate(self.batched_space, batched_obs))
        for index in indices:
            self._first_steps[index] = _as_step(observations[index], 0.0, info_of_copy(infos, index), RUNNING)

    def _step_all(self) -> dict[int, Step]:
        """Step the vector env, and return the steps of the copies that were given actions."""
        if self.mode is AutoresetMode.DISABLED and self._ended:
            # The vector env refuses to step a copy that has ended.
            self._reset_some(dict.fromkeys(self._ended))
        batched_obs, rewards, terminated, truncated, infos = self.vector.step(self._batched_actions())

        acted = self._asked_actions
        # With NEXT_STEP, this step has reset the copies that had ended before it.
        just_reset = self._ended
        self._asked_actions = {}
        self._ended = set()
        self._first_steps = {}

        answers = {}
        for index, obs in enumerate(iterate(self.batched_space, batched_obs)):
            end = end_from_flags(terminated[index], truncated[index])
            info = info_of_copy(infos, index)
            if index in just_reset:
                self._first_steps[index] = _as_step(obs, 0.0, info, RUNNING)
            elif end and self.mode is AutoresetMode.SAME_STEP:
                final_obs, final_info = pop_final_obs_and_info(info)
                self._first_steps[index] = _as_step(obs, 0.0, info, RUNNING)
                obs = final_obs
                info = final_info
            elif end:
                self._ended.add(index)

            if index in acted:
                answers[index] = _as_step(obs, rewards[index], info, end)
                if end:
                    self._playing.discard(index)
        return answers

    def _batched_actions(self) -> Any:
        """Return an action for every copy, in the form that the vector env takes."""
        space = self.vector.single_action_space
        count = self.vector.num_envs
        actions = [self._asked_actions.get(index, self._filler_action) for index in range(count)]
        output: Any = create_empty_array(space, count)
        return concatenate(space, actions, output)


def _as_step(obs: Any, reward: float, info: Any, end: int) -> Step:
    event = (SOLE_AGENT, obs, reward, info, end)
    return (event,), end, None


def _autoreset_mode(vector: VectorEnv) -> AutoresetMode:
    # Before Gymnasium 1.4 the metadata is shared between vector envs, so the attribute is the safer source.
    stated = getattr(vector.unwrapped, "autoreset_mode", None) or vector.metadata.get("autoreset_mode")
    return AutoresetMode(stated or AutoresetMode.NEXT_STEP)


def _obeys_reset_mask(vector: VectorEnv) -> bool:
    """Say whether `reset_mask` is known to be obeyed. Other envs and wrappers may quietly reset every copy."""
    while isinstance(vector, VectorWrapper) and type(vector).__module__.startswith("gymnasium."):
        vector = vector.env
    return type(vector) in (SyncVectorEnv, AsyncVectorEnv)
