"""What a runner keeps about an episode that it is playing."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rollscope.batch import RUNNING
from rollscope.callbacks.transitions import WorkerBatch
from rollscope.episode import Episode
from rollscope.rllib.data.api_stack import Stack
from rollscope.rllib.data.both_stacks import AnyMultiAgentEpisode, AnySingleAgentEpisode
from rollscope.rllib.data.columns import ACTIONS, INFOS, OBS, REWARDS
from rollscope.rllib.data.core_episodes import actions_taken, finished_steps
from rollscope.rllib.data.episode_v2 import EpisodeV2, EpisodeView
from rollscope.rllib.data.multi_agent_episode import MultiAgentEpisode
from rollscope.rllib.data.single_agent_episode import Chunk, SingleAgentEpisode, copy_chunk
from rollscope.rllib.data.view_state import LEFT_EARLIER, EpisodeRunner, ModelOutputs, ViewState
from rollscope.rollout.running_env import running_episode

# The key of the `TrackedEpisode` in the `data` of the core's episode. The underscore keeps it in the worker.
TRACKED = "_rllib"


class FinishedChunk(NamedTuple):
    """A chunk that can grow no more, and what stands behind it."""

    view: Chunk
    core: Episode
    state: ViewState


def _view_class(stack: Stack, multi_agent: bool) -> type[EpisodeView]:
    if not stack.pinned:
        return AnyMultiAgentEpisode if multi_agent else AnySingleAgentEpisode
    if stack.new:
        return MultiAgentEpisode if multi_agent else SingleAgentEpisode
    return EpisodeV2


class TrackedEpisode:
    """One of the core's episodes, the `view` of it that hooks get, and what is needed to call them."""

    def __init__(self, core: Episode, runner: EpisodeRunner, episode_id: int) -> None:
        self.core = core
        self.core_state = running_episode(core)
        self.runner = runner
        self.state = ViewState(episode_id)
        view_class = _view_class(runner.stack, self.core_state.adapter.multi_agent)
        self.view = view_class(core, runner, self.state)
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
        lives = self.core_state.latest_lives
        for agent, obs, _, _, _ in self.core_state.events:
            if obs is not None and agent in lives:
                self.observation_steps.setdefault(lives[agent].number, []).append(self.core.length)

    def log_step(self) -> None:
        """Record who saw, did and earned what in the latest env step, for the getters of a `MultiAgentEpisode`."""
        lives = self.core_state.latest_lives
        acting_agents = self.core_state.env.actions
        observations = {}
        infos = {}
        rewards = dict.fromkeys(acting_agents, 0.0)
        for agent, obs, _, info, _ in self.core_state.events:
            life = lives.get(agent)
            if life is None:
                continue
            # The life holds copies, which the env cannot write to in its next step.
            if obs is not None:
                observations[agent] = life.obs
            if obs is not None or info is not None:
                infos[agent] = {} if info is None else life.info
            if life.reward:
                rewards[agent] = life.reward

        log = self.state.step_log
        log[OBS.name].append(observations)
        log[INFOS.name].append(infos)
        if self.core.length:
            log[ACTIONS.name].append({agent: lives[agent].action for agent in acting_agents})
            log[REWARDS.name].append(rewards)

    def count_actions(self, counts: dict[str, int]) -> None:
        """Add each agent's actions since the last call to `counts`."""
        for life in self.core_state.lives:
            taken = actions_taken(life)
            counts[str(life.agent)] += taken - self._counted_actions.get(life.number, 0)
            self._counted_actions[life.number] = taken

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
            lives = self.core_state.latest_lives.values()
            state.stops = {life.number: finished_steps(life) for life in lives}
            self.state.starts = {
                life.number: finished_steps(life) if life.end == RUNNING else LEFT_EARLIER for life in lives
            }
        return FinishedChunk(chunk, self.core, state)

    def release(self) -> None:
        """Break the reference cycles, so that an ended episode's frames and history are freed at once."""
        self.step_calls = []
        del self.core.data[TRACKED]


def tracked_episode(core: Episode) -> TrackedEpisode:
    """Return what the runner keeps about one of the core's episodes that is in play."""
    return core.data[TRACKED]


def keep_model_outputs(chunks: Sequence[FinishedChunk], batch: WorkerBatch) -> None:
    """Give the chunks of a batch that has just been cut the network's outputs, which have left with it."""
    columns_by_life: dict[int, dict[str, np.ndarray]] = {}
    for part in batch.policies.values():
        outputs = {"action_dist_inputs": part.dist_inputs, "action_logp": part.log_probs, "vf_preds": part.values}
        numbers, first_rows, row_counts = np.unique(part.editor.batch.life, return_index=True, return_counts=True)
        for number, first, count in zip(numbers, first_rows, row_counts, strict=True):
            rows = slice(first, first + count)
            columns_by_life[number] = {name: column[rows] for name, column in outputs.items() if column is not None}
    for chunk in chunks:
        kept = {}
        for life in running_episode(chunk.core).lives:
            columns = columns_by_life.get(life.number, {})
            first_step = life.flushed_steps - len(columns.get("action_dist_inputs", ()))
            kept[life.number] = ModelOutputs(first_step, columns)
        chunk.state.kept_outputs = kept
