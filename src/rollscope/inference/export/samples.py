"""Made-up observations to try a file on. Export has no env, so they come from the spaces and the normaliser."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces as gym

from rollscope.errors import ConfigError
from rollscope.inference.export.masks import ALWAYS_LEGAL, find_observed_mask
from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import MASK_KEY, Field, choices, leaves, nest

# Values that reach the network unscaled stay within this of zero, or of their bound. Rounding grows with their size.
_MAX_REACH = 255.0
# How far each row spreads. The widest passes the normaliser's clipping.
_SPREADS = (0.1, 1.0, 1.0, 8.0)
_TRIAL_ROWS = 64
# Two ways of computing a network's outputs in float32 may differ by this share of the largest.
ROUNDING = 2e-4


def rounding_tolerance(outputs: np.ndarray) -> float:
    """Return how far rounding alone may move any of some outputs of a network. Leave out those that a mask has set."""
    return ROUNDING * float(np.max(np.abs(outputs), initial=1.0, where=np.isfinite(outputs)))


class Samples(NamedTuple):
    """One step of some agents."""

    observations: list[Any]
    masks: np.ndarray
    """Shape [rows, mask size], true where an action is legal. The observations agree, if they hold a mask."""
    rewards: np.ndarray


class SampleMaker:
    """Draws observations for a policy, the same ones each time that it is made.

    Raises:
        ConfigError: If the policy's network fails on them.
    """

    def __init__(self, policy: NetworkPolicy) -> None:
        self._policy = policy
        self._rng = np.random.default_rng(0)
        self._observed_mask = find_observed_mask(policy)
        self._keeps_near_zero = False
        if self._find_fault() is None:
            return
        # Spaces are often wider than what the env gives, and a module may take only the latter, as an embedding does.
        self._keeps_near_zero = True
        if fault := self._find_fault():
            raise ConfigError(
                f"The network fails on observations drawn from its space, so the ONNX file cannot be checked: {fault}\n"
                "Let model.module take every value of the observation space, with float32 weights."
            )

    def _find_fault(self) -> str | None:
        policy = self._policy
        state = np.tile(policy.initial_state, (_TRIAL_ROWS, 1)) if policy.initial_state.size else None
        columns = policy.encode_for_acting(self.draw(_TRIAL_ROWS).observations)
        try:
            dist_inputs = policy.network.act(policy.prepare_for_acting(columns), state).dist_inputs
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        return "it gives NaN." if np.isnan(dist_inputs).any() else None

    def draw(self, rows: int) -> Samples:
        """Return new samples."""
        by_path = {field.path: self._draw_field(field, rows) for field in self._policy.observations.fields}
        masks = self._draw_masks(rows)
        if self._observed_mask is not None:
            fields, places = self._observed_mask
            masks[:, places == ALWAYS_LEGAL] = True
            sizes = [by_path[field.path][0].size for field in fields]
            flags = np.ones((rows, sum(sizes)), bool)
            flags[:, places[places != ALWAYS_LEGAL]] = masks[:, places != ALWAYS_LEGAL]
            for field, part in zip(fields, np.split(flags, np.cumsum(sizes)[:-1], axis=1), strict=True):
                by_path[field.path] = part.reshape(rows, *field.space.shape).astype(field.space.dtype)

        space = self._policy.spaces.observation
        by_field = [by_path.get(path, [None] * rows) for path, _ in leaves(space)]
        observations = [nest(space, iter(row)) for row in zip(*by_field, strict=True)]
        return Samples(observations, masks, self._rng.standard_normal(rows, np.float32))

    def _draw_masks(self, rows: int) -> np.ndarray:
        actions = self._policy.actions
        masks = self._rng.random((rows, actions.mask_size)) < 0.7
        start = 0
        for field in actions.fields:
            for count in () if isinstance(field.space, gym.Box) else choices(field.space).counts:
                masks[np.arange(rows), start + self._rng.integers(count, size=rows)] = True
                start += count
        return masks

    def _draw_field(self, field: Field, rows: int) -> np.ndarray:
        space = field.space
        if not isinstance(space, gym.Box):
            counts, starts = choices(space)
            values = starts + self._rng.integers(counts, size=(rows, len(counts)))
        elif self._keeps_near_zero or MASK_KEY in field.path:
            nearest_to_zero = self._within(space, np.zeros(1))
            values = self._within(space, nearest_to_zero + self._rng.integers(2, size=(rows, space.low.size)))
        else:
            centre, deviation = self._usual_values(field)
            noise = self._rng.standard_normal((rows, space.low.size)) * self._rng.choice(_SPREADS, (rows, 1))
            values = self._within(space, centre + deviation * noise)
        return values.reshape(rows, *space.shape).astype(space.dtype)

    def _usual_values(self, field: Field) -> tuple[np.ndarray, np.ndarray]:
        """Return the centre and the deviation of each entry of a Box: those of training, if the policy knows them."""
        normalizer = self._policy.normalizer
        for fed in self._policy.layout.inputs:
            if fed.field.path == field.path and fed.is_measurement and normalizer.active and normalizer.moments.count:
                return normalizer.moments.mean[fed.span], np.sqrt(normalizer.moments.variance[fed.span])
        low = field.space.low.ravel().astype(float)
        high = field.space.high.ravel().astype(float)
        nearest_to_zero = np.clip(0.0, low, high)
        is_narrow = (low >= nearest_to_zero - _MAX_REACH) & (high <= nearest_to_zero + _MAX_REACH)
        low = np.where(is_narrow, low, nearest_to_zero - 2)
        high = np.where(is_narrow, high, nearest_to_zero + 2)
        return (low + high) / 2, (high - low) / 4

    @staticmethod
    def _within(space: gym.Box, values: np.ndarray) -> np.ndarray:
        """Return flat values inside a Box's bounds and its type's range, and whole if it holds whole numbers."""
        if space.dtype.kind == "f":
            largest = min(float(np.finfo(space.dtype.name).max), float(np.finfo(np.float32).max))
            values = np.clip(values, -largest, largest)
        else:
            values = np.rint(values)
        return np.clip(values, space.low.ravel(), space.high.ravel())
