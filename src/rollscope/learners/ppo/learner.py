"""The PPO update, for any network."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping

import numpy as np

from rollscope.batch import TERMINATED, TRUNCATED, Batch, pieces
from rollscope.config import PPOConfig
from rollscope.errors import DivergedError
from rollscope.learners.ppo.advantages import gae
from rollscope.learners.ppo.idleness import Idleness
from rollscope.learners.ppo.loss import Minibatch, ScheduledValues, gradients
from rollscope.learners.ppo.minibatches import Epoch, shuffled
from rollscope.learners.ppo.reward_scale import RewardScaler
from rollscope.learners.ppo.trust_region import Probe, TrustRegion, infer
from rollscope.networks.base import Arrays, Steps
from rollscope.policies.actor_critic import DIST_INPUTS, VALUE, ActorCriticPolicy
from rollscope.spaces import Columns

# From row numbers to those rows as the network takes them.
Reader = Callable[[np.ndarray], Columns]
# The most that a row of the first batch counts for, where its action has become likelier.
_LARGEST_FIRST_WEIGHT = 4.0


def scheduled(schedule: float | tuple[tuple[float, float], ...], env_steps: int) -> float:
    """Return a rate now: linear between a schedule's points, and level outside them."""
    if isinstance(schedule, tuple):
        return float(np.interp(env_steps, [step for step, _ in schedule], [rate for _, rate in schedule]))
    return schedule


def standardize(values: np.ndarray) -> np.ndarray:
    """Return values with mean 0 and deviation 1. A lone value is left as it is."""
    if len(values) < 2:
        return values
    centred = values - np.add.reduce(values) / len(values)
    centred *= 1.0 / (math.sqrt(float(centred.dot(centred)) / (len(values) - 1)) + 1e-8)
    return centred


def _steps(batch: Batch, read: Reader, old: Minibatch, chosen: np.ndarray) -> Steps:
    columns = {"actions": old.action, "rewards": batch.reward[chosen].astype(np.float32)}
    columns |= {"terminated": batch.end[chosen] == TERMINATED, "truncated": batch.end[chosen] == TRUNCATED}
    columns |= {
        "log_probs": old.log_prob,
        "values": old.value,
        "advantages": old.advantage,
        "value_targets": old.target,
    }
    return Steps(read(batch.successor[chosen]), {name: column.copy() for name, column in columns.items()})


