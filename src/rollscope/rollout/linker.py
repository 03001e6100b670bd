"""From the events of one env step to slots and rows."""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rollscope.batch import LIVES_PER_ENV
from rollscope.callbacks.transitions import AdvantageFn
from rollscope.envs.adapters.base import Step
from rollscope.episode import Episode, Life
from rollscope.errors import EnvError, brief
from rollscope.metrics.collector import MetricCollector
from rollscope.policies.mapping import PolicyMapper
from rollscope.rollout.buffer import RolloutBuffer
from rollscope.rollout.late_rewards import LateRewards
from rollscope.rollout.noise import NoisePosition, NoiseStream
from rollscope.utils.copying import safe_copy
from rollscope.utils.seeding import derive


class EnvProgress(NamedTuple):
    """What one env's later episodes depend on, so that a resumed run can go on as an unbroken one would."""

    opened: int
    noise: Mapping[str, NoisePosition]
    pays_late: bool = False


class Budget:
    """Steps that may still be taken in this batch, by one env or by several."""

    __slots__ = ("left",)

    def __init__(self, left: int) -> None:
        self.left = left


class RunningEnv:
    """One env's place in the loop."""

    def __init__(self, index: int, env_index: int, progress: EnvProgress) -> None:
        self.index, self.env_index = index, env_index
        self.episode: Any = None
        self.started = False
        # The slots that must act before the next step, and those whose lives that step ended.
        self.due: list[Life] = []
        self.departed: list[Life] = []
        self.budget = Budget(0)
        # Episodes opened, lives begun, and steps taken in this batch.
        self.opened, self.lives, self.steps = progress.opened, 0, 0
        self.was_seeded = False
        self.pays_late = progress.pays_late
        self.blocks: dict[str, RolloutBuffer] = {}
        self.noise: dict[str, NoiseStream] = {}
        self.saved_noise = progress.noise

    def progress(self) -> EnvProgress:
        """Return how far this env has come."""
        noise = {name: stream.position() for name, stream in self.noise.items()}
        return EnvProgress(self.opened, {**self.saved_noise, **noise}, self.pays_late)


def _as_reward(reward: Any) -> float:
    array = np.asarray(reward, dtype=object if isinstance(reward, list | tuple) and len(reward) != 1 else None)
    if array.size != 1 or array.dtype.kind not in "biuf":
        cure = " A dict-style multi-agent env can say that it is one with `observation_spaces`, by agent."
        raise EnvError(f"reward should be one number, but is {brief(reward)}.{cure * isinstance(reward, dict)}")
    return float(array.item())


