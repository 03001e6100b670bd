"""What policies and learners ask of a network."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from rollscope.spaces import Columns

Arrays = dict[str, np.ndarray]


class Outputs(NamedTuple):
    """A network's answer for some rows. The arrays are the caller's to keep."""

    dist_inputs: np.ndarray
    value: np.ndarray | None = None
    state: np.ndarray | None = None


class Sequences(NamedTuple):
    """How the rows of a recurrent minibatch line up in time."""

    # The state before each sequence, shape [sequences, state_size].
    state: np.ndarray
    # Shape [sequences, steps]: true where a row stands. The rows come in the order of these places.
    filled: np.ndarray


class Steps(NamedTuple):
    """A minibatch's transitions, for a network's own loss."""

    next_obs: Columns
    # By row: actions (as sampled), rewards, terminated, truncated, log_probs, values, advantages and value_targets.
    columns: Arrays


class Network(Protocol):
    """Maps encoded observations to distribution inputs and values. The loss is the learner's."""

    # The state at the start of a life, as one float32 vector. It is empty unless the network is recurrent.
    initial_state: np.ndarray

    def act(self, obs: Columns, state: np.ndarray | None) -> Outputs:
        """Run one step for each row. The value may be left out where it would cost more."""

    def predict(self, obs: Columns, state: np.ndarray | None) -> tuple[np.ndarray, Arrays]:
        """Return the value of each row, and any named activations."""

    def infer(self, obs: Columns, sequences: Sequences | None) -> np.ndarray:
        """Return the distribution inputs of a minibatch as sampling would compute them, with nothing to train."""

    def forward(self, obs: Columns, sequences: Sequences | None) -> tuple[np.ndarray, np.ndarray]:
        """Return distribution inputs and values for training. They are valid until the next call."""

    def backward(
        self, d_dist_inputs: np.ndarray, d_values: np.ndarray, steps: Callable[[], Steps] | None = None
    ) -> float | None:
        """Take the loss's gradient for the last `forward`, and return the network's own auxiliary loss, if any."""

    def step(self, lr: float, max_norm: float | None, eps: float) -> float:
        """Apply Adam to the clipped gradient, and return the norm before clipping."""

    def needs_first_pictures(self) -> bool:
        """Say whether `observe_pictures` has yet to find a picture's range."""

    def observe_pictures(self, obs: Columns) -> None:
        """Fit the scaling of each picture to some of its rows."""

    def observe_minibatch(self, obs: Columns, sequences: Sequences | None) -> None:
        """Let layers that keep running statistics, such as BatchNorm, take in a minibatch."""

    def weights(self) -> Arrays:
        """Return a copy of the weights."""

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Undo `weights`."""

    def optimizer_state(self) -> Arrays:
        """Return a copy of the optimiser's state."""

    def load_optimizer_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Undo `optimizer_state`."""
