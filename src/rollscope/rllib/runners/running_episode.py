"""A runner's record of an episode that it is playing."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rollscope.callbacks.transitions import WorkerBatch
from rollscope.episode import Episode
from rollscope.rllib.data.api_stack import Stack
from rollscope.rllib.data.both_stacks import AnyMultiAgentEpisode, AnySingleAgentEpisode
from rollscope.rllib.data.columns import ACTIONS, INFOS, OBS, REWARDS
from rollscope.rllib.data.episode_state import LEFT_EARLIER, EpisodeRunner, EpisodeState, ModelOutputs
from rollscope.rllib.data.episode_v2 import EpisodeV2, EpisodeView
from rollscope.rllib.data.multi_agent_episode import MultiAgentEpisode, finished_steps
from rollscope.rllib.data.single_agent_episode import Chunk, SingleAgentEpisode, copy_chunk

# The key of the `RunningEpisode` in the `data` of the core's episode. The underscore keeps it in the worker.
RUNNING = "_rllib"


class FinishedChunk(NamedTuple):
    """A chunk that can grow no more, and what stands behind it."""

    view: Chunk
    core: Episode
    state: EpisodeState


def _view_class(stack: Stack, multi_agent: bool) -> type[EpisodeView]:
    if not stack.pinned:
        return AnyMultiAgentEpisode if multi_agent else AnySingleAgentEpisode
    if stack.new:
        return MultiAgentEpisode if multi_agent else SingleAgentEpisode
    return EpisodeV2


class RunningEpisode:
    """One of the core's episodes, the `view` of it that hooks get, and what is needed to call them."""

    def __init__(self, core: Episode, runner: EpisodeRunner, episode_id: int) -> None:
        self.core = core
        self.runner = runner
        self.state = EpisodeState(episode_id)
        self.view = _view_class(runner.stack, core._adapter.multi_agent)(core, runner, self.state)
        self.hook_arguments: dict[str, Any] = {}
        self.step_calls: list[Callable[[], object]] = []
        """What to call after each env step."""
        self.earlier_chunks: list[Chunk] = []
        self.observation_steps: dict[int, list[int]] = {}
        """By life, in a multi-agent env: the env step of each observation."""
        # By life: how many of its actions have been counted for the results.
        self._counted_actions: dict[int, int] = {}

    def note_observation_steps(self) -> None:
        """Add the latest env step to `observation_steps`, for each agent that it observed."""
        core = self.core
        for agent, obs, *_ in core._events:
            if obs is not None and agent in core._slots:
                self.observation_steps.setdefault(core._slots[agent].life, []).append(core.length)

    def log_step(self) -> None:
        """Record who saw, did and earned what in the latest env step, for the getters of a `MultiAgentEpisode`."""
        core = self.core
        slots = core._slots
        log = self.state.step_log
        events = [event for event in core._events if event[0] in slots]
        log[OBS].append({agent: slots[agent].obs for agent, obs, *_ in events if obs is not None})
        told = [(agent, info) for agent, obs, _, info, _ in events if obs is not None or info is not None]
        log[INFOS].append({agent: {} if info is None else slots[agent].info for agent, info in told})
        if core.length:
            log[ACTIONS].append({agent: slots[agent].action for agent in core._actions})
            paid = {agent: slots[agent].reward for agent, *_ in events if slots[agent].reward}
            log[REWARDS].append(dict.fromkeys(core._actions, 0.0) | paid)

    def count_actions(self, counts: dict[str, int]) -> None:
        """Add each agent's actions since the last call to `counts`."""
        for slot in self.core._lives:
            taken = slot.steps + len(slot.earned) + slot.acted
            counts[str(slot.agent)] += taken - self._counted_actions.get(slot.life, 0)
            self._counted_actions[slot.life] = taken

    def cut(self) -> FinishedChunk | None:
        """Return the chunk so far and start the next. Returns None if it is empty, or the view has no chunks."""
        view = self.view
        if not isinstance(view, Chunk) or not len(view):
            return None
        state = replace(self.state)
        chunk = copy_chunk(view, state, view.t_started, view.t)
        self.earlier_chunks.append(chunk)
        view.t_started = view.t
        if isinstance(view, MultiAgentEpisode):
            slots = self.core._slots.values()
            state.stops = {slot.life: finished_steps(slot) for slot in slots}
            self.state.starts = {slot.life: LEFT_EARLIER if slot.end else finished_steps(slot) for slot in slots}
        return FinishedChunk(chunk, self.core, state)

    def release(self) -> None:
        """Break the reference cycles, so that an ended episode's frames and history are freed at once."""
        self.step_calls = []
        del self.core.data[RUNNING]


def keep_model_outputs(chunks: Sequence[FinishedChunk], batch: WorkerBatch) -> None:
    """Give the chunks of a batch that has just been cut the network's outputs, which have left with it."""
    columns_by_life: dict[int, dict[str, np.ndarray]] = {}
    for part in batch.policies.values():
        outputs = {"action_dist_inputs": part.dist_inputs, "action_logp": part.log_probs, "vf_preds": part.values}
        lives, first_rows, row_counts = np.unique(part._batch.life, return_index=True, return_counts=True)
        for life, first, count in zip(lives, first_rows, row_counts, strict=True):
            rows = slice(first, first + count)
            columns_by_life[life] = {name: column[rows] for name, column in outputs.items() if column is not None}
    for chunk in chunks:
        kept = {}
        for slot in chunk.core._lives:
            columns = columns_by_life.get(slot.life, {})
            kept[slot.life] = ModelOutputs(slot.steps - len(columns.get("vf_preds", ())), columns)
        chunk.state.kept_outputs = kept