class Linker:
    """Gives each life a slot, and each observation a row in its policy's block."""

    def __init__(
        self,
        casting: PolicyMapper,
        estimator_for: Callable[[str], AdvantageFn | None],
        metrics: MetricCollector,
        seed: int,
        keep_history: bool,
    ) -> None:
        self.blocks: dict[str, RolloutBuffer] = {}
        self.late_rewards = LateRewards()
        self._casting, self._estimator_for, self._metrics = casting, estimator_for, metrics
        self._seed, self._keep_history = seed, keep_history
        # Whose event is in hand, for error messages.
        self.agent: Hashable = None

    def link(self, lane: RunningEnv, step: Step) -> None:
        """Take in one step. Afterwards nothing refers to the env's arrays but `slot.obs`, and only without history."""
        episode = lane.episode
        events, over, extra = step
        slots, episode._events = episode._slots, events
        for agent, obs, reward, info, end in events:
            self.agent = agent
            if type(reward) is not float:
                reward = float(reward) if isinstance(reward, float | int | np.floating) else _as_reward(reward)
            if reward - reward:
                raise EnvError(f"reward is {'NaN' if math.isnan(reward) else reward}. Rewards must be finite.")
            slot = slots.get(agent)
            if slot is None or slot.end:
                slot = self._arrive(lane, slot, agent, obs is not None and not end, reward)
                if slot is None:
                    continue
            slot.reward = reward
            slot.total += reward
            slot.pending += reward
            if obs is not None and slot.block is None:
                slot.obs, slot.info = obs, info or {}
                self._seat(lane, slot, end or over)
            past = slot.past
            if past is not None:
                obs = obs.copy() if type(obs) is np.ndarray else safe_copy(obs)
                info = {} if type(info) is dict and not info else safe_copy(info)
                if slot.acted:
                    past[2][-1] = slot.pending
            if info is not None:
                slot.info = info
            if obs is not None:
                slot.obs = obs
                if slot.block is not None:
                    slot.block.append(slot, obs, info)
                    if not (end or over):
                        lane.due.append(slot)
                if past is not None:
                    past[0].append(obs)
                    past[3].append({} if info is None else info)
            if end:
                self.close(lane, slot, end)
        self.agent = None
        if extra is not None:
            episode._shared_info = safe_copy(extra.info) if self._keep_history else extra.info
            for name, value, how in extra.statistics:
                self._log_statistic(name, value, how)
        elif episode._shared_info is not None:
            episode._shared_info = {}

    def _log_statistic(self, name: str, value: float, how: str) -> None:
        if how == "histogram":
            self._metrics.histogram(name, value)
        # The simulator chose these names and reductions, so no rule of `log` may refuse them.
        self._metrics._add(name, (value,))
        self._metrics._reduce[name] = "mean" if how == "histogram" else how

    def _arrive(self, lane: RunningEnv, gone: Life | None, agent: Hashable, live: bool, reward: float) -> Life | None:
        """Return a slot for an agent that has no open one, or None if the event starts no life."""
        if not live and gone is not None:
            self._pay_late(lane, gone, reward)
            return None
        if not live and not reward:
            return None
        episode = lane.episode
        slot = episode._slots[agent] = Life(agent, episode, lane.env_index * LIVES_PER_ENV + lane.lives)
        episode._lives.append(slot)
        lane.lives += 1
        return slot

    def _pay_late(self, lane: RunningEnv, slot: Life, reward: float) -> None:
        """Credit a reward that comes after an agent's end to its last action."""
        slot.reward = reward
        if not reward:
            return
        slot.total += reward
        if slot.past and slot.past[2]:
            slot.past[2][-1] += reward
        if slot.earned:
            slot.earned[-1] += reward
        else:
            self.late_rewards.pay(slot, reward)
        lane.pays_late = True

    def _seat(self, lane: RunningEnv, slot: Life, finished: int) -> None:
        """Pick the policy at a life's first observation. A life that is over by then needs none."""
        episode: Episode = lane.episode
        if self._keep_history:
            slot.past = ([], [], [], [])
        if finished:
            return
        name = episode._chosen.pop(slot.agent, None) or self._casting.choose(slot.agent, episode)
        block = lane.blocks.get(name)
        if block is None or episode._adapter.multi_agent:
            policy = self._casting.policy(name, slot.agent, episode._adapter)
            if name not in self.blocks:
                self.blocks[name] = RolloutBuffer(policy, self._estimator_for(name), greedy=self._casting.greedy(name))
            block = lane.blocks[name] = self.blocks[name]
        if block.samples and name not in lane.noise:
            lane.noise[name] = self._noise(lane, name, block)
        slot.policy, slot.block = name, block
        slot.noise = lane.noise[name].rows if block.samples else None
        slot.state = block.policy.initial_state
        block.slots.append(slot)

    def _noise(self, lane: RunningEnv, name: str, block: RolloutBuffer) -> NoiseStream:
        """Each env draws from its own stream, so its actions do not depend on which envs share its worker."""
        # Seeded by the policy's place, not its name, so that a baseline draws what the trained policy drew.
        key = (len(lane.noise),) if lane.episode.evaluation else (lane.env_index, lane.opened, name)
        return NoiseStream(block.policy.distribution, derive(self._seed, "actions", *key), lane.saved_noise.get(name))

    def close(self, lane: RunningEnv, slot: Life, end: int) -> None:
        """End a life. With no final observation it gets a placeholder successor, so that its last reward trains."""
        slot.end = end
        lane.departed.append(slot)
        if slot.acted:
            slot.block.append(slot, None, None)
            if slot.past is not None:
                slot.past[0].append(slot.obs)
                slot.past[3].append(slot.info)
