"""The PPO update, for any network. It reads from `PPO.update` downwards, and the loss is in `loss.py`.

Three things here go beyond the paper, each in a file of its own and with a setting that turns it off: scaled rewards
(`reward_scale.py`), a limit on how far one update goes (`trust_region.py`), and advantages of zero once all actions
have paid alike for many batches (`idleness.py`).
"""

import copy
import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from rollscope.batch import TERMINATED, TRUNCATED, Batch, pieces, take
from rollscope.config import PPOConfig
from rollscope.errors import DivergedError
from rollscope.learners.imitation.anchor import Anchor
from rollscope.learners.imitation.cloning import divergence
from rollscope.learners.imitation.demonstrations import last_transitions
from rollscope.learners.minibatches import shuffle
from rollscope.learners.ppo.advantages import gae
from rollscope.learners.ppo.idleness import IdleCounter
from rollscope.learners.ppo.loss import Experience, PPOLoss, ScheduledValues
from rollscope.learners.ppo.reward_scale import RewardScaler
from rollscope.learners.ppo.trust_region import Probe, TrustRegion
from rollscope.learners.saturation import shares_at_bounds
from rollscope.learners.schedules import scheduled
from rollscope.networks import make_optimizer
from rollscope.networks.base import Arrays, AuxiliaryBatch, Network, Optimizer, Sequences
from rollscope.policies.actor_critic import DIST_INPUTS, VALUE, ActorCriticPolicy
from rollscope.policies.network import RowReader

Stats = dict[str, float]

# How the optimiser's names start, in a checkpoint.
_OPTIMIZER_PREFIX = "adam."
# The most that a row of a stale batch counts for, where its action has become likelier.
_MAX_IMPORTANCE_WEIGHT = 4.0
# After `imitate`: the default of `imitate.anchor_steps`, and the anchor's first weight beside standardised advantages.
_ANCHOR_STEPS = 100_000
_ANCHOR_WEIGHT = 1.0
# The value is warmed up on this many of the last demonstrations, by this many updates of this many epochs.
_WARM_UP_TRANSITIONS = 16_384
_WARM_UP_UPDATES = 5
_WARM_UP_EPOCHS = 4


