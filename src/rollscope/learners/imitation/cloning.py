"""Behaviour cloning: fitting a policy's action distribution to the labels of demonstrations.

    loss = mean(KL(target || policy))

A row's target is centred on its label, and is a little spread out. A clone that was sure of every action would explore
nothing, and so could never get better than its source.
"""

import math
from typing import NamedTuple

import numpy as np

from rollscope.batch import Batch
from rollscope.errors import DivergedError
from rollscope.learners.imitation.demonstrations import refresh_states
from rollscope.learners.minibatches import shuffle
from rollscope.networks import make_optimizer
from rollscope.networks.distributions import ActionDistribution
from rollscope.networks.mlp import MLP
from rollscope.networks.with_critic import WithCritic
from rollscope.policies.network import NetworkPolicy
from rollscope.policies.squashed_gaussian import SquashedGaussianPolicy
from rollscope.policies.teacher import LABEL

# The chance that a target leaves to all other choices of a discrete action. With 0.01, PPO explored too little to
# improve on LunarLander's heuristic.
_OTHER_CHOICES = 0.05
# A target's deviation, as a share of that of all labels of a Box action. One that never varies gets the second.
_DEVIATION_SHARE = 0.3
_DEVIATION_IF_CONSTANT = 0.1
# SAC's tanh never reaches a bound, so this near to one counts as on it.
_NEAR_BOUND = 0.99

# The default number of epochs, and the most updates that it may come to. One of a torch network costs far more.
_EPOCHS = 50
_MAX_MLP_UPDATES = 20_000
_MAX_TORCH_UPDATES = 2_000
# The default learning rates. That of an MLP is for layers of up to 64, and falls as they get wider.
_MLP_LR = 1e-2
_TORCH_LR = 2e-3

_MINIBATCH = 256
# A few steps are cloned in smaller minibatches, so that an epoch has about this many.
_LEAST_MINIBATCHES = 16
_MAX_GRAD_NORM = 10.0
_ADAM_EPS = 1e-8


class Divergence(NamedTuple):
    """The mean of KL(target || policy) over a minibatch."""

    mean: float
    d_dist_inputs: np.ndarray


def divergence(distribution: ActionDistribution, dist_inputs: np.ndarray, targets: np.ndarray) -> Divergence:
    """Return how far a policy is from its targets. Both have shape [rows, input_size], and the same masks applied."""
    rows = len(targets)
    terms = distribution.terms(dist_inputs, distribution.sample(targets, None), targets)
    assert terms.kl is not None
    return Divergence(float(terms.kl.mean()), terms.backward(np.zeros(rows, np.float32), 0.0, 1 / rows))


class Targets:
    """Turns labels into the distributions that a policy is fitted to."""

    def __init__(self, policy: NetworkPolicy, all_labels: np.ndarray) -> None:
        self._distribution = policy.distribution
        self._is_squashed = isinstance(policy, SquashedGaussianPolicy)
        boxes = self._distribution.box_entries
        self._low = self._to_means(policy.actions.to_sampled(policy.actions.low)[boxes]).astype(np.float32)
        self._high = self._to_means(policy.actions.to_sampled(policy.actions.high)[boxes]).astype(np.float32)

        spread = all_labels[:, boxes].std(axis=0, dtype=float)
        self._log_std = np.log(np.where(spread > 0, _DEVIATION_SHARE * spread, _DEVIATION_IF_CONSTANT))
        if policy.config.log_std:
            self._log_std[:] = policy.config.log_std

    def _to_means(self, box_actions: np.ndarray) -> np.ndarray:
        if self._is_squashed:
            return np.arctanh(np.clip(box_actions, -_NEAR_BOUND, _NEAR_BOUND))
        return box_actions

    def for_rows(self, labels: np.ndarray, dist_inputs: np.ndarray) -> np.ndarray:
        """Return the targets for some labels, given what the policy gives in their rows."""
        distribution = self._distribution
        targets = distribution.logits_favouring(labels, _OTHER_CHOICES)
        means = self._to_means(labels[:, distribution.box_entries])
        # Actions are clipped, so for a label that is on a bound, any mean beyond it is right too.
        present_means = dist_inputs[:, distribution.mean_columns]
        means = np.where(np.isclose(means, self._low), np.minimum(means, present_means), means)
        means = np.where(np.isclose(means, self._high), np.maximum(means, present_means), means)
        targets[:, distribution.mean_columns] = means
        targets[:, distribution.log_std_columns] = self._log_std
        return targets


def default_epochs(policy: NetworkPolicy, transitions: int) -> int:
    """Return the default of `imitate.epochs`."""
    max_updates = _MAX_MLP_UPDATES if _acts_by_mlp(policy) else _MAX_TORCH_UPDATES
    return min(_EPOCHS, math.ceil(max_updates * _MINIBATCH / transitions))


def default_lr(policy: NetworkPolicy) -> float:
    """Return the default of `imitate.lr`."""
    if not _acts_by_mlp(policy):
        return _TORCH_LR
    return _MLP_LR * 64 / max([64, *policy.config.hidden])


def _acts_by_mlp(policy: NetworkPolicy) -> bool:
    network = policy.network
    return isinstance(network.actor if isinstance(network, WithCritic) else network, MLP)


def clone(policy: NetworkPolicy, lives: Batch, epochs: int, lr: float, seed: int) -> float:
    """Fit a policy to the labels of whole lives, from its present weights. Returns the last epoch's mean loss.

    If it fails, the policy is as it was.
    """
    start_weights = policy.network.weights()
    try:
        # NumPy's warnings would only repeat the error below.
        with np.errstate(all="ignore"):
            loss = _run_epochs(policy, lives, epochs, lr, np.random.default_rng(seed))
        if not math.isfinite(loss):
            raise DivergedError(
                "Cloning diverged to NaN or infinity. Lower imitate.lr, or keep model.normalize_obs on."
            )
    except BaseException:
        policy.network.load_weights(start_weights)
        raise
    return loss


def _run_epochs(policy: NetworkPolicy, lives: Batch, epochs: int, lr: float, rng: np.random.Generator) -> float:
    network = policy.network
    distribution = policy.distribution
    optimizer = make_optimizer(network)
    read_rows = policy.row_reader(lives.obs)
    labels = lives.outputs[LABEL]
    targets = Targets(policy, labels[lives.rows])
    size = min(_MINIBATCH, math.ceil(len(lives) / _LEAST_MINIBATCHES))

    losses: list[float] = []
    for epochs_done in range(epochs):
        refresh_states(policy, lives)
        epoch = shuffle(lives, size, policy.config.sequence_length, rng)
        losses = []
        for index, (span, sequences) in enumerate(epoch.minibatches):
            rows = lives.rows[epoch.transitions[span]]
            obs = read_rows(rows)
            if epochs_done < epochs / 2:
                # Statistics such as BatchNorm's then stand still, so that the weights can settle on them.
                network.observe_minibatch(obs, sequences)

            dist_inputs, values = network.forward(obs, sequences)
            row_targets = targets.for_rows(labels[rows], dist_inputs)
            if lives.mask is not None:
                dist_inputs = distribution.mask(dist_inputs, lives.mask[rows])
                row_targets = distribution.mask(row_targets, lives.mask[rows])
            loss = divergence(distribution, dist_inputs, row_targets)
            network.backward(loss.d_dist_inputs, np.zeros_like(values))

            share_done = (epochs_done + index / len(epoch.minibatches)) / epochs
            optimizer.step(lr * (1 - share_done), _MAX_GRAD_NORM, _ADAM_EPS)
            losses.append(loss.mean)
    return float(np.mean(losses))
