"""Holding each update within a KL divergence of the policy that it started from.

PPO's clipping only stops a row's own gradient, and Adam's steps have the same size however sharp the policy has
become. So once the deviation of an action is small, one update can throw the mean many deviations away.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np

from rollscope.batch import Batch
from rollscope.learners.ppo.minibatches import shuffled
from rollscope.networks.base import Arrays, Sequences
from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import Columns

# The divergence is measured on an eighth of the batch, within these counts of rows.
_FEWEST_ROWS, _MOST_ROWS = 64, 256
_TRIES = 8
# The most that one update lowers the learning rate, and how fast it comes back after updates well within the limit.
_STEEPEST_CUT, _RECOVERY = 0.5, 1.25


def infer(
    policy: NetworkPolicy, obs: Columns, sequences: Sequences | None, masks: np.ndarray | None, rows: np.ndarray
) -> np.ndarray:
    """Return the masked distribution inputs for some rows of a batch, whose prepared observations are `obs`."""
    dist_inputs = policy.network.infer(obs, sequences)
    return dist_inputs if masks is None else policy.distribution.mask(dist_inputs, masks[rows])


class Probe:
    """A random part of a batch, on which the policy is compared with itself."""

    def __init__(
        self, policy: NetworkPolicy, batch: Batch, read: Callable[[np.ndarray], Columns], rng: np.random.Generator
    ) -> None:
        self.policy, self._batch = policy, batch
        size = min(max(len(batch) // 8, _FEWEST_ROWS), _MOST_ROWS)
        epoch = shuffled(batch, size, policy.config.sequence_length, rng)
        part, self.sequences = epoch.parts[0]
        self._rows = batch.rows[epoch.order[part]]
        self.obs = read(self._rows)

    def dist_inputs(self) -> np.ndarray:
        """Return what the policy gives now."""
        return infer(self.policy, self.obs, self.sequences, self._batch.mask, self._rows)

    def divergence(self, before: np.ndarray) -> float:
        """Return the mean KL divergence from an earlier answer of `dist_inputs` to the policy now."""
        kl = self.policy.distribution.terms(self.dist_inputs(), self._batch.action[self._rows], before).kl
        assert kl is not None
        mean = float(kl.mean())
        return mean if math.isfinite(mean) else math.inf


class TrustRegion:
    """Pulls an update back along its line until it is within the limit, and slows the updates after it."""

    def __init__(self) -> None:
        # What the learning rate is multiplied by: 1, unless updates have lately gone too far.
        self.lr_factor = 1.0

    def enforce(self, probe: Probe, before: np.ndarray, start: Arrays, limit: float) -> dict[str, float]:
        """Shorten the update that began at the weights `start`, where the probe gave `before`, and return figures."""
        kept, kl = 1.0, probe.divergence(before)
        if kl > limit:
            kept, kl = _shorten(probe, before, start, limit, kl)
        figures = {"update_kl": kl, "update_kept": kept, "lr_factor": self.lr_factor}
        if kept < 1:
            self.lr_factor *= max(kept, _STEEPEST_CUT)
        elif kl < limit / 2:
            self.lr_factor = min(self.lr_factor * _RECOVERY, 1.0)
        return figures

    def state(self) -> Arrays:
        """Return what one update leaves for the next."""
        return {"lr_factor": np.array(self.lr_factor)}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Take what `state` returned. A checkpoint of format 1 has none."""
        self.lr_factor = float(state.get("lr_factor", 1.0))


def _shorten(probe: Probe, before: np.ndarray, start: Arrays, limit: float, kl: float) -> tuple[float, float]:
    """Leave the network part of the way from `start` to where it is. Return that part, and its divergence."""
    network = probe.policy.network
    end, kept = network.weights(), 1.0
    for _ in range(_TRIES):
        # Near the start, the divergence grows with the square of the distance.
        kept *= max(0.9 * math.sqrt(limit / kl), 0.1)
        network.load_weights({name: _between(start[name], end[name], kept) for name in end})
        kl = probe.divergence(before)
        if kl <= limit:
            return kept, kl
    network.load_weights(start)
    return 0.0, 0.0


def _between(start: np.ndarray, end: np.ndarray, part: float) -> np.ndarray:
    if start.dtype.kind != "f":
        return end
    # A module's buffers may hold infinities, which have no difference.
    return np.where(start == end, end, start + part * (end - start))
