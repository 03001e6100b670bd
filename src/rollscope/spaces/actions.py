"""Turning a policy's flat actions into those that an env takes, and back."""

from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollscope.errors import ConfigError, EnvError, brief
from rollscope.spaces.fields import NUMBER_KINDS, Field, choices, entry_count, lay_out_fields
from rollscope.spaces.masks import MASK_KEY, ravel_mask
from rollscope.spaces.nesting import SUPPORTED_SPACES_ADVICE, field_name, is_numeric, leaves, nest
from rollscope.spaces.simplex import Simplex

# Envs write the largest float to mean "no bound", so any limit of this size is taken as none.
_UNBOUNDED = 1e18


def _is_bound(limits: np.ndarray) -> np.ndarray:
    return np.abs(limits) < _UNBOUNDED


def _check_supported(space: gym.Space) -> None:
    for path, leaf in leaves(space):
        if not is_numeric(leaf):
            name = field_name("action", path)
            raise ConfigError(f"{name} is {brief(leaf)}, not supported. {SUPPORTED_SPACES_ADVICE}")


class ActionCodec:
    """Converts actions between three forms.

    - *Sampled*: flat rows in the network's units, shape [rows, size]. A discrete entry counts from 0.
    - *Sent*: the same rows in the env's units, which is `sampled * gain + offset`, clipped to the bounds.
    - Nested as the space is, which is what `env.step` takes.

    Args:
        space: The action space.
        scale: Whether -1..1 is mapped onto the bounds of a Box.
        shift: Whether, with `scale`, an entry that has only one bound is moved inside that bound.

    Attributes:
        fields: The fields of the space.
        size: The length of a flat row.
        gain: What each sampled entry is multiplied by, shape [size].
        offset: What is then added to it, shape [size].
        low: The lowest sent value of each entry, shape [size].
        high: The highest sent value of each entry, shape [size].
        bounded_box: Which entries have -1..1 mapped onto their bounds, shape [size].
        mask_size: The length of a flat mask, which has one flag for each value of each discrete entry.
    """

    def __init__(self, space: gym.Space, *, scale: bool = True, shift: bool = True) -> None:
        _check_supported(space)
        self.space = space
        self.fields, self.size = lay_out_fields(space, "action", entry_count)
        self.low = np.empty(self.size)
        self.high = np.empty(self.size)
        self.bounded_box = np.zeros(self.size, bool)
        self.gain = np.ones(self.size)
        self.offset = np.zeros(self.size)
        self._is_integer_box = np.zeros(self.size, bool)

        choice_counts: list[int] = []
        self._is_choice = np.zeros(self.size, bool)
        for field in self.fields:
            if isinstance(field.space, gym.Box):
                # Shares are drawn in the env's own units.
                is_scaled = scale and not isinstance(field.space, Simplex)
                self._set_up_box(field, is_scaled)
                if is_scaled and shift:
                    self._shift_inside_single_bounds(field)
            else:
                self._set_up_discrete(field)
                self._is_choice[field.span] = True
                choice_counts += choices(field.space).counts.tolist()

        self.mask_size = sum(choice_counts)
        # Where the flags of each discrete entry begin in a flat mask.
        self._mask_starts = np.cumsum([0, *choice_counts[:-1]])
        # The commonest space needs no conversion, so `to_sent` and `split` skip it on every step.
        self._is_plain_discrete = isinstance(space, gym.Discrete) and space.start == 0
        self._needs_rounding = bool(self._is_integer_box.any())

    def _set_up_discrete(self, field: Field) -> None:
        counts, starts = choices(field.space)
        self.low[field.span] = starts
        self.high[field.span] = starts + counts - 1
        self.offset[field.span] = starts

    def _set_up_box(self, field: Field, scale: bool) -> None:
        low = field.space.low.ravel().astype(float)
        high = field.space.high.ravel().astype(float)
        is_integer = field.space.dtype.kind != "f"
        is_scaled = scale & _is_bound(low) & _is_bound(high)
        self.low[field.span] = low
        self.high[field.span] = high
        self.bounded_box[field.span] = is_scaled
        self._is_integer_box[field.span] = is_integer

        # Integers get half a step more at each end, so that rounding gives each value an equal share of -1..1.
        margin = 0.5 if is_integer else 0.0
        target_low = np.where(is_scaled, low - margin, -1.0)
        target_high = np.where(is_scaled, high + margin, 1.0)
        self.gain[field.span] = (target_high - target_low) / 2
        self.offset[field.span] = (target_high + target_low) / 2

    def _shift_inside_single_bounds(self, field: Field) -> None:
        """Centre each entry that has only one bound a unit inside it, unless zero is that far inside already."""
        low = self.low[field.span]
        high = self.high[field.span]
        shifts_up = _is_bound(low) & ~_is_bound(high) & (low > -1)
        shifts_down = _is_bound(high) & ~_is_bound(low) & (high < 1)
        shifted = shifts_up | shifts_down
        bound = np.where(shifts_up, low, high)[shifted]

        # Beside a large bound, a step of 1 would be rounded away, so the unit grows with the bound.
        dtype = field.space.dtype
        resolution = float(np.finfo(dtype).eps) if dtype.kind == "f" else 0.0
        unit = np.maximum(1.0, 256 * resolution * np.abs(bound))
        self.gain[field.span][shifted] = unit
        self.offset[field.span][shifted] = bound + np.where(shifts_up[shifted], unit, -unit)

    def to_sent(self, sampled: np.ndarray) -> np.ndarray:
        """Return sampled actions scaled and clipped, shape [rows, size]. `sampled` is left as it was."""
        if self._is_plain_discrete:
            return sampled
        scaled = sampled * self.gain + self.offset
        sent = np.minimum(np.maximum(scaled, self.low), self.high)
        if self._needs_rounding:
            return np.where(self._is_integer_box, np.rint(sent), sent)
        return sent

    def to_sampled(self, sent: np.ndarray) -> np.ndarray:
        """Return sent actions in the network's units. This inverts `to_sent`, apart from clipping and rounding."""
        return (sent - self.offset) / self.gain

    def lift_bounds(self) -> None:
        """Stop clipping real-valued Box fields, so that they reach the env as they were chosen. Scaling stays."""
        for field in self.fields:
            if isinstance(field.space, gym.Box) and field.space.dtype.kind == "f":
                self.low[field.span] = -np.inf
                self.high[field.span] = np.inf

    def decode(self, sent: np.ndarray) -> Any:
        """Return sent actions nested as the space is, each field with a leading axis of rows."""
        return nest(self.space, (self._decode_field(field, sent) for field in self.fields))

    def split(self, sent: np.ndarray) -> list[Any]:
        """Return one action for `env.step` from each sent row, in the types that `space.sample()` gives."""
        if self._is_plain_discrete:
            return list(sent[:, 0].astype(self.space.dtype, copy=False))
        values_by_field = [list(self._decode_field(field, sent)) for field in self.fields]
        is_nested = self.fields[0].path != ()
        if not is_nested:
            return values_by_field[0]
        return [nest(self.space, iter(row)) for row in zip(*values_by_field, strict=True)]

    @staticmethod
    def _decode_field(field: Field, sent: np.ndarray) -> np.ndarray:
        return sent[:, field.span].reshape(len(sent), *field.space.shape).astype(field.space.dtype)

    def flatten(self, action: Any) -> np.ndarray:
        """Return the sent row for a nested action that a user's function chose. Box fields are clipped.

        Raises:
            EnvError: If a value is not finite, or a discrete field's value is not one of its choices.
        """
        row = np.concatenate([field.pick(action).ravel() for field in self.fields], dtype=float)
        clipped = np.minimum(np.maximum(row, self.low), self.high)
        for field in self.fields:
            value = row[field.span]
            is_allowed = isinstance(field.space, gym.Box) or (np.rint(clipped[field.span]) == value).all()
            if not is_allowed or not np.isfinite(value).all():
                raise EnvError(f"{field.name} is {brief(field.pick(action).tolist())}, which is outside {field.space}.")
        return clipped

    def flatten_mask(self, mask: Any) -> np.ndarray:
        """Return a mask as booleans, shape [mask_size], from a flat array or from one nested as the actions are.

        Raises:
            EnvError: If the mask has the wrong size, or is not numbers.
        """
        flat = ravel_mask(mask, self.space)
        if flat.size != self.mask_size:
            raise EnvError(
                f"{MASK_KEY} has {flat.size} entries, but {brief(self.space)} has {self.mask_size} choices. "
                "If it is not a mask of legal actions, set model.action_masks to false."
            )
        has_nan = flat.dtype.kind == "f" and np.isnan(flat).any()
        if has_nan or flat.dtype.kind not in NUMBER_KINDS:
            raise EnvError(f"{MASK_KEY} should be 1 for a legal action and 0 for the rest, but is {brief(mask)}.")
        return flat > 0

    def illegal_rows(self, sampled: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Return the indices of the sampled actions, shape [rows, size], that their flat masks forbid."""
        flags = self._mask_starts + sampled[:, self._is_choice].astype(np.intp)
        return np.flatnonzero(~np.take_along_axis(masks, flags, axis=1).all(axis=1))

    def stuck_rows(self, masks: np.ndarray) -> np.ndarray:
        """Return the indices of the flat masks, shape [rows, mask_size], that leave some entry no legal value."""
        entry_has_legal_value = np.logical_or.reduceat(masks, self._mask_starts, axis=1)
        return np.flatnonzero(~entry_has_legal_value.all(axis=1))