class PPO:
    """The `Learner` of PPO: several epochs of clipped policy gradient on each batch.

    `config` and `kl_penalty` may be assigned between updates, and the next update follows them. Only the reward scale
    keeps the `gamma` that it started with.
    """

    def __init__(self, policy: ActorCriticPolicy, config: PPOConfig, anchor_steps: int | None = None) -> None:
        self.policy = policy
        self.config = config
        self.kl_penalty = config.kl_penalty
        """The weight of the KL divergence in the loss. With `config.kl_target`, each update adapts it."""
        if config.kl_target and not config.kl_penalty:
            self.kl_penalty = 1.0

        self._reward_scaler = RewardScaler(config.gamma)
        self._trust_region = TrustRegion()
        self._idle_counter = IdleCounter()
        self._anchor = Anchor(policy, _ANCHOR_STEPS if anchor_steps is None else anchor_steps)
        self._optimizer: Optimizer | None = None
        self._optimized_network: Network | None = None

        # What `add` leaves for `update`.
        self._batch: Batch | None = None
        self._is_stale = False
        self._has_updated = False
        self._scaler_before_batch = self._reward_scaler
        self._scaled_rewards = np.zeros(0)

    @property
    def optimizer(self) -> Optimizer:
        """The optimiser of the policy's network, made on first use.

        `NetworkPolicy.take_over` may give the policy a new network, which then gets a new optimiser.
        """
        network = self.policy.network
        if self._optimizer is None or network is not self._optimized_network:
            self._optimizer = make_optimizer(network)
            self._optimized_network = network
        return self._optimizer

    def use_optimizer(self, optimizer: Optimizer) -> None:
        """Step the policy's present network with this, in place of Adam."""
        self._optimizer = optimizer
        self._optimized_network = self.policy.network

    def add(self, batch: Batch, *, is_stale: bool = False) -> None:
        self._batch = batch
        self._is_stale = is_stale
        if self.config.scale_rewards:
            # Hooks read values in the env's units, so they need a scale now.
            self._scaler_before_batch = copy.deepcopy(self._reward_scaler)
            self._scale_rewards(batch.by_life())
        if is_stale:
            values = batch.outputs[VALUE]
            values[:], _ = self.policy.predict_values(batch.obs, batch.state, np.arange(len(values)))

    def _scale_rewards(self, batch: Batch) -> None:
        self._scaled_rewards = batch.reward.copy()
        self.policy.reward_scale = self._reward_scaler.update(batch)

    # The update.

    def update(self, env_steps: int, seed: int) -> Stats:
        assert self._batch is not None
        batch = self._batch.by_life()
        self._batch = None
        if self.config.scale_rewards and not np.array_equal(batch.reward, self._scaled_rewards):
            # A hook has edited the rewards, and the scale must be that of the rewards which are learnt.
            self._reward_scaler = self._scaler_before_batch
            self._scale_rewards(batch)
        self._idle_counter.update(batch)
        self._anchor.fade(env_steps)
        now = ScheduledValues(
            lr=scheduled(self.config.lr, env_steps),
            clip=scheduled(self.config.clip, env_steps),
            entropy_weight=scheduled(self.config.entropy, env_steps),
            kl_penalty=self.kl_penalty,
        )

        network = self.policy.network
        kl_limit = self.config.kl_limit
        start_weights = network.weights()
        start_optimizer_state = self.optimizer.state()
        try:
            # NumPy's warnings would only repeat what `_require_finite` says.
            with np.errstate(all="ignore"):
                read_rows = self.policy.row_reader(batch.obs)
                experience = self._compute_experience(batch, read_rows)
                probe = Probe(self.policy, batch, read_rows, np.random.default_rng([seed, 1]))
                if kl_limit is not None:
                    probe.mark_start()

                stats = self._run_epochs(batch, read_rows, experience, now, self.config, np.random.default_rng(seed))

                network.observe_minibatch(probe.obs, probe.sequences)
                self._require_finite(stats, env_steps)
                if kl_limit is not None:
                    stats |= self._trust_region.enforce(probe, start_weights, kl_limit)
        except BaseException:
            # Whatever cut it short, the trainer can then save a whole update or none.
            network.load_weights(start_weights)
            self.optimizer.load_state(start_optimizer_state)
            raise

        self._has_updated = True
        self._adapt_kl_penalty(stats["kl"])
        return stats | self._batch_stats(batch, experience, now)

    def _compute_experience(self, batch: Batch, read_rows: RowReader) -> Experience:
        """Return each transition's advantage and value target, with what the policy gave before the update."""
        config = self.config
        without_outliers = dataclasses.replace(batch, reward=self._reward_scaler.clip_outliers(batch.reward))
        advantages, value_targets = gae(
            without_outliers, self.policy.reward_scale, gamma=config.gamma, gae_lambda=config.gae_lambda
        )
        advantages = advantages.astype(np.float32)
        if config.idle_batches is not None and self._idle_counter.batches > config.idle_batches:
            advantages[:] = 0.0
        if config.normalize_advantages == "batch":
            advantages = standardize(advantages)

        dist_inputs = batch.outputs[DIST_INPUTS]
        log_probs = self._log_probs(batch, dist_inputs)
        if self._is_stale:
            # The policy is no longer the one that sampled. Ratios start from the present one, and each row is weighted
            # by how much likelier it finds the action (Hilton, Cobbe and Schulman, 2021).
            sampled_log_probs = log_probs
            dist_inputs = self._current_dist_inputs(batch, read_rows)
            log_probs = self._log_probs(batch, dist_inputs)
            weights = np.minimum(np.exp(log_probs - sampled_log_probs), _MAX_IMPORTANCE_WEIGHT)
            if self._has_updated and config.normalize_advantages == "minibatch":
                # A minibatch's mean is taken off with no weights, which would push away from the policy that sampled,
                # update after update. So that mean is made zero here.
                advantages -= np.average(advantages, weights=weights)
            advantages *= weights

        needs_exact_kl = self.kl_penalty or config.kl_stop
        return Experience(
            action=batch.action[batch.rows],
            log_prob=log_probs,
            value=batch.outputs[VALUE][batch.rows],
            advantage=advantages,
            value_target=value_targets.astype(np.float32),
            dist_inputs=dist_inputs[batch.rows] if needs_exact_kl else None,
            anchor_inputs=self._anchor_inputs(batch) if self._anchor.strength else None,
        )

    def _run_epochs(
        self,
        batch: Batch,
        read_rows: RowReader,
        experience: Experience,
        now: ScheduledValues,
        config: PPOConfig,
        rng: np.random.Generator,
    ) -> Stats:
        """Take a gradient step on each minibatch of each epoch. Return the mean stats of the last epoch that ran."""
        network = self.policy.network
        distribution = self.policy.distribution
        optimizer = self.optimizer
        loss = PPOLoss(distribution, config, now)
        lr = now.lr if config.kl_limit is None else now.lr * self._trust_region.lr_factor
        if _is_on_gpu(network):
            from rollscope.learners.ppo.on_device import DeviceEpochs, can_stay_on_device

            if can_stay_on_device(self.policy, optimizer, batch, experience):
                return DeviceEpochs(self.policy, batch, experience, config).run(optimizer, lr, now, rng)

        for epoch_number in range(1, config.epochs + 1):
            epoch = shuffle(batch, config.minibatch, self.policy.config.sequence_length, rng)
            shuffled_rows = batch.rows[epoch.transitions]
            shuffled_experience = experience.reordered(epoch.transitions)
            # For speed, the loss's stats are computed only in an epoch that may be the last.
            with_stats = epoch_number == config.epochs or config.kl_stop is not None
            step_stats = []

            for span, sequences in epoch.minibatches:
                rows = shuffled_rows[span]
                old = shuffled_experience[span]
                if config.normalize_advantages == "minibatch":
                    old.advantage = standardize(old.advantage)

                dist_inputs, values = network.forward(read_rows(rows), sequences)
                if batch.mask is not None:
                    dist_inputs = distribution.mask(dist_inputs, batch.mask[rows])
                d_dist_inputs, d_values, stats = loss.gradients(dist_inputs, values, old, with_stats=with_stats)
                step_stats.append(stats)
                if config.kl_stop is not None and stats["kl"] > config.kl_stop:
                    return _mean_stats(step_stats) | {"epochs": epoch_number}

                if old.anchor_inputs is not None:
                    pull = divergence(distribution, dist_inputs, old.anchor_inputs)
                    d_dist_inputs += _ANCHOR_WEIGHT * self._anchor.strength * pull.d_dist_inputs
                    stats["anchor_kl"] = pull.mean

                auxiliary_batch = functools.partial(_auxiliary_batch, batch, read_rows, epoch.transitions[span], old)
                auxiliary_loss = network.backward(d_dist_inputs, d_values, auxiliary_batch)
                if auxiliary_loss is not None:
                    stats["auxiliary_loss"] = auxiliary_loss
                stats["grad_norm"] = optimizer.step(lr, config.max_grad_norm, config.adam_eps)

        return _mean_stats(step_stats) | {"epochs": config.epochs}

    def _require_finite(self, stats: Stats, env_steps: int) -> None:
        stats_are_finite = math.isfinite(sum(stats.values()))
        weights_are_finite = all(np.isfinite(array).all() for array in self.policy.network.weights().values())
        if not (stats_are_finite and weights_are_finite):
            raise DivergedError(
                f"The update at {env_steps:,} env steps diverged to NaN or infinity. It was undone, and no checkpoint "
                "holds it. Lower ppo.lr, or keep ppo.scale_rewards, ppo.max_grad_norm and model.normalize_obs on."
            )

    def _adapt_kl_penalty(self, kl: float) -> None:
        """Move the penalty so that later updates come nearer to `kl_target`, by RLlib's rule."""
        if self.config.kl_target is None:
            return
        relative_kl = kl / self.config.kl_target
        if relative_kl > 2:
            self.kl_penalty *= 1.5
        elif relative_kl < 0.5:
            self.kl_penalty *= 0.5

    def _batch_stats(self, batch: Batch, experience: Experience, now: ScheduledValues) -> Stats:
        """Return the stats that describe the batch and the settings, and not the gradient steps."""
        stats = {"lr": now.lr, "clip": now.clip, "entropy_weight": now.entropy_weight, "rows": len(batch)}

        target_variance = float(experience.value_target.var(dtype=float))
        if target_variance:
            error_variance = float((experience.value_target - experience.value).var(dtype=float))
            stats["explained_variance"] = 1.0 - error_variance / target_variance

        distribution = self.policy.distribution
        if distribution.log_std_columns.size:
            deviations = distribution.deviations(batch.outputs[DIST_INPUTS])
            stats["action_std"] = float(deviations[batch.rows].mean())
            at_bounds = shares_at_bounds(self.policy.actions, self.policy.to_sent(batch.action[batch.rows]))
            if at_bounds.size:
                stats["actions_at_bounds"] = float(at_bounds.mean())

        if self.config.idle_batches is not None:
            stats["idle_batches"] = self._idle_counter.batches
        if self._anchor.strength:
            stats["anchor"] = self._anchor.strength
        if now.kl_penalty:
            stats["kl_penalty"] = now.kl_penalty
        if self.config.scale_rewards:
            is_outlier = self._reward_scaler.clip_outliers(batch.reward) != batch.reward
            stats["reward_scale"] = self.policy.reward_scale
            stats["outlying_rewards"] = int(is_outlier.sum())
        return stats

    # Passes over a whole batch, made a part at a time to bound their memory.

    def _log_probs(self, batch: Batch, dist_inputs: np.ndarray) -> np.ndarray:
        """Return the log-probability of each transition's action, given distribution inputs for each row."""
        distribution = self.policy.distribution
        log_probs = []
        for piece in pieces(len(batch), distribution.input_size):
            rows = batch.rows[piece]
            log_probs.append(distribution.terms(dist_inputs[rows], batch.action[rows]).log_prob)
        return np.concatenate(log_probs)

    def _current_dist_inputs(self, batch: Batch, read_rows: RowReader) -> np.ndarray:
        """Return the distribution inputs that the policy gives now, for each row that was acted on."""
        return self._by_row(
            batch, lambda rows, sequences: self.policy.network.infer_dist_inputs(read_rows(rows), sequences)
        )

    def _anchor_inputs(self, batch: Batch) -> np.ndarray:
        """Return the distribution inputs that the clone gives, for each transition."""
        by_row = self._by_row(batch, lambda rows, sequences: self._anchor.targets(take(batch.obs, rows), sequences))
        return by_row[batch.rows]

    def _by_row(self, batch: Batch, infer: Callable[[np.ndarray, Sequences | None], np.ndarray]) -> np.ndarray:
        """Return the distribution inputs that `infer` gives for each row that was acted on, with the masks applied."""
        distribution = self.policy.distribution
        dist_inputs = np.zeros((len(batch.action), distribution.input_size), np.float32)
        # Any split would do. This one gives a recurrent network the sequences that it is trained on.
        epoch = shuffle(batch, self.config.minibatch, self.policy.config.sequence_length, np.random.default_rng(0))
        for span, sequences in epoch.minibatches:
            rows = batch.rows[epoch.transitions[span]]
            inferred = infer(rows, sequences)
            dist_inputs[rows] = inferred if batch.mask is None else distribution.mask(inferred, batch.mask[rows])
        return dist_inputs

    # After `imitate`.

    def explore_as_clone(self) -> None:
        """PPO explores by its own distribution alone."""

    def warm_up(self, lives: Batch, run_hooks: Callable[[Batch], None], seed: int) -> None:
        # The anchor holds the policy meanwhile, since it may share layers with the value.
        self._anchor.set()
        batch = last_transitions(lives, _WARM_UP_TRANSITIONS)
        read_rows = self.policy.row_reader(batch.obs)
        values = np.zeros(len(batch.action), np.float32)
        batch.outputs = {DIST_INPUTS: self._current_dist_inputs(batch, read_rows), VALUE: values}
        run_hooks(batch)
        batch.edits = {}
        if self.config.scale_rewards:
            self._scale_rewards(batch)

        config = PPOConfig(epochs=_WARM_UP_EPOCHS, minibatch=self.config.minibatch, kl_limit=None)
        now = ScheduledValues(lr=scheduled(config.lr, 0), clip=0.0, entropy_weight=0.0, kl_penalty=0.0)
        rng = np.random.default_rng(seed)
        for _ in range(_WARM_UP_UPDATES):
            values[:], _ = self.policy.predict_values(batch.obs, batch.state, np.arange(len(values)))
            experience = self._compute_experience(batch, read_rows)
            experience.advantage[:] = 0.0
            self._require_finite(self._run_epochs(batch, read_rows, experience, now, config, rng), env_steps=0)
        # Adam has seen almost no gradient for the policy, and would take outsize steps at the first real one.
        self._optimizer = None

    # Checkpoints.

    def state(self) -> Arrays:
        state = {_OPTIMIZER_PREFIX + name: array for name, array in self.optimizer.state().items()}
        state |= self._reward_scaler.state()
        state |= self._trust_region.state()
        state |= self._idle_counter.state()
        state |= self._anchor.state()
        state["kl_penalty"] = np.array(self.kl_penalty)
        return state

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        optimizer_state = {}
        for name, array in state.items():
            if name.startswith(_OPTIMIZER_PREFIX):
                optimizer_state[name.removeprefix(_OPTIMIZER_PREFIX)] = array
        self.optimizer.load_state(optimizer_state)
        self._reward_scaler.load_state(state)
        self._trust_region.load_state(state)
        self._idle_counter.load_state(state)
        self._anchor.load_state(state)
        # Only a penalty that is being adapted is restored. A fixed one follows the settings, which may have changed.
        if self.config.kl_target is not None and state["kl_penalty"]:
            self.kl_penalty = float(state["kl_penalty"])

    def start_from(self, parent_state: Mapping[str, np.ndarray]) -> None:
        """The policy's weights hold all that PPO takes over."""

    def buffer_bytes(self) -> int:
        return 0

    def buffer_rows(self) -> int:
        return 0

    def buffer_state(self) -> Arrays:
        return {}

    def load_buffer_state(self, state: Mapping[str, np.ndarray]) -> None:
        """PPO has no replay buffer."""


