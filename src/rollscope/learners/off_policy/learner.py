"""The part of a learner that is the same for SAC and DQN: filling the replay buffer, and drawing from it."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from rollscope.batch import PIECE_NUMBERS, Batch, take
from rollscope.config.off_policy import OffPolicyConfig
from rollscope.errors import ConfigError, DivergedError
from rollscope.learners.imitation.anchor import Anchor
from rollscope.learners.off_policy.priorities import Priorities
from rollscope.learners.off_policy.replay_buffer import ReplayBuffer
from rollscope.learners.schedules import scheduled
from rollscope.networks import make_optimizer
from rollscope.networks.base import Arrays, AuxiliaryBatch, Network, Optimizer
from rollscope.policies.off_policy import OffPolicy
from rollscope.spaces import VECTOR, Columns
from rollscope.utils.memory import require_memory

Stats = dict[str, float]

ADAM_EPS = 1e-8
# The loss on a Q-value is its squared error up to this size, in units of the reward scale, and grows linearly beyond.
# That bounds what one outlying reward can do. With the usual limit of 1, Q-values tend to the median return and not the
# mean, and the few transitions that end an episode cannot hold them down: on CartPole they grew to 100,000.
HUBER_LIMIT = 100.0
# Stats are means over this many of an iteration's last updates. For speed, the earlier ones compute none.
_UPDATES_WITH_STATS = 8
# Q-values are warmed up by this many updates. Their targets are long, since the demonstrations are nearly the policy's
# own, and with short ones a distant reward would take many times as long to arrive.
_WARM_UP_UPDATES = 2000
_WARM_UP_N_STEPS = 20


class Minibatch(NamedTuple):
    """Transitions for one update. A target is `reward + discount * value(next_obs)`."""

    rows: np.ndarray
    """Their places in the replay buffer."""
    obs: Columns
    """As the network takes them, by the normaliser as it is now."""
    action: np.ndarray
    reward: np.ndarray
    """The n-step return, in units of the policy's `reward_scale`."""
    discount: np.ndarray
    next_obs: Columns
    """The observation after those steps."""
    next_mask: np.ndarray | None
    anchor_inputs: np.ndarray | None = None
    """What the clone that the policy started as gives for `obs`, while that still pulls."""


