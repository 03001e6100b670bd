"""From the events of one env step to lives and rows."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from rollscope.batch import RUNNING
from rollscope.envs.adapters.base import Extra, Step
from rollscope.errors import EnvError, brief
from rollscope.history import LifeHistory
from rollscope.metrics.collector import MetricCollector
from rollscope.policies.mapping import PolicyMapper
from rollscope.rollout.buffer import RolloutBuffer
from rollscope.rollout.global_state import StateReader
from rollscope.rollout.late_rewards import LateRewards
from rollscope.rollout.life import Life
from rollscope.rollout.noise import NoiseStream
from rollscope.rollout.running_env import RunningEpisode
from rollscope.rollout.sampler import RolloutOptions
from rollscope.utils.copy_names import pool_of
from rollscope.utils.copying import safe_copy
from rollscope.utils.seeding import derive


class Linker:
    """Gives each arriving agent a life and a policy, and each observation a row in that policy's buffer."""

    def __init__(
        self, mapper: PolicyMapper, collector: MetricCollector, options: RolloutOptions, *, keep_history: bool
    ) -> None:
        self.buffers: dict[str, RolloutBuffer] = {}
        """By policy."""
        self.late_rewards = LateRewards()
        self.current_agent: Hashable = None
        """Whose event is being linked, so that an error can name it."""
        self._mapper = mapper
        self._collector = collector
        self._seed = options.seed
        self._teacher_for = options.teacher_for
        self._learns = options.learns
        self._keep_history = keep_history

    def link(self, episode: RunningEpisode, step: Step) -> None:
        """Take in the answer to a reset or a step.

        An env may rewrite its arrays in its next step. So rows are copies, and so is all that history keeps.
        This runs for every agent and step, which is why the common case is written out here and not split up.
        """
        events, episode_end, extra = step
        episode.events = events
        latest_lives = episode.latest_lives
        for agent, obs, reward, info, end in events:
            self.current_agent = agent
            if type(reward) is not float or not math.isfinite(reward):
                reward = checked_reward(reward)

            life = latest_lives.get(agent)
            if life is None or life.end:
                life = self._arrive(episode, agent, reward, can_act=obs is not None and not end)
                if life is None:
                    continue
            life.reward = reward
            life.total_reward += reward
            life.pending_reward += reward
            if obs is not None and life.buffer is None:
                self._observe_first(episode, life, obs, info, is_over=bool(end or episode_end))

            history = life.history
            if history is not None:
                obs = obs.copy() if type(obs) is np.ndarray else safe_copy(obs)
                info = {} if type(info) is dict and not info else safe_copy(info)
                if life.acted:
                    history.rewards[-1] = life.pending_reward
                if obs is not None:
                    history.obs.append(obs)
                    history.infos.append({} if info is None else info)
            if info is not None:
                life.info = info
            if obs is not None:
                life.obs = obs
                if life.buffer is not None:
                    life.buffer.append(life, obs, info)
                    if not (end or episode_end):
                        episode.due.append(life)
            if end:
                self.end_life(episode, life, end)

        self.current_agent = None
        episode.end = episode_end
        if episode.env.state_reader is not None:
            _add_global_state(episode, episode.env.state_reader)
        if extra is not None:
            self._take_extra(episode, extra)
        elif episode.shared_info is not None:
            episode.shared_info = {}

    def end_life(self, episode: RunningEpisode, life: Life, end: int) -> None:
        """End a life. With no final observation it gets a placeholder successor, so that its last reward trains."""
        life.end = end
        episode.departed.append(life)
        if life.acted and life.buffer is not None:
            life.buffer.append(life, None, None)
            if life.history is not None:
                life.history.obs.append(life.obs)
                life.history.infos.append(life.info)

    def retire(self, name: str) -> None:
        """Move a removed policy's buffer out of the way of a later policy with the same id."""
        buffer = self.buffers.pop(name, None)
        self.late_rewards.forget(name)
        if buffer is not None:
            buffer.is_retired = True
            self.buffers[f"retired {id(buffer)}"] = buffer

    def _arrive(self, episode: RunningEpisode, agent: Hashable, reward: float, *, can_act: bool) -> Life | None:
        """Handle an event for an agent that is not in the episode. Returns its new life, if the event starts one."""
        if can_act:
            return episode.begin_life(agent)
        earlier_life = episode.latest_lives.get(agent)
        if earlier_life is not None:
            self._pay_late(earlier_life, reward)
            return None
        # A reward that comes before the agent's first observation counts towards its life.
        return episode.begin_life(agent) if reward else None

    def _pay_late(self, life: Life, reward: float) -> None:
        """Credit a reward that comes after an agent's end to its last action."""
        life.reward = reward
        if not reward:
            return
        life.total_reward += reward
        if life.history is not None and life.history.rewards:
            life.history.rewards[-1] += reward
        if life.rewards:
            life.rewards[-1] += reward
        else:
            self.late_rewards.pay(life, reward)
        life.env.pays_late = True

    def _observe_first(self, episode: RunningEpisode, life: Life, obs: Any, info: Any, *, is_over: bool) -> None:
        """Set a life up at its first observation. One that is over by then needs no policy."""
        # The user's `policy_for` may read these.
        life.obs = obs
        life.info = info or {}
        if self._keep_history:
            life.history = LifeHistory()
        if not is_over:
            self._assign_policy(episode, life)

    def _assign_policy(self, episode: RunningEpisode, life: Life) -> None:
        env = episode.env
        name = episode.early_choices.pop(life.agent, None) or self._mapper.choose(life.agent, episode.view)
        # The one agent of a single-agent env keeps its spaces, so they are checked against a policy only once.
        if name not in env.buffers or episode.adapter.multi_agent:
            policy = self._mapper.policy(name, life.agent, episode.adapter)
            needs_state = policy.reads_state and self._learns(name)
            if needs_state and name not in env.buffers:
                env.state_reader = env.state_reader or StateReader.in_episode(episode)
                policy.see_state(env.state_reader.space)
            if name not in self.buffers:
                greedy = self._mapper.greedy(name)
                teacher = self._teacher_for(name, policy)
                self.buffers[name] = RolloutBuffer(
                    policy, greedy=greedy, teacher=teacher, keeps_global_state=needs_state
                )
            env.buffers[name] = self.buffers[name]
        buffer = env.buffers[name]
        if buffer.explores:
            # All past copies of a policy share a stream, so that streams do not pile up.
            stream = pool_of(name)
            if stream not in env.noise:
                env.noise[stream] = self._new_noise_stream(episode, stream, buffer)
            life.noise = env.noise[stream].rows
        life.policy = name
        life.buffer = buffer
        life.state = buffer.policy.initial_state
        buffer.lives.append(life)

    def _new_noise_stream(self, episode: RunningEpisode, name: str, buffer: RolloutBuffer) -> NoiseStream:
        """Each env draws from its own streams, so its actions do not depend on which envs share its worker."""
        env = episode.env
        if episode.view.evaluation:
            # By the policy's place and not its name, so that a baseline draws what the trained policy drew.
            seed = derive(self._seed, "actions", len(env.noise))
        else:
            seed = derive(self._seed, "actions", env.env_index, env.opened, name)
        return NoiseStream(buffer.policy.distribution, seed, env.saved_noise.get(name))

    def _take_extra(self, episode: RunningEpisode, extra: Extra) -> None:
        episode.shared_info = safe_copy(extra.info) if self._keep_history else extra.info
        # The simulator chose these names and reductions, so none of the rules of `metrics.log` may refuse them.
        for name, value, reduce in extra.statistics:
            self._collector.add(name, [value])
            if reduce == "histogram":
                self._collector.histograms.setdefault(name, []).append(float(value))
                self._collector.reductions[name] = "mean"
            else:
                self._collector.reductions[name] = reduce


