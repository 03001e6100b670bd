"""The PPO update, for any network."""

import functools
import math
from collections.abc import Mapping

import numpy as np

from rollscope.batch import TERMINATED, TRUNCATED, Batch, take
from rollscope.config import PPOConfig
from rollscope.errors import DivergedError
from rollscope.learners.advantages import RewardScaler, estimate
from rollscope.learners.minibatches import Epoch, shuffled_rows, shuffled_sequences
from rollscope.learners.ppo_loss import Minibatch, Rates, gradients
from rollscope.networks.base import Arrays, Steps
from rollscope.policies import NetworkPolicy
from rollscope.spaces import VECTOR, Columns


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


def _steps(batch: Batch, obs: Columns, old: Minibatch, chosen: np.ndarray) -> Steps:
    columns = {"actions": old.action, "rewards": batch.reward[chosen].astype(np.float32)}
    columns |= {"terminated": batch.end[chosen] == TERMINATED, "truncated": batch.end[chosen] == TRUNCATED}
    columns |= {
        "log_probs": old.log_prob,
        "values": old.value,
        "advantages": old.advantage,
        "value_targets": old.target,
    }
    return Steps(take(obs, batch.successor[chosen]), {name: column.copy() for name, column in columns.items()})


class PPO:
    """Several epochs of clipped policy gradient on each batch."""

    def __init__(self, policy: NetworkPolicy, config: PPOConfig) -> None:
        self.policy, self.config = policy, config
        self._scaler = RewardScaler(config.gamma)
        self.kl_penalty = config.kl_penalty

    def prepare(self, batch: Batch) -> None:
        if self.config.scale_rewards:
            self.policy.reward_scale = self._scaler.update(batch)

    def update(self, batch: Batch, env_steps: int, seed: int) -> dict[str, float]:
        config, network = self.config, self.policy.network
        lr, clip, entropy = (scheduled(each, env_steps) for each in (config.lr, config.clip, config.entropy))
        rates = Rates(lr, clip, entropy, self.kl_penalty)
        before = network.weights(), network.optimizer_state()
        try:
            with np.errstate(all="ignore"):
                sampled = self._sampled(batch)
                figures = self._run_epochs(batch, sampled, rates, np.random.default_rng(seed))
            self._require_finite(figures, env_steps)
        except BaseException:
            # Whatever cut it short, the trainer can then save a whole update or none.
            network.load_weights(before[0])
            network.load_optimizer_state(before[1])
            raise
        if config.kl_target is not None:
            excess = figures["kl"] / config.kl_target
            self.kl_penalty *= 1.5 if excess > 2 else 0.5 if excess < 0.5 else 1.0
        self.policy.observe(batch.obs[VECTOR][batch.rows])
        return figures | self._describe(sampled, rates)

    def _require_finite(self, figures: Mapping[str, float], env_steps: int) -> None:
        weights = self.policy.network.weights().values()
        if not (math.isfinite(sum(figures.values())) and all(np.isfinite(each).all() for each in weights)):
            raise DivergedError(
                f"The update at {env_steps:,} env steps diverged to NaN or infinity. It was undone, and no checkpoint "
                "holds it. Lower ppo.lr, or keep ppo.scale_rewards, ppo.max_grad_norm and model.normalize_obs on."
            )

    def _sampled(self, batch: Batch) -> Minibatch:
        config, rows = self.config, batch.rows
        estimates = estimate(batch, self.policy.reward_scale, gamma=config.gamma, gae_lambda=config.gae_lambda)
        advantage, target = (each.astype(np.float32) for each in estimates)
        action, dist_inputs = batch.action[rows], batch.dist_inputs[rows]
        return Minibatch(
            action,
            self.policy.distribution.terms(dist_inputs, action).log_prob,
            batch.value[rows],
            standardize(advantage) if config.normalize_advantages == "batch" else advantage,
            target,
            dist_inputs if config.kl_penalty or config.kl_stop else None,
        )

    def _run_epochs(self, batch: Batch, sampled: Minibatch, rates: Rates, rng: np.random.Generator) -> dict[str, float]:
        """Return the mean figures of the last epoch that ran. Earlier ones skip them, for speed."""
        config, policy = self.config, self.policy
        obs = policy.prepare(batch.obs)
        for number in range(1, config.epochs + 1):
            if policy.initial_state.size:
                epoch = shuffled_sequences(batch, config.minibatch, policy.config.sequence_length, rng)
            else:
                epoch = shuffled_rows(batch, config.minibatch, rng)
            report = number == config.epochs or config.kl_stop is not None
            steps, stopped = self._run_epoch(batch, obs, sampled, epoch, rates, report)
            if stopped:
                break
        names = dict.fromkeys(name for step in steps for name in step)
        return {name: float(np.mean([s[name] for s in steps if name in s])) for name in names} | {"epochs": number}

    def _run_epoch(
        self, batch: Batch, obs: Columns, sampled: Minibatch, epoch: Epoch, rates: Rates, report: bool
    ) -> tuple[list[dict[str, float]], bool]:
        config, network, distribution = self.config, self.policy.network, self.policy.distribution
        all_rows = batch.rows[epoch.order]
        shuffled = [column.take(epoch.order, axis=0) for column in sampled if column is not None]
        steps = []
        for part, sequences in epoch.parts:
            rows, columns = all_rows[part], [column[part] for column in shuffled]
            if config.normalize_advantages == "minibatch":
                columns[3] = standardize(columns[3])
            dist_inputs, values = network.forward(take(obs, rows), sequences)
            if batch.mask is not None:
                dist_inputs = distribution.mask(dist_inputs, batch.mask[rows])
            old = Minibatch(*columns)
            d_inputs, d_values, figures = gradients(
                distribution, dist_inputs, values, old, rates, config, report=report
            )
            steps.append(figures)
            if config.kl_stop is not None and figures["kl"] > config.kl_stop:
                return steps, True
            transitions = functools.partial(_steps, batch, obs, old, epoch.order[part])
            if (auxiliary := network.backward(d_inputs, d_values, transitions)) is not None:
                figures["auxiliary_loss"] = auxiliary
            figures["grad_norm"] = network.step(rates.lr, config.max_grad_norm, config.adam_eps)
        return steps, False

    def _describe(self, sampled: Minibatch, rates: Rates) -> dict[str, float]:
        figures = {"lr": rates.lr, "clip": rates.clip, "entropy_weight": rates.entropy, "rows": len(sampled.value)}
        if spread := float(sampled.target.var(dtype=float)):
            figures["explained_variance"] = 1.0 - float((sampled.target - sampled.value).var(dtype=float)) / spread
        if self.config.kl_penalty:
            figures["kl_penalty"] = rates.kl_penalty
        if self.config.scale_rewards:
            figures["reward_scale"] = self.policy.reward_scale
        return figures

    def state(self) -> Arrays:
        optimizer = {f"adam.{name}": each for name, each in self.policy.network.optimizer_state().items()}
        return optimizer | self._scaler.state() | {"kl_penalty": np.array(self.kl_penalty)}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        optimizer = {name.removeprefix("adam."): each for name, each in state.items() if name.startswith("adam.")}
        self.policy.network.load_optimizer_state(optimizer)
        self._scaler.load_state(state)
        if self.config.kl_target is not None and self.config.kl_penalty and state["kl_penalty"]:
            self.kl_penalty = float(state["kl_penalty"])