class OffPolicyLearner:
    """A `Learner` that makes `updates_per_step` updates for each new transition. A subclass says what one is."""

    name: str
    """The algorithm's name, which is also that of its section."""
    default_anchor_steps: int
    """The default of `imitate.anchor_steps`."""

    def __init__(self, policy: OffPolicy, config: OffPolicyConfig, anchor_steps: int | None = None) -> None:
        self.policy = policy
        self.config = config
        self.updates = 0
        """How many updates it has made."""
        self._anchor = Anchor(policy, self.default_anchor_steps if anchor_steps is None else anchor_steps)
        self._is_warming_up_values = False
        self._env_steps = 0
        self._updates_owed = 0.0
        self._has_reward_scale = not config.scale_rewards
        self._is_warm = False
        # The demonstrations in the buffer, which come on top of `buffer_steps`.
        self._kept_rows = 0
        self._batch: Batch | None = None
        self._optimizer: Optimizer | None = None
        self._optimized_network: Network | None = None

    @functools.cached_property
    def buffer(self) -> ReplayBuffer:
        """The replay buffer. It is made on first use, so that evaluating a saved run needs none."""
        return ReplayBuffer(self.policy, self.config.buffer_steps)

    @functools.cached_property
    def priorities(self) -> Priorities:
        """Used only with `prioritized`."""
        return Priorities(self.buffer.capacity, self.config.priority_alpha, self.config.priority_beta)

    @property
    def optimizer(self) -> Optimizer:
        """The optimiser of the policy's network. `NetworkPolicy.take_over` may replace that network."""
        network = self.policy.network
        if self._optimizer is None or network is not self._optimized_network:
            self._optimizer = make_optimizer(network)
            self._optimized_network = network
        return self._optimizer

    # What a subclass supplies.

    def _update_once(self, minibatch: Minibatch, lr: float, rng: np.random.Generator, with_stats: bool) -> Stats:
        """Take one gradient step. Without `with_stats`, the stats may be left out."""
        raise NotImplementedError

    def _set_exploration(self, env_steps: int) -> Stats:
        """Set how the policy explores in the next iteration."""
        raise NotImplementedError

    # An iteration.

    def add(self, batch: Batch, *, is_stale: bool = False) -> None:
        # It is stored in `update`, once hooks have edited its rewards.
        self._batch = batch

    def _note_stored(self, batch: Batch, places: np.ndarray) -> None:
        """Act on a batch that has just gone into these places of the buffer."""
        if self.config.prioritized:
            self._give_highest_priority(places)

    def _give_highest_priority(self, rows: np.ndarray) -> None:
        self.priorities.assign(rows, np.where(self.buffer.gap[rows] > 0, self.priorities.highest, 0.0))

    def update(self, env_steps: int, seed: int) -> Stats:
        assert self._batch is not None
        batch = self._batch.by_life()
        self._batch = None
        self._note_stored(batch, self.buffer.add(batch))
        lr = scheduled(self.config.lr, env_steps)
        count = self._count_updates(new_transitions=len(batch))
        self._anchor.fade(env_steps)
        self._env_steps = env_steps

        stats = self._run_updates(count, lr, env_steps, np.random.default_rng(seed)) if count else {}

        stats |= self._set_exploration(env_steps)
        if self._anchor.strength:
            stats["anchor"] = self._anchor.strength
        stats |= {"lr": lr, "rows": len(batch), "updates": self.updates, "buffer_rows": len(self.buffer)}
        return stats | {"reward_scale": self.policy.reward_scale}

    def _count_updates(self, new_transitions: int) -> int:
        """Return how many updates are due. Steps of the warm-up earn none."""
        if not self._is_warm:
            steps_past_warmup = self.buffer.count_transitions() - self.config.warmup_steps
            is_full = len(self.buffer) == self.buffer.capacity
            if steps_past_warmup < 0 and not is_full:
                return 0
            self._is_warm = True
            new_transitions = min(new_transitions, max(steps_past_warmup, 0))
        self._updates_owed += new_transitions * self.config.updates_per_step
        count = int(self._updates_owed)
        self._updates_owed -= count
        return count

    def _run_updates(self, count: int, lr: float, env_steps: int, rng: np.random.Generator) -> Stats:
        start_weights = self.policy.weights()
        start_state = self.state()
        values_by_stat = defaultdict(list)
        try:
            self._measure_rewards()
            # NumPy's warnings would only repeat what `_require_finite` says.
            with np.errstate(all="ignore"):
                for index, minibatch in enumerate(self._minibatches(count, rng)):
                    with_stats = index >= count - _UPDATES_WITH_STATS
                    for name, value in self._update_once(minibatch, lr, rng, with_stats).items():
                        values_by_stat[name].append(value)
                    self.updates += 1
                self.policy.network.observe_minibatch(minibatch.obs, None)
            stats = {name: float(np.mean(values)) for name, values in values_by_stat.items()}
            self._require_finite(stats, env_steps)
        except BaseException:
            # Whatever cut it short, the trainer can then save all of an iteration's updates or none.
            self.policy.load_weights(start_weights)
            self.load_state(start_state)
            raise
        return stats

    def _measure_rewards(self) -> None:
        """Fix the unit of Q-values, as soon as there is any reward. One that moved would outdate all that is learnt."""
        # A policy that was given trained weights has their unit.
        if self._has_reward_scale or self.policy.reward_scale != 1:
            return
        stored = len(self.buffer)
        rewards = self.buffer.reward[:stored][self.buffer.gap[:stored] > 0]
        sizes = np.sort(np.abs(rewards[rewards != 0]))
        if sizes.size:
            # The largest in each 200 are left out, since one outlier could make all others too small to learn from.
            ordinary = sizes[: len(sizes) - len(sizes) // 200]
            self.policy.reward_scale = float(ordinary.mean(dtype=float))
            self._has_reward_scale = True

    def _require_finite(self, stats: Stats, env_steps: int) -> None:
        weights_are_finite = all(np.isfinite(array).all() for array in self.policy.network.weights().values())
        if not (weights_are_finite and math.isfinite(sum(stats.values()))):
            raise DivergedError(
                f"The updates at {env_steps:,} env steps diverged to NaN or infinity. They were undone, and no "
                f"checkpoint holds them. Lower {self.name}.lr, or keep {self.name}.scale_rewards and "
                "model.normalize_obs on."
            )

    # After `imitate`.

    def warm_up(self, lives: Batch, run_hooks: Callable[[Batch], None], seed: int) -> None:
        run_hooks(lives)
        row_bytes = ReplayBuffer(self.policy, capacity=1).nbytes
        require_memory(
            row_bytes * (len(lives) + self.config.buffer_steps),
            f"A replay buffer that also keeps {len(lives):,} demonstrations",
            f"Lower imitate.steps or {self.name}.buffer_steps.",
        )
        self.buffer = ReplayBuffer.keeping(lives, self.policy, self.config.buffer_steps)
        self._kept_rows = self.buffer.kept_rows
        self._note_stored(lives, np.arange(len(self.buffer)))
        self._is_warm = True
        self._anchor.set()
        self._is_warming_up_values = True
        try:
            lr = scheduled(type(self.config)().lr, 0)
            self._run_updates(min(_WARM_UP_UPDATES, len(lives)), lr, 0, np.random.default_rng(seed))
        finally:
            self._is_warming_up_values = False

    # Minibatches.

    def _minibatches(self, count: int, rng: np.random.Generator) -> Iterator[Minibatch]:
        """Yield minibatches. Of uniform draws many are gathered at once, which costs little more than one."""
        size = self.config.minibatch
        if self.config.prioritized:
            for _ in range(count):
                yield self._gather(self.priorities.draw(size, rng))
            return
        at_once = max(PIECE_NUMBERS // (2 * size * self.policy.numbers_in_row), 1)
        for done in range(0, count, at_once):
            gathered = self._gather(self.buffer.draw(min(at_once, count - done) * size, rng))
            for start in range(0, len(gathered.rows), size):
                yield _part_of(gathered, slice(start, start + size))

    def _gather(self, rows: np.ndarray) -> Minibatch:
        buffer = self.buffer
        n_steps = _WARM_UP_N_STEPS if self._is_warming_up_values else self.config.n_steps
        returns = buffer.returns(rows, n_steps, self.config.gamma)
        stored_obs = take(buffer.obs, rows)
        return Minibatch(
            rows=rows,
            obs=self.policy.prepare(stored_obs),
            action=buffer.action[rows],
            reward=returns.reward / np.float32(self.policy.reward_scale),
            discount=returns.discount,
            next_obs=self.policy.prepare(take(buffer.obs, returns.last_row)),
            next_mask=buffer.masks(returns.last_row),
            anchor_inputs=self._anchor_inputs(stored_obs) if self._anchor.strength else None,
        )

    def _anchor_inputs(self, stored_obs: Columns) -> np.ndarray:
        # A network's work arrays are as large as its largest input, so this goes a minibatch at a time.
        size = self.config.minibatch
        starts = range(0, len(stored_obs[VECTOR]), size)
        return np.concatenate([self._anchor.targets(take(stored_obs, slice(start, start + size))) for start in starts])

    def _auxiliary_batch(self, minibatch: Minibatch) -> Callable[[], AuxiliaryBatch]:
        """Return what gives a user's `auxiliary_loss` the minibatch as single steps, if it asks."""

        def single_steps() -> AuxiliaryBatch:
            buffer = self.buffer
            rows = minibatch.rows
            next_obs = self.policy.prepare(take(buffer.obs, buffer.successors(rows)))
            columns = {"actions": buffer.action[rows], "rewards": buffer.reward[rows]}
            return AuxiliaryBatch(next_obs, columns | {"terminated": buffer.terminated[rows]})

        return single_steps

    # Checkpoints.

    def state(self) -> Arrays:
        state = prefixed("adam.", self.optimizer.state()) | self._anchor.state()
        state["updates"] = np.array(self.updates)
        state["updates_owed"] = np.array(self._updates_owed)
        state["has_reward_scale"] = np.array(self._has_reward_scale)
        state["scale_rewards"] = np.array(self.config.scale_rewards)
        return state

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._require_same_reward_unit(state)
        self.optimizer.load_state(unprefixed("adam.", state))
        self._anchor.load_state(state)
        self.updates = int(state["updates"])
        self._updates_owed = float(state["updates_owed"])
        self._has_reward_scale = bool(state["has_reward_scale"])

    def start_from(self, parent_state: Mapping[str, np.ndarray]) -> None:
        self._require_same_reward_unit(parent_state)
        self._has_reward_scale = self._has_reward_scale or bool(parent_state.get("has_reward_scale", False))

    def _require_same_reward_unit(self, state: Mapping[str, np.ndarray]) -> None:
        """Refuse a change of `scale_rewards`, under which every saved Q-value would be wrong."""
        was_scaled = bool(state.get("scale_rewards", self.config.scale_rewards or self.policy.reward_scale != 1))
        if was_scaled != self.config.scale_rewards:
            raise ConfigError(f"It was trained with {self.name}.scale_rewards = {str(was_scaled).lower()}.")

    def buffer_bytes(self) -> int:
        return ReplayBuffer(self.policy, capacity=1).nbytes * (self.config.buffer_steps + self._kept_rows)

    def buffer_rows(self) -> int:
        return len(self.buffer)

    def buffer_state(self) -> Arrays:
        if not len(self.buffer):
            return {}
        state = self.buffer.state() | {"is_warm": np.array(self._is_warm)}
        if self.config.prioritized:
            state["priority"] = self.priorities.by_row[: len(self.buffer)]
            state["highest_priority"] = np.array(self.priorities.highest)
        return state

    def load_buffer_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._kept_rows = int(state.get("kept_rows", 0))
        if self._kept_rows != self.buffer.kept_rows:
            self.buffer = ReplayBuffer(self.policy, self.config.buffer_steps + self._kept_rows, self._kept_rows)
        saved_places = self.buffer.load_state(state)
        if self.config.prioritized:
            self._load_priorities(state, saved_places)
        self._is_warm = bool(state["is_warm"])

    def _load_priorities(self, state: Mapping[str, np.ndarray], saved_places: np.ndarray) -> None:
        vars(self).pop("priorities", None)
        rows = np.arange(len(self.buffer))
        if "priority" in state:
            self.priorities.highest = float(state["highest_priority"])
            self.priorities.assign(rows, state["priority"][saved_places])
        else:
            self._give_highest_priority(rows)


def _part_of(minibatch: Minibatch, part: slice) -> Minibatch:
    return Minibatch(
        rows=minibatch.rows[part],
        obs=take(minibatch.obs, part),
        action=minibatch.action[part],
        reward=minibatch.reward[part],
        discount=minibatch.discount[part],
        next_obs=take(minibatch.next_obs, part),
        next_mask=None if minibatch.next_mask is None else minibatch.next_mask[part],
        anchor_inputs=None if minibatch.anchor_inputs is None else minibatch.anchor_inputs[part],
    )


def prefixed(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Return arrays under names that start with a prefix."""
    return {prefix + name: array for name, array in arrays.items()}


def unprefixed(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Return the arrays whose names start with a prefix, without it."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
