"""PPO's epochs for a torch network on a GPU, where the batch, the loss and the optimiser stay for the whole update.

The loss is that of `loss.py`, here by autograd. A test holds the two updates equal.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rollscope.batch import Batch
from rollscope.config import PPOConfig
from rollscope.learners.minibatches import shuffle
from rollscope.learners.ppo.loss import MAX_LOG_RATIO, Experience, ScheduledValues
from rollscope.networks.base import Optimizer
from rollscope.networks.distributions import MASKED_LOGIT
from rollscope.networks.torch.distributions import torch_terms
from rollscope.networks.torch.network import TorchNetwork
from rollscope.networks.torch.optimizer import TorchAdam
from rollscope.networks.torch.tensors import to_tensor
from rollscope.policies.actor_critic import ActorCriticPolicy

# The most of a GPU's free memory that a batch may take.
_SHARE_OF_MEMORY = 0.5


class _Sampled(NamedTuple):
    """The columns of an `Experience` on the device, with each transition's row and its illegal choices."""

    row: Tensor
    action: Tensor
    log_prob: Tensor
    value: Tensor
    advantage: Tensor
    value_target: Tensor
    dist_inputs: Tensor | None
    is_illegal: Tensor | None
    """One flag for each distribution input."""

    def taken(self, transitions: Tensor) -> "_Sampled":
        """Return a copy of some transitions."""
        columns: list[Any] = [None if column is None else column[transitions] for column in self]
        return _Sampled(*columns)


def can_stay_on_device(policy: ActorCriticPolicy, optimizer: Optimizer, batch: Batch, experience: Experience) -> bool:
    """Say whether `DeviceEpochs` can make an update. Otherwise each minibatch's outputs cross to the host."""
    network = policy.network
    if not (isinstance(network, TorchNetwork) and isinstance(optimizer, TorchAdam)):
        return False
    if experience.anchor_inputs is not None or hasattr(network.module, "auxiliary_loss"):
        return False
    if network.device.type != "cuda":
        # Apple's GPUs have no float64, which a Simplex needs.
        return all(layout.kind != "dirichlet" for layout in policy.distribution.layouts()) or network.is_on_cpu
    free_bytes, _ = torch.cuda.mem_get_info(network.device)
    return sum(column.nbytes for column in batch.obs.values()) < _SHARE_OF_MEMORY * free_bytes


class DeviceEpochs:
    """One update. It waits for the device once, at the end, unless `kl_stop` must look at each minibatch."""

    def __init__(self, policy: ActorCriticPolicy, batch: Batch, experience: Experience, config: PPOConfig) -> None:
        assert isinstance(policy.network, TorchNetwork)
        self._policy = policy
        self._network = policy.network
        self._batch = batch
        self._config = config
        self._obs = {name: self._upload(column) for name, column in policy.prepare(batch.obs).items()}

        is_illegal = None
        if batch.mask is not None:
            all_zero = np.zeros((len(batch), policy.distribution.input_size), np.float32)
            is_illegal = self._upload(policy.distribution.mask(all_zero, batch.mask[batch.rows]) < 0)
        self._sampled = _Sampled(
            row=self._upload(batch.rows),
            action=self._upload(experience.action),
            log_prob=self._upload(experience.log_prob),
            value=self._upload(experience.value),
            advantage=self._upload(experience.advantage),
            value_target=self._upload(experience.value_target),
            dist_inputs=None if experience.dist_inputs is None else self._upload(experience.dist_inputs),
            is_illegal=is_illegal,
        )

    def _upload(self, array: np.ndarray) -> Tensor:
        return to_tensor(array, self._network.device)

    def run(self, optimizer: Optimizer, lr: float, now: ScheduledValues, rng: np.random.Generator) -> dict[str, float]:
        """Take a gradient step on each minibatch of each epoch. Return the mean stats of the last epoch that ran."""
        assert isinstance(optimizer, TorchAdam)
        config = self._config
        for epoch_number in range(1, config.epochs + 1):
            epoch = shuffle(self._batch, config.minibatch, self._policy.config.sequence_length, rng)
            transitions = self._upload(epoch.transitions)
            step_stats = []
            for span, sequences in epoch.minibatches:
                old = self._sampled.taken(transitions[span])
                obs = {name: column[old.row] for name, column in self._obs.items()}
                loss, stats = self._loss(*self._network.forward_on_device(obs, sequences), old, now)
                step_stats.append(stats)
                if config.kl_stop is not None and stats["kl"] > config.kl_stop:
                    return _mean_stats(step_stats) | {"epochs": epoch_number}
                self._network.module.zero_grad()
                if loss.requires_grad:
                    loss.backward()
                stats["grad_norm"] = optimizer.step_on_device(lr, config.max_grad_norm, config.adam_eps)
        return _mean_stats(step_stats) | {"epochs": config.epochs}

    def _loss(
        self, dist_inputs: Tensor, values: Tensor, old: _Sampled, now: ScheduledValues
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return a minibatch's loss, and the mean of each of its terms."""
        advantage = old.advantage
        if self._config.normalize_advantages == "minibatch" and len(advantage) > 1:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        if old.is_illegal is not None:
            dist_inputs = dist_inputs.masked_fill(old.is_illegal, float(MASKED_LOGIT))
        terms = torch_terms(self._policy.distribution, dist_inputs, old.action, old.dist_inputs)

        log_ratio = (terms.log_prob - old.log_prob).clamp(max=float(MAX_LOG_RATIO))
        ratio = log_ratio.exp()
        objective = ratio * advantage
        clipped_objective = ratio.clamp(1 - now.clip, 1 + now.clip) * advantage
        by_row = {
            "policy_loss": -torch.where(objective <= clipped_objective, objective, clipped_objective),
            "value_loss": self._value_loss(values, old),
            "entropy": terms.entropy,
            "kl": ratio - 1 - log_ratio if terms.kl is None else terms.kl,
            "clip_fraction": ((ratio - 1).abs() > now.clip).float(),
        }
        means = {name: column.mean() for name, column in by_row.items()}
        loss = means["policy_loss"] + self._config.value_weight * means["value_loss"]
        loss = loss - now.entropy_weight * means["entropy"] + now.kl_penalty * means["kl"]
        return loss, {name: mean.detach() for name, mean in means.items()}

    def _value_loss(self, values: Tensor, old: _Sampled) -> Tensor:
        loss = (values - old.value_target).square()
        value_clip = self._config.value_clip
        if value_clip is not None:
            clipped_values = old.value + (values - old.value).clamp(-value_clip, value_clip)
            loss = torch.maximum(loss, (clipped_values - old.value_target).square())
        cap = self._config.value_loss_cap
        return loss if cap is None else loss.clamp(max=cap)


def _mean_stats(step_stats: list[dict[str, Tensor]]) -> dict[str, float]:
    """Return the mean of each stat, over the steps that have it, in one transfer."""
    names = list(step_stats[0])
    means = [torch.stack([stats[name] for stats in step_stats if name in stats]).mean().float() for name in names]
    return dict(zip(names, torch.stack(means).tolist(), strict=True))
