"""Holding each update within a KL divergence of the policy that it started from.

PPO's clipping only stops a row's own gradient, and Adam's steps have the same size however sharp the policy has
become. So once the deviation of an action is small, one update can throw the mean many deviations away.
"""

import math
from collections.abc import Mapping

import numpy as np

from rollscope.batch import Batch
from rollscope.learners.minibatches import shuffle
from rollscope.networks.base import Arrays
from rollscope.policies.actor_critic import ActorCriticPolicy
from rollscope.policies.network import RowReader

# The divergence is measured on an eighth of the batch, within these counts of rows.
_MIN_PROBE_ROWS = 64
_MAX_PROBE_ROWS = 256
# How often an update is shortened before it is undone.
_MAX_BACKTRACKS = 8
# An update that went too far multiplies the learning rate by at least the first of these. One that stayed well within
# the limit multiplies it by the second.
_STEEPEST_LR_CUT = 0.5
_LR_RECOVERY = 1.25


class Probe:
    """A random part of a batch, on which the policy is compared with what it was."""

    def __init__(self, policy: ActorCriticPolicy, batch: Batch, read_rows: RowReader, rng: np.random.Generator) -> None:
        size = min(max(len(batch) // 8, _MIN_PROBE_ROWS), _MAX_PROBE_ROWS)
        epoch = shuffle(batch, size, policy.config.sequence_length, rng)
        minibatch = epoch.minibatches[0]
        rows = batch.rows[epoch.transitions[minibatch.span]]

        self.policy = policy
        self.obs = read_rows(rows)
        self.sequences = minibatch.sequences
        self._actions = batch.action[rows]
        self._mask = None if batch.mask is None else batch.mask[rows]
        self._start_dist_inputs: np.ndarray | None = None

    def mark_start(self) -> None:
        """Keep what the policy gives now, to measure from."""
        self._start_dist_inputs = self.policy.infer_dist_inputs(self.obs, self.sequences, self._mask)

    def kl_from_start(self) -> float:
        """Return the mean of KL(the policy at `mark_start` || the policy now), with infinity in place of NaN."""
        dist_inputs = self.policy.infer_dist_inputs(self.obs, self.sequences, self._mask)
        kl = self.policy.distribution.terms(dist_inputs, self._actions, self._start_dist_inputs).kl
        assert kl is not None
        mean = float(kl.mean())
        return mean if math.isfinite(mean) else math.inf


class TrustRegion:
    """Pulls an update back along its line until it is within the limit, and slows the updates after it."""

    def __init__(self) -> None:
        self.lr_factor = 1.0
        """What the learning rate is multiplied by: 1, unless updates have lately gone too far."""

    def enforce(self, probe: Probe, start_weights: Arrays, kl_limit: float) -> dict[str, float]:
        """Shorten the update that has just been made, if it went too far, and return stats.

        Args:
            probe: One whose start was marked before the update.
            start_weights: The network's weights at that time.
            kl_limit: The largest divergence that is allowed.
        """
        fraction_kept = 1.0
        kl = probe.kl_from_start()
        if kl > kl_limit:
            fraction_kept, kl = _backtrack(probe, start_weights, kl_limit, kl)
        stats = {"update_kl": kl, "update_kept": fraction_kept, "lr_factor": self.lr_factor}

        if fraction_kept < 1:
            self.lr_factor *= max(fraction_kept, _STEEPEST_LR_CUT)
        elif kl < kl_limit / 2:
            self.lr_factor = min(self.lr_factor * _LR_RECOVERY, 1.0)
        return stats

    def state(self) -> Arrays:
        """Return what a checkpoint keeps."""
        return {"lr_factor": np.array(self.lr_factor)}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Go on from what `state` returned. A checkpoint of format 1 has none of it."""
        self.lr_factor = float(state.get("lr_factor", 1.0))


def _backtrack(probe: Probe, start_weights: Arrays, kl_limit: float, kl: float) -> tuple[float, float]:
    """Move the network back towards its start. Return the fraction of the update that is kept, and its divergence."""
    network = probe.policy.network
    end_weights = network.weights()
    fraction = 1.0
    for _ in range(_MAX_BACKTRACKS):
        # Near the start, the divergence grows with the square of the distance.
        fraction *= max(0.9 * math.sqrt(kl_limit / kl), 0.1)
        weights = {name: _interpolate(start_weights[name], end, fraction) for name, end in end_weights.items()}
        network.load_weights(weights)
        kl = probe.kl_from_start()
        if kl <= kl_limit:
            return fraction, kl
    network.load_weights(start_weights)
    return 0.0, 0.0


def _interpolate(start: np.ndarray, end: np.ndarray, fraction: float) -> np.ndarray:
    # A module's buffers may hold counts and flags, which have no value in between.
    if start.dtype.kind != "f":
        return end
    # They may also hold infinities, which have no difference.
    return np.where(start == end, end, start + fraction * (end - start))