class PPO:
    """Several epochs of clipped policy gradient on each batch."""

    def __init__(self, policy: ActorCriticPolicy, config: PPOConfig) -> None:
        self.policy, self.config = policy, config
        self._scaler = RewardScaler(config.gamma)
        self._trust_region = TrustRegion()
        self._idleness = Idleness()
        self.kl_penalty = config.kl_penalty or (1.0 if config.kl_target else 0.0)
        # Whether the batch in hand has changed how the network's inputs are scaled, since it was sampled.
        self._rescaled = False
        self._batch: Batch | None = None

    def add(self, batch: Batch, *, inputs_rescaled: bool = False) -> None:
        self._batch = batch
        policy, batch = self.policy, batch.by_life()
        if self.config.scale_rewards:
            policy.reward_scale = self._scaler.update(batch)
        self._rescaled = inputs_rescaled
        if self._rescaled:
            batch.outputs[VALUE][:] = policy.predict(batch.obs, batch.state, np.arange(len(batch.outputs[VALUE])))[0]

    def update(self, env_steps: int, seed: int) -> dict[str, float]:
        config, network = self.config, self.policy.network
        assert self._batch is not None
        batch = self._batch.by_life()
        self._batch = None
        lr, clip, entropy = (scheduled(each, env_steps) for each in (config.lr, config.clip, config.entropy))
        rates = ScheduledValues(lr, clip, entropy, self.kl_penalty)
        self._idleness.update(batch)
        weights, optimizer_state = network.weights(), network.optimizer_state()
        try:
            with np.errstate(all="ignore"):
                read = self.policy.reader(batch.obs)
                sampled = self._sampled(batch, read)
                probe = Probe(self.policy, batch, read, np.random.default_rng([seed, 1]))
                before = None if config.kl_limit is None else probe.dist_inputs()
                figures = self._run_epochs(batch, read, sampled, rates, np.random.default_rng(seed))
                network.observe_minibatch(probe.obs, probe.sequences)
                self._require_finite(figures, env_steps)
                if config.kl_limit is not None and before is not None:
                    figures |= self._trust_region.enforce(probe, before, weights, config.kl_limit)
        except BaseException:
            # Whatever cut it short, the trainer can then save a whole update or none.
            network.load_weights(weights)
            network.load_optimizer_state(optimizer_state)
            raise
        if config.kl_target is not None:
            excess = figures["kl"] / config.kl_target
            self.kl_penalty *= 1.5 if excess > 2 else 0.5 if excess < 0.5 else 1.0
        return figures | self._describe(batch, sampled, rates)

    def _require_finite(self, figures: Mapping[str, float], env_steps: int) -> None:
        weights = self.policy.network.weights().values()
        if not (math.isfinite(sum(figures.values())) and all(np.isfinite(each).all() for each in weights)):
            raise DivergedError(
                f"The update at {env_steps:,} env steps diverged to NaN or infinity. It was undone, and no checkpoint "
                "holds it. Lower ppo.lr, or keep ppo.scale_rewards, ppo.max_grad_norm and model.normalize_obs on."
            )

    def _sampled(self, batch: Batch, read: Reader) -> Minibatch:
        """Return, by transition, what the update measures its changes from."""
        config, rows = self.config, batch.rows
        limited = dataclasses.replace(batch, reward=self._scaler.without_outliers(batch.reward))
        estimates = gae(limited, self.policy.reward_scale, gamma=config.gamma, gae_lambda=config.gae_lambda)
        advantage, target = (each.astype(np.float32) for each in estimates)
        if config.idle_batches is not None and self._idleness.batches > config.idle_batches:
            advantage[:] = 0.0
        if config.normalize_advantages == "batch":
            advantage = standardize(advantage)
        dist_inputs = batch.outputs[DIST_INPUTS]
        log_prob = self._log_probs(batch, dist_inputs)
        if self._rescaled:
            # The same weights now give another policy. Ratios start from that one, and each row is weighted by how
            # much likelier it finds the action (Hilton, Cobbe and Schulman, 2021).
            dist_inputs = self._current_dist_inputs(batch, read)
            as_sampled, log_prob = log_prob, self._log_probs(batch, dist_inputs)
            advantage *= np.minimum(np.exp(log_prob - as_sampled), _LARGEST_FIRST_WEIGHT)
        needs_exact_kl = self.kl_penalty or config.kl_stop
        old_inputs = dist_inputs[rows] if needs_exact_kl else None
        return Minibatch(batch.action[rows], log_prob, batch.outputs[VALUE][rows], advantage, target, old_inputs)

    def _log_probs(self, batch: Batch, dist_inputs: np.ndarray) -> np.ndarray:
        """Return the log-probability of each transition's action, given distribution inputs by row."""
        distribution = self.policy.distribution
        parts = [batch.rows[part] for part in pieces(len(batch), distribution.input_size)]
        return np.concatenate([distribution.terms(dist_inputs[rows], batch.action[rows]).log_prob for rows in parts])

    def _current_dist_inputs(self, batch: Batch, read: Reader) -> np.ndarray:
        """Return the distribution inputs that the policy gives now, by row."""
        dist_inputs = np.zeros_like(batch.outputs[DIST_INPUTS])
        epoch = shuffled(batch, self.config.minibatch, self.policy.config.sequence_length, np.random.default_rng(0))
        for part, sequences in epoch.parts:
            rows = batch.rows[epoch.order[part]]
            dist_inputs[rows] = infer(self.policy, read(rows), sequences, batch.mask, rows)
        return dist_inputs

    def _run_epochs(
        self, batch: Batch, read: Reader, sampled: Minibatch, rates: ScheduledValues, rng: np.random.Generator
    ) -> dict[str, float]:
        """Return the mean figures of the last epoch that ran. Earlier ones skip them, for speed."""
        config = self.config
        if config.kl_limit is not None:
            rates = dataclasses.replace(rates, lr=rates.lr * self._trust_region.lr_factor)
        for number in range(1, config.epochs + 1):
            epoch = shuffled(batch, config.minibatch, self.policy.config.sequence_length, rng)
            report = number == config.epochs or config.kl_stop is not None
            steps, stopped = self._run_epoch(batch, read, sampled, epoch, rates, report)
            if stopped:
                break
        names = dict.fromkeys(name for step in steps for name in step)
        return {name: float(np.mean([s[name] for s in steps if name in s])) for name in names} | {"epochs": number}

    def _run_epoch(
        self, batch: Batch, read: Reader, sampled: Minibatch, epoch: Epoch, rates: ScheduledValues, report: bool
    ) -> tuple[list[dict[str, float]], bool]:
        config, network, distribution = self.config, self.policy.network, self.policy.distribution
        all_rows = batch.rows[epoch.order]
        in_order = [column.take(epoch.order, axis=0) for column in sampled if column is not None]
        steps = []
        for part, sequences in epoch.parts:
            rows, columns = all_rows[part], [column[part] for column in in_order]
            if config.normalize_advantages == "minibatch":
                columns[3] = standardize(columns[3])
            dist_inputs, values = network.forward(read(rows), sequences)
            if batch.mask is not None:
                dist_inputs = distribution.mask(dist_inputs, batch.mask[rows])
            old = Minibatch(*columns)
            d_inputs, d_values, figures = gradients(
                distribution, dist_inputs, values, old, rates, config, report=report
            )
            steps.append(figures)
            if config.kl_stop is not None and figures["kl"] > config.kl_stop:
                return steps, True
            transitions = functools.partial(_steps, batch, read, old, epoch.order[part])
            if (auxiliary := network.backward(d_inputs, d_values, transitions)) is not None:
                figures["auxiliary_loss"] = auxiliary
            figures["grad_norm"] = network.step(rates.lr, config.max_grad_norm, config.adam_eps)
        return steps, False

    def _describe(self, batch: Batch, sampled: Minibatch, rates: ScheduledValues) -> dict[str, float]:
        figures = {"lr": rates.lr, "clip": rates.clip, "entropy_weight": rates.entropy, "rows": len(sampled.value)}
        if spread := float(sampled.target.var(dtype=float)):
            figures["explained_variance"] = 1.0 - float((sampled.target - sampled.value).var(dtype=float)) / spread
        if self.policy.distribution.log_std_columns.size:
            figures["action_std"] = float(
                self.policy.distribution.deviations(batch.outputs[DIST_INPUTS])[batch.rows].mean()
            )
        if self.config.idle_batches is not None:
            figures["idle_batches"] = self._idleness.batches
        if rates.kl_penalty:
            figures["kl_penalty"] = rates.kl_penalty
        if self.config.scale_rewards:
            figures["reward_scale"] = self.policy.reward_scale
            figures["outlying_rewards"] = int((self._scaler.without_outliers(batch.reward) != batch.reward).sum())
        return figures

    def state(self) -> Arrays:
        optimizer = {f"adam.{name}": each for name, each in self.policy.network.optimizer_state().items()}
        guards = self._scaler.state() | self._trust_region.state() | self._idleness.state()
        return optimizer | guards | {"kl_penalty": np.array(self.kl_penalty)}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        optimizer = {name.removeprefix("adam."): each for name, each in state.items() if name.startswith("adam.")}
        self.policy.network.load_optimizer_state(optimizer)
        self._scaler.load_state(state)
        self._trust_region.load_state(state)
        self._idleness.load_state(state)
        if self.config.kl_target is not None and state["kl_penalty"]:
            self.kl_penalty = float(state["kl_penalty"])
