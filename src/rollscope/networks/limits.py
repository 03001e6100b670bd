"""Refusing a policy that cannot fit in memory, before anything is built."""

import itertools

from gymnasium import spaces as gym

from rollscope.config import ModelConfig
from rollscope.spaces import Spaces, flat_width, is_numeric, leaves
from rollscope.utils.memory import require_memory

# Each weight comes with its gradient and Adam's two moments, all in float32.
_BYTES_PER_WEIGHT = 16
_LSTM_GATES = 4


def require_room_for_rows(spaces: Spaces, rows: int, what: str, cure: str = "") -> None:
    """Refuse spaces so wide that `rows` observations, or as many rows of logits, cannot be held.

    Args:
        spaces: The policy's spaces.
        rows: How many rows are held at once.
        what: What needs them, for the message, such as "sampling".
        cure: A sentence that says what would help, besides smaller spaces.
    """
    _require_room_for_space("observation", spaces.observation, rows, what, cure)
    _require_room_for_space("action", spaces.action, rows, what, cure)


def _require_room_for_space(name: str, space: gym.Space, rows: int, what: str, cure: str) -> None:
    numbers_per_row = 0
    bytes_per_row = 0
    for _, leaf in leaves(space):
        if is_numeric(leaf):
            bytes_per_number = 1 if leaf.dtype == "uint8" else 4
            numbers_per_row += flat_width(leaf)
            bytes_per_row += flat_width(leaf) * bytes_per_number
    require_memory(
        rows * bytes_per_row,
        f"With {numbers_per_row:,} numbers in each row of the {name} space, {what}",
        f"Make the {name} space smaller: a Discrete takes one number for each of its values. {cure}".strip(),
    )


def require_room_for_layers(inputs: int, outputs: int, config: ModelConfig) -> None:
    """Refuse a built-in network whose fully connected layers or LSTMs cannot be held."""
    towers = 1 if config.share_layers else 2
    sizes = [inputs, *config.hidden]
    tower_weights = sum(below * above for below, above in itertools.pairwise(sizes))
    head_weights = sizes[-1] * outputs
    require_memory(
        _BYTES_PER_WEIGHT * (towers * tower_weights + head_weights),
        f"A network with {inputs:,} inputs, model.hidden = {list(config.hidden)} and {outputs:,} outputs",
        "Lower model.hidden, or make the observation or action space smaller.",
    )
    if config.recurrent:
        lstm_weights = towers * _LSTM_GATES * config.memory * (sizes[-1] + config.memory)
        require_memory(_BYTES_PER_WEIGHT * lstm_weights, f"An LSTM of {config.memory:,} units", "Lower model.memory.")


def require_room_for_convolutions(weights: int) -> None:
    """Refuse an image encoder with more weights than can be held."""
    require_memory(_BYTES_PER_WEIGHT * weights, "The network for an image", "Give model.conv fewer channels.")