def _is_on_gpu(network: Network) -> bool:
    # Only a torch network has the attribute.
    return not getattr(network, "is_on_cpu", True)


def standardize(values: np.ndarray) -> np.ndarray:
    """Return (values - mean) / (sample deviation + 1e-8), for shape [rows]. A lone value is left as it is."""
    count = len(values)
    if count < 2:
        return values
    # This runs for every minibatch. With `mean` and `std` it would take several times as long.
    centred = values - np.add.reduce(values) / count
    deviation = math.sqrt(float(centred.dot(centred)) / (count - 1))
    centred *= 1.0 / (deviation + 1e-8)
    return centred


def _mean_stats(step_stats: list[Stats]) -> Stats:
    """Return the mean of each stat, over the steps that have it."""
    values_by_name = defaultdict(list)
    for stats in step_stats:
        for name, value in stats.items():
            values_by_name[name].append(value)
    return {name: float(np.mean(values)) for name, values in values_by_name.items()}


def _auxiliary_batch(batch: Batch, read_rows: RowReader, transitions: np.ndarray, old: Experience) -> AuxiliaryBatch:
    """Return a minibatch for a module's own loss. The columns are copies, since the module may change them."""
    columns = {
        "actions": old.action.copy(),
        "rewards": batch.reward[transitions].astype(np.float32),
        "terminated": batch.end[transitions] == TERMINATED,
        "truncated": batch.end[transitions] == TRUNCATED,
        "log_probs": old.log_prob.copy(),
        "values": old.value.copy(),
        "advantages": old.advantage.copy(),
        "value_targets": old.value_target.copy(),
    }
    return AuxiliaryBatch(next_obs=read_rows(batch.successor[transitions]), columns=columns)
