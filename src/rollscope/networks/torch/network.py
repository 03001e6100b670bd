"""A torch module, built in or the user's own, behind the `Network` interface."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rollscope.config import ModelConfig
from rollscope.errors import ConfigError, brief
from rollscope.networks.base import Arrays, AuxiliaryBatch, Outputs, Sequences
from rollscope.networks.distributions import ActionDistribution
from rollscope.networks.inputs import InputLayout
from rollscope.networks.previous_step import PreviousStep
from rollscope.networks.torch.modules import ImageEncoder, StandardModule
from rollscope.networks.torch.tensors import pick_device, to_numpy, to_tensor
from rollscope.networks.torch.user_module import UserInputs, build_user_module, check_user_module
from rollscope.spaces import VECTOR, Columns
from rollscope.utils.imports import parameters
from rollscope.utils.seeding import seeded_globals


class _ModuleOutputs(NamedTuple):
    """A module's answer, checked. The first two have one row for each step of each sequence."""

    dist_inputs: Tensor
    values: Tensor
    state: list[Tensor]


class _MinibatchOutputs(NamedTuple):
    """A module's answer for a minibatch, in float32 and without padding, and how that minibatch was laid out."""

    dist_inputs: Tensor
    values: Tensor
    sequences: Sequences | None


class TorchNetwork:
    """Runs a module forward, and feeds the gradient of a loss that was worked out in NumPy back into autograd.

    Unless `model.train_mode` is set, the module stays in evaluation mode, since PPO compares the update's
    probabilities with those of sampling.
    """

    initial_state: np.ndarray
    state_shapes: Sequence[tuple[int, ...]]

    def __init__(
        self,
        layout: InputLayout,
        previous: PreviousStep | None,
        distribution: ActionDistribution,
        config: ModelConfig,
        seed: int,
        device: str,
    ) -> None:
        self.device = pick_device(device)
        self.is_on_cpu = self.device.type == "cpu"
        is_built_in = config.module is None
        build = StandardModule if is_built_in else build_user_module
        with seeded_globals(seed):
            module = build(layout, distribution, config)
        self.module: nn.Module = module.to(self.device).eval()

        self._output_size = distribution.input_size
        self._dtype = _input_dtype(module)
        self._uses_bfloat16 = config.precision == "bfloat16"
        self._train_mode = config.train_mode
        self._needs_randomness_check = not is_built_in and not config.train_mode
        self._last_forward: _MinibatchOutputs | None = None
        self._rnns = [layer for layer in module.modules() if isinstance(layer, nn.RNNBase)]
        self._layers_with_stats = [layer for layer in module.modules() if getattr(layer, "track_running_stats", False)]

        self._image_encoders: Mapping[str, ImageEncoder] = {}
        self._user_inputs: UserInputs | None = None
        if isinstance(module, StandardModule) and is_built_in:
            self._image_encoders = module.encoder_by_field
        else:
            check_user_module(module, config)
            self._user_inputs = UserInputs(layout, previous, config, self._dtype)

        self._read_initial_state()
        if config.recurrent and not self.initial_state.size:
            raise ConfigError("model.recurrent is set, but model.module has no initial_state() method. Add one.")

    # Acting.

    def act(self, obs: Columns, state: np.ndarray | None) -> Outputs:
        with torch.no_grad():
            dist_inputs, values, next_state = self.step(self._to_tensors(obs), self._state_to_tensor(state))
        return Outputs(to_numpy(dist_inputs), to_numpy(values), None if next_state is None else to_numpy(next_state))

    def step(self, obs: Mapping[str, Tensor], state: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
        """Do as `act` does, from tensors to float32 tensors, so that it can be traced. `state` may be written to."""
        self._set_training(False)
        if state is not None:
            # A recurrent module takes sequences, here of one step each.
            obs = {name: column[:, None] for name, column in obs.items()}
        outputs = self._call_module(obs, state)
        next_state = _join_state(outputs.state) if outputs.state else None
        return outputs.dist_inputs.float(), outputs.values.float(), next_state

    def predict_values(self, obs: Columns, state: np.ndarray | None) -> tuple[np.ndarray, Arrays]:
        values = self.act(obs, state).value
        assert values is not None

        activations = {}
        exposed = getattr(self.module, "activations", None)
        if isinstance(exposed, Mapping):
            for name, tensor in exposed.items():
                array = to_numpy(tensor)
                has_time_axis = state is not None and array.ndim > 1 and array.shape[1] == 1
                activations[name] = array[:, 0] if has_time_axis else array
        return values, activations

    # Training.

    def infer_dist_inputs(self, obs: Columns, sequences: Sequences | None) -> np.ndarray:
        self._set_training(False)
        # A user's module that is random draws the same each time, so that two answers differ only by their weights.
        same_draws = contextlib.nullcontext() if self._user_inputs is None else seeded_globals(0)
        with torch.no_grad(), same_draws:
            return to_numpy(self._run_minibatch(self._to_tensors(obs), sequences).dist_inputs)

    def infer(self, obs: Columns) -> tuple[np.ndarray, np.ndarray]:
        dist_inputs, values, _ = self.act(obs, None)
        assert values is not None
        return dist_inputs, values

    def forward(self, obs: Columns, sequences: Sequences | None) -> tuple[np.ndarray, np.ndarray]:
        dist_inputs, values = self.forward_on_device(self._to_tensors(obs), sequences)
        self._last_forward = _MinibatchOutputs(dist_inputs, values, sequences)
        return to_numpy(dist_inputs), to_numpy(values)

    def forward_on_device(self, obs: Mapping[str, Tensor], sequences: Sequences | None) -> tuple[Tensor, Tensor]:
        """Do as `forward` does, with tensors that are on the device and stay there. The caller runs autograd."""
        self._set_training(self._train_mode)
        if self._needs_randomness_check:
            self._refuse_randomness(obs, sequences)
            self._needs_randomness_check = False
        if not self._train_mode:
            # cuDNN gives an RNN's gradient only in training mode, which without dropout computes the same.
            for rnn in self._rnns:
                rnn.dropout = 0.0
                rnn.train()
        outputs = self._run_minibatch(obs, sequences)
        return outputs.dist_inputs, outputs.values

    def _refuse_randomness(self, obs: Mapping[str, Tensor], sequences: Sequences | None) -> None:
        with torch.no_grad(), seeded_globals(1):
            first = self._run_minibatch(obs, sequences).dist_inputs
        with torch.no_grad(), seeded_globals(2):
            second = self._run_minibatch(obs, sequences).dist_inputs
        if not torch.allclose(first, second, rtol=1e-4, atol=1e-5, equal_nan=True):
            raise ConfigError(
                "model.module gives two answers for one input, so an update would not see the policy that sampled. "
                "Draw no noise unless self.training, as in F.dropout(x, p, self.training), or set model.train_mode."
            )

    def backward(
        self,
        d_dist_inputs: np.ndarray,
        d_values: np.ndarray,
        auxiliary_batch: Callable[[], AuxiliaryBatch] | None = None,
    ) -> float | None:
        outputs = self._last_forward
        assert outputs is not None
        self._last_forward = None
        auxiliary_loss = self._auxiliary_loss(auxiliary_batch, outputs.sequences)

        # An output has no gradient if all the layers that lead to it are frozen.
        roots: list[Tensor] = []
        root_gradients: list[Tensor | None] = []
        for output, gradient in ((outputs.dist_inputs, d_dist_inputs), (outputs.values, d_values)):
            if output.requires_grad:
                roots.append(output)
                root_gradients.append(to_tensor(gradient, self.device))
        if auxiliary_loss is not None and auxiliary_loss.requires_grad:
            roots.append(auxiliary_loss)
            root_gradients.append(None)

        self.module.zero_grad()
        torch.autograd.backward(roots, root_gradients)
        return None if auxiliary_loss is None else float(auxiliary_loss.detach())

    def _auxiliary_loss(
        self, auxiliary_batch: Callable[[], AuxiliaryBatch] | None, sequences: Sequences | None
    ) -> Tensor | None:
        """Call the module's `auxiliary_loss`, if it has one, with the arguments that it names. Return the mean."""
        method = getattr(self.module, "auxiliary_loss", None)
        if method is None or auxiliary_batch is None:
            return None

        named = parameters(method)
        arguments: dict[str, object] = {}
        if "filled" in named:
            arguments["filled"] = None if sequences is None else to_tensor(sequences.filled, self.device)
        if "batch" in named:
            transitions = auxiliary_batch()
            columns = self._padded(self._to_tensors(transitions.columns), sequences)
            next_obs = self._padded(self._to_tensors(transitions.next_obs), sequences)
            arguments["batch"] = {**columns, "next_obs": self._as_observation(next_obs)}

        loss = method(**arguments)
        return None if loss is None else loss.mean()

    # Statistics of the inputs.

    def needs_first_images(self) -> bool:
        return any(encoder.needs_first_images for encoder in self._image_encoders.values())

    def observe_images(self, images: Columns) -> None:
        for name, encoder in self._image_encoders.items():
            encoder.observe(images[name])

    def observe_minibatch(self, obs: Columns, sequences: Sequences | None) -> None:
        # In training mode the layers have gathered their statistics already, and one row has no variance.
        if self._train_mode or not self._layers_with_stats or len(obs[VECTOR]) < 2:
            return
        try:
            for layer in self._layers_with_stats:
                layer.train()
            with torch.no_grad():
                self._run_minibatch(self._to_tensors(obs), sequences)
        finally:
            self.module.eval()

    # Weights.

    def weights(self) -> Arrays:
        return {name: to_numpy(tensor) for name, tensor in self.module.state_dict().items()}

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        self.module.load_state_dict({name: torch.tensor(weights[name]) for name in self.module.state_dict()})
        # The initial state may be one of the weights.
        self._read_initial_state()

    @property
    def is_float32(self) -> bool:
        """Whether it computes in float32 throughout."""
        dtypes = {parameter.dtype for parameter in self.module.parameters() if parameter.is_floating_point()}
        return dtypes <= {torch.float32} and not self._uses_bfloat16

    def cast_weights_to_float32(self) -> None:
        """Turn a user's module of another type, such as bfloat16, into one of float32."""
        self.module.float()
        self._dtype = torch.float32
        if self._user_inputs is not None:
            self._user_inputs.dtype = torch.float32

    def _read_initial_state(self) -> None:
        method = getattr(self.module, "initial_state", None)
        state: Any = [] if method is None else method()
        self._state_is_one_tensor = isinstance(state, Tensor | np.ndarray)
        if self._state_is_one_tensor:
            state = [state]
        parts = [to_numpy(torch.as_tensor(part)) for part in state]
        self.state_shapes = [part.shape for part in parts]
        if parts:
            self.initial_state = np.concatenate([part.ravel() for part in parts], dtype=np.float32)
        else:
            self.initial_state = np.zeros(0, np.float32)

    # Calling the module.

    def _set_training(self, training: bool) -> None:
        # `train` visits every layer, so it is not called at each step for nothing.
        if self.module.training != training:
            self.module.train(training)

    def _run_minibatch(self, obs: Mapping[str, Tensor], sequences: Sequences | None) -> _MinibatchOutputs:
        if sequences is None:
            outputs = self._call_module(obs, None)
            return _MinibatchOutputs(outputs.dist_inputs.float(), outputs.values.float(), None)

        outputs = self._call_module(self._padded(obs, sequences), self._state_to_tensor(sequences.state))
        real_steps = to_tensor(np.flatnonzero(sequences.filled), self.device)
        dist_inputs = outputs.dist_inputs.index_select(0, real_steps)
        values = outputs.values.index_select(0, real_steps)
        return _MinibatchOutputs(dist_inputs.float(), values.float(), sequences)

    def _padded(self, columns: Mapping[str, Tensor], sequences: Sequences | None) -> dict[str, Tensor]:
        """Lay a minibatch's rows out as [sequences, steps, ...], padded with zeros, if it is recurrent."""
        if sequences is None:
            return dict(columns)
        real_steps = to_tensor(np.flatnonzero(sequences.filled), self.device)
        padded = {}
        for name, column in columns.items():
            steps = column.new_zeros((sequences.filled.size, *column.shape[1:])).index_copy_(0, real_steps, column)
            padded[name] = steps.unflatten(0, sequences.filled.shape)
        return padded

    def _call_module(self, columns: Mapping[str, Tensor], state: Tensor | None) -> _ModuleOutputs:
        """Run the module on columns of shape [rows, ...], or [sequences, steps, ...] if it has state."""
        arguments = [self._as_observation(columns)]
        if state is not None:
            arguments.append(self._split_state(state))
        previous_step = {} if self._user_inputs is None else self._user_inputs.previous_step(columns)

        with torch.autocast(self.device.type, torch.bfloat16) if self._uses_bfloat16 else contextlib.nullcontext():
            answer = self.module(*arguments, **previous_step)
        return self._check_answer(answer, tuple(columns[VECTOR].shape[:-1]), is_recurrent=state is not None)

    def _to_tensors(self, columns: Arrays) -> dict[str, Tensor]:
        return {name: to_tensor(column, self.device) for name, column in columns.items()}

    def _as_observation(self, columns: Mapping[str, Tensor]) -> Any:
        """Return the module's first argument. The built-in module takes the columns as they are."""
        return columns if self._user_inputs is None else self._user_inputs.observation(columns)

    def _state_to_tensor(self, state: np.ndarray | None) -> Tensor | None:
        # It is copied because a user's module may work in place.
        return None if state is None else to_tensor(state.copy(), self.device)

    def _split_state(self, state: Tensor) -> Tensor | tuple[Tensor, ...]:
        """Return states of shape [rows, state size] in the form of the module's `initial_state()`, with rows first."""
        flat_parts = state.to(self._dtype).split([math.prod(shape) for shape in self.state_shapes], dim=1)
        parts = []
        for flat_part, shape in zip(flat_parts, self.state_shapes, strict=True):
            parts.append(flat_part.reshape(-1, *shape).contiguous())
        return parts[0] if self._state_is_one_tensor else tuple(parts)

    def _check_answer(self, answer: object, leading_shape: tuple[int, ...], is_recurrent: bool) -> _ModuleOutputs:
        """Return what the module returned, flattened. Raises ConfigError if it has the wrong form or shapes."""
        allowed_lengths = (3,) if is_recurrent else (2, 3)
        if not isinstance(answer, tuple | list) or len(answer) not in allowed_lengths:
            wanted = "(dist_inputs, value, state)" if is_recurrent else "(dist_inputs, value)"
            raise ConfigError(f"model.module should return {wanted}, but returned {brief(answer)}.")

        dist_inputs, values = answer[:2]
        if not isinstance(dist_inputs, Tensor) or not isinstance(values, Tensor):
            raise ConfigError(
                f"model.module should return tensors, but returned {brief(answer)}. "
                "Where the value is not used, as by SAC, return one zero for each row."
            )
        wanted_shape = (*leading_shape, self._output_size)
        if dist_inputs.shape != wanted_shape or values.numel() != math.prod(leading_shape):
            raise ConfigError(
                f"model.module returned shapes {tuple(dist_inputs.shape)} and {tuple(values.shape)}, where "
                f"{wanted_shape} and {leading_shape} are needed. A Discrete action takes one logit per choice, "
                "and a Box its means and then its log deviations."
            )

        state: list[Tensor] = []
        if is_recurrent:
            _, _, returned_state = answer
            state = [returned_state] if isinstance(returned_state, Tensor) else list(returned_state)
        rows = leading_shape[0]
        shapes = [tuple(part.shape) for part in state]
        if shapes != [(rows, *shape) for shape in self.state_shapes]:
            raise ConfigError(
                f"model.module returned state of shapes {shapes}. Each part needs the batch ({rows}) first, "
                f"and then its shape in initial_state(): {self.state_shapes}."
            )
        return _ModuleOutputs(dist_inputs.reshape(-1, self._output_size), values.reshape(-1), state)


def _input_dtype(module: nn.Module) -> torch.dtype:
    """Return the dtype that all of a module's parameters share. One that mixes them gets float32, and casts it."""
    dtypes = {parameter.dtype for parameter in module.parameters() if parameter.is_floating_point()}
    return dtypes.pop() if len(dtypes) == 1 else torch.float32


def _join_state(parts: Sequence[Tensor]) -> Tensor:
    """Return the parts of a recurrent state as one float32 tensor, shape [rows, state size]."""
    # A trace would keep `len(part)` as a constant.
    flat_parts = [part.reshape(part.shape[0], -1) for part in parts]
    return torch.cat(flat_parts, dim=1).float()
