"""What policies and learners ask of a network, and what learners ask of an optimiser."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from rollscope.spaces import Columns

Arrays = dict[str, np.ndarray]


class Outputs(NamedTuple):
    """A network's answer for some rows. The arrays are the caller's to keep."""

    dist_inputs: np.ndarray
    """The parameters of the action distribution, shape [rows, distribution.input_size]."""
    value: np.ndarray | None = None
    """Shape [rows], or None where computing it would slow acting down."""
    state: np.ndarray | None = None
    """The recurrent state after this step, shape [rows, state size]."""


class Sequences(NamedTuple):
    """How the rows of a recurrent minibatch line up in time."""

    state: np.ndarray
    """The state before each sequence, shape [sequences, state size]."""
    filled: np.ndarray
    """Shape [sequences, steps]: true for a real step and false for padding. The rows come in this order."""


class AuxiliaryBatch(NamedTuple):
    """A minibatch's transitions, for the `auxiliary_loss` of a user's module."""

    next_obs: Columns
    columns: Arrays
    """By row: actions (as sampled), rewards, terminated, truncated, log_probs, values, advantages and value_targets."""


class Network(Protocol):
    """Maps observations to distribution inputs and values. The loss and the optimiser belong to the learner.

    In every method, `obs` holds rows as `NetworkPolicy.prepare` returns them. `state` and `sequences` are None unless
    the network is recurrent.
    """

    initial_state: np.ndarray
    """The state at the start of a life, as one float32 vector. It is empty unless the network is recurrent."""
    state_shapes: Sequence[tuple[int, ...]]
    """The shapes of the parts that are joined in that vector."""

    # Acting.

    def act(self, obs: Columns, state: np.ndarray | None) -> Outputs:
        """Run one step for each row."""

    def predict_values(self, obs: Columns, state: np.ndarray | None) -> tuple[np.ndarray, Arrays]:
        """Return the value of each row, and any named activations."""

    # Training.

    def infer_dist_inputs(self, obs: Columns, sequences: Sequences | None) -> np.ndarray:
        """Return the distribution inputs of a minibatch as sampling would compute them, with no gradient."""

    def infer(self, obs: Columns) -> tuple[np.ndarray, np.ndarray]:
        """Return both outputs for a minibatch of single steps, with no gradient. It spoils an earlier `forward`."""

    def forward(self, obs: Columns, sequences: Sequences | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the distribution inputs and values of a minibatch, and keep what `backward` needs."""

    def backward(
        self,
        d_dist_inputs: np.ndarray,
        d_values: np.ndarray,
        auxiliary_batch: Callable[[], AuxiliaryBatch] | None = None,
    ) -> float | None:
        """Compute the gradient of the weights, for an `Optimizer` to apply. Call it once after each `forward`.

        Args:
            d_dist_inputs: The loss's gradient with respect to the distribution inputs that `forward` returned.
            d_values: The same for the values.
            auxiliary_batch: Returns the minibatch's transitions. It is called only if an auxiliary loss reads them.
                With None, there is no auxiliary loss.

        Returns:
            The network's own auxiliary loss, whose gradient has been added, or None if it has none.
        """

    # Statistics of the inputs, which are among the weights but get no gradient.

    def needs_first_images(self) -> bool:
        """Say whether `observe_images` has yet to find the range of an image's values."""

    def observe_images(self, images: Columns) -> None:
        """Fit the scaling of each image field to some of its rows."""

    def observe_minibatch(self, obs: Columns, sequences: Sequences | None) -> None:
        """Let layers that keep running statistics, such as BatchNorm, update them from a minibatch."""

    # Weights.

    def weights(self) -> Arrays:
        """Return a copy of the weights, by the names that checkpoints store."""

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """Copy in a whole set of weights, in place. Names that are not the network's are ignored."""


class Optimizer(Protocol):
    """Changes one network's weights along their gradient. A learner makes it and owns it."""

    def step(self, lr: float, max_norm: float | None, eps: float) -> float:
        """Apply the gradient of the network's last `backward`.

        Args:
            lr: The learning rate.
            max_norm: A longer gradient is first scaled down to this norm. None leaves it as it is.
            eps: What Adam adds to its denominator.

        Returns:
            The gradient's norm before clipping.
        """

    def state(self) -> Arrays:
        """Return a copy of what it carries from step to step, by the names that checkpoints store."""

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Go on from what `state` returned."""