def _add_global_state(episode: RunningEpisode, reader: StateReader) -> None:
    """Store the state after the latest step with the rows that the step has added."""
    reader.read(episode)
    # An env may go on showing an agent that has left, and that gives no row.
    observed = {agent for agent, obs, _, _, _ in episode.events if obs is not None}
    for life in episode.latest_lives.values():
        has_new_row = life.agent in observed and (life.end == RUNNING or life in episode.departed)
        if has_new_row and life.buffer is not None and life.buffer.keeps_global_state:
            life.buffer.write_global_state(life, reader.columns_for(life.agent))


def checked_reward(reward: Any) -> float:
    """Return a reward as a finite float, or raise EnvError."""
    number = _as_float(reward)
    if not math.isfinite(number):
        raise EnvError(f"reward is {'NaN' if math.isnan(number) else number}. Rewards must be finite.")
    return number


def _as_float(reward: Any) -> float:
    """Return a reward that came as another type of number, or as an array of one. Raises EnvError for the rest."""
    if isinstance(reward, float | int | np.floating):
        return float(reward)
    # NumPy would raise an error of its own for a ragged list.
    is_several = isinstance(reward, list | tuple) and len(reward) != 1
    if not is_several:
        array = np.asarray(reward)
        if array.size == 1 and array.dtype.kind in "biuf":
            return float(array.item())
    message = f"reward should be one number, but is {brief(reward)}."
    if isinstance(reward, dict):
        message += " A dict-style multi-agent env can say that it is one with `observation_spaces`, by agent."
    raise EnvError(message)
