"""The default network: fully connected layers for the policy and for the value, in NumPy."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from rollscope.config import ModelConfig
from rollscope.networks.base import Arrays, AuxiliaryBatch, Outputs, Sequences
from rollscope.networks.dense import DenseNetwork, Layers
from rollscope.networks.distributions import ActionDistribution
from rollscope.spaces import VECTOR, Columns

_POLICY_HEAD = 0
_VALUE_HEAD = 1


class MLP:
    """A `Network` that is a `DenseNetwork` with two heads: the distribution inputs, and the value."""

    initial_state = np.zeros(0, np.float32)
    state_shapes: Sequence[tuple[int, ...]] = ()

    def __init__(self, inputs: int, distribution: ActionDistribution, config: ModelConfig, seed: int) -> None:
        self._arguments = (inputs, distribution, config, seed)
        self.tower_names = ["shared"] if config.share_layers else ["policy", "value"]
        head_sizes = [distribution.input_size, 1]
        self.dense = DenseNetwork(inputs, config.hidden, head_sizes, config.activation, config.share_layers)
        # The policy's small gain makes its first actions about equally likely.
        self.dense.initialize(np.random.default_rng(seed), head_gains=[0.01, 1.0])

        # A log deviation that does not depend on the state is its bias alone. Its weights are zero and stay so.
        self._bias_only_outputs = np.zeros(0, int) if config.state_dependent_std else distribution.log_std_columns
        policy_head = self.dense.layers.heads[_POLICY_HEAD]
        policy_head[self._bias_only_outputs] = 0.0
        policy_head[distribution.log_std_columns, -1] = config.log_std

    def __reduce__(self) -> tuple[type, tuple[object, ...], Arrays]:
        # Copied one by one, the arrays would no longer be views of each other.
        return MLP, self._arguments, self.weights()

    def __setstate__(self, weights: Arrays) -> None:
        self.load_weights(weights)

    # Acting.

    def act(self, obs: Columns, state: np.ndarray | None) -> Outputs:
        # The value is left out: one pass over the whole batch later is much cheaper than one at each step.
        return Outputs(self.dense.run(obs[VECTOR], _POLICY_HEAD))

    def predict_values(self, obs: Columns, state: np.ndarray | None) -> tuple[np.ndarray, Arrays]:
        values = self.dense.run(obs[VECTOR], _VALUE_HEAD)
        return values[:, 0], {}

    # Training.

    def infer_dist_inputs(self, obs: Columns, sequences: Sequences | None) -> np.ndarray:
        return self.dense.run(obs[VECTOR], _POLICY_HEAD)

    def infer(self, obs: Columns) -> tuple[np.ndarray, np.ndarray]:
        return self.forward(obs, None)

    def forward(self, obs: Columns, sequences: Sequences | None) -> tuple[np.ndarray, np.ndarray]:
        dist_inputs, values = self.dense.forward(obs[VECTOR])
        return dist_inputs, values[:, 0]

    def backward(
        self,
        d_dist_inputs: np.ndarray,
        d_values: np.ndarray,
        auxiliary_batch: Callable[[], AuxiliaryBatch] | None = None,
    ) -> float | None:
        self.dense.backward((d_dist_inputs, d_values[:, None]))
        if self._bias_only_outputs.size:
            self.dense.layer_gradients.heads[_POLICY_HEAD][self._bias_only_outputs, :-1] = 0.0
        return None

    # Statistics of the inputs.

    def needs_first_images(self) -> bool:
        return False

    def observe_images(self, images: Columns) -> None:
        """An MLP has no images."""

    def observe_minibatch(self, obs: Columns, sequences: Sequences | None) -> None:
        """An MLP keeps no statistics."""

    # Weights.

    def named_parameters(self) -> Arrays:
        """Return live views of the parameters: they follow every update, and writing to one changes the network.

        They are named and shaped as torch's linear layers would be: `policy.0.weight`, `value.0.bias` (or `shared.0...`
        with `model.share_layers`), `policy_head.weight`, `value_head.bias` and so on.
        """
        return self._by_name(self.dense.layers)

    def named_gradients(self) -> Arrays:
        """Return live views of what `backward` wrote, under the same names. An optimiser's step overwrites them."""
        return self._by_name(self.dense.layer_gradients)

    def _by_name(self, layers: Layers) -> Arrays:
        matrices = {}
        for depth, stacked in enumerate(layers.hidden):
            for tower_name, matrix in zip(self.tower_names, stacked, strict=True):
                matrices[f"{tower_name}.{depth}"] = matrix
        matrices["policy_head"] = layers.heads[_POLICY_HEAD]
        matrices["value_head"] = layers.heads[_VALUE_HEAD]

        views = {}
        for name, matrix in matrices.items():
            views[f"{name}.weight"] = matrix[:, :-1]
            views[f"{name}.bias"] = matrix[:, -1]
        return views

    def weights(self) -> Arrays:
        return {name: view.copy() for name, view in self.named_parameters().items()}

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        for name, view in self.named_parameters().items():
            view[...] = weights[name]
