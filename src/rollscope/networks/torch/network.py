"""A torch module, built in or the user's own, behind the network interface."""

import contextlib
import copy
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rollscope.config import ModelConfig
from rollscope.errors import ConfigError, brief, listing
from rollscope.networks.base import Arrays, Outputs, Sequences, Steps
from rollscope.networks.distributions import ActionDistribution
from rollscope.networks.inputs import Input, InputLayout
from rollscope.networks.previous_step import PreviousStep
from rollscope.networks.torch.modules import StandardModule, to_unit_range
from rollscope.networks.torch.optimizer import Adam, to_numpy
from rollscope.spaces import VECTOR, Columns, nest, pruned
from rollscope.utils.imports import named_arguments, parameters, resolve
from rollscope.utils.seeding import borrowed_globals


def pick_device(name: str) -> torch.device:
    """Return the device that the setting names; `auto` takes CUDA if there is one."""
    available = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if name == "auto":
        return torch.device("cuda" if available["cuda"] else "cpu")
    if not available[name.partition(":")[0]]:
        raise ConfigError(f"device is {name!r}, but torch {torch.__version__} finds none here. Set it to 'auto'.")
    return torch.device(name)


def _user_module(config: ModelConfig, offered: Mapping[str, Any]) -> nn.Module:
    source = resolve(config.module)
    if isinstance(source, nn.Module):
        return copy.deepcopy(source)
    module = source(**{**named_arguments(source, offered), **config.module_config})
    if not isinstance(module, nn.Module):
        raise ConfigError(f"model.module should give a torch.nn.Module, but gave {brief(module)}.")
    return module


def _input_dtype(module: nn.Module) -> torch.dtype:
    """Return the dtype that all of a module's parameters share. One that mixes them gets float32, and casts it."""
    dtypes = {each.dtype for each in module.parameters() if each.is_floating_point()}
    return dtypes.pop() if len(dtypes) == 1 else torch.float32


class TorchNetwork:
    """Runs a module forward, and feeds the NumPy loss's gradient back into autograd.

    The module stays in evaluation mode, since PPO compares the update's probabilities with those of sampling.
    """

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
        self._layout, self._outputs = layout, distribution.input_size
        self._seen_space = pruned(layout.codec.space, {each.field.path for each in layout.inputs})
        offered: dict[str, Any] = {"observation_space": self._seen_space, "action_space": distribution.space}
        offered |= {"inputs": layout.size, "previous_inputs": layout.codec.spare, "outputs": self._outputs}
        spans = {f"previous_{part}": layout.moved(getattr(previous, part)) for part in config.previous}
        with borrowed_globals(seed):
            built_in = config.module is None
            module = StandardModule(layout, distribution, config) if built_in else _user_module(config, offered)
        self.module: Any = module.to(self.device).eval()
        self._built_in, self._previous = built_in, {} if built_in else spans
        self._dtype = _input_dtype(module)
        self._train_mode = config.train_mode
        self._may_be_random = not (built_in or config.train_mode)
        layers = list(module.modules())
        self._rnns = [layer for layer in layers if isinstance(layer, nn.RNNBase)]
        self._tracking = [layer for layer in layers if getattr(layer, "track_running_stats", False)]
        if unnamed := self._previous.keys() - parameters(module.forward).keys():
            raise ConfigError(f"model.previous is set, so model.module's forward must take {listing(unnamed)}.")
        if any(map(nn.parameter.is_lazy, self.module.parameters())):
            raise ConfigError("model.module has lazy layers. Give them their sizes: it may name `inputs` for that.")
        self._read_initial_state()
        if config.recurrent and not self.initial_state.size:
            raise ConfigError("model.recurrent is set, but model.module has no initial_state() method. Add one.")
        self._optimizer: Adam | None = None

    def _read_initial_state(self) -> None:
        state: Any = getattr(self.module, "initial_state", list)()
        self._state_is_one_tensor = isinstance(state, Tensor | np.ndarray)
        parts = [to_numpy(torch.as_tensor(part)) for part in ([state] if self._state_is_one_tensor else state)]
        self._state_shapes = [part.shape for part in parts]
        self.initial_state = np.concatenate([np.zeros(0), *(part.ravel() for part in parts)], dtype=np.float32)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self.device)

    def _inputs(self, obs: Columns) -> Any:
        columns = {name: self._tensor(column) for name, column in obs.items()}
        if self._built_in:
            return columns
        # These may be the stored rows themselves, and a user's module may work in place.
        columns[VECTOR] = columns[VECTOR].clone()
        return nest(self._seen_space, (self._field(each, columns) for each in self._layout.inputs))

    def _field(self, fed: Input, columns: Mapping[str, Tensor]) -> Tensor:
        name, space = fed.field.name, fed.field.space
        if fed.feed.picture:
            return to_unit_range(columns[name].to(torch.float32, copy=True), fed.feed.picture).to(self._dtype)
        values = columns[name] if fed.holds_large_ids else columns[VECTOR][..., fed.span]
        if not fed.one_hot:
            values = values.reshape(*columns[VECTOR].shape[:-1], *(space.shape or (1,)))
        # A short float would round ids.
        holds_ids = fed.feed.kind == "raw" and space.dtype.kind in "iu"
        return values if holds_ids else values.to(self._dtype)

    def _floats(self, array: np.ndarray) -> Tensor:
        return self._tensor(array.copy()).to(self._dtype)

    def _call(self, obs: Columns, state: np.ndarray | None) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Run the module on rows of shape [batch, ...], or [batch, time, ...] if it has state."""
        leading, arguments = obs[VECTOR].shape[:-1], [self._inputs(obs)]
        if state is not None:
            parts = self._floats(state).split([math.prod(shape) for shape in self._state_shapes], dim=1)
            shaped = [p.reshape(-1, *shape).contiguous() for p, shape in zip(parts, self._state_shapes, strict=True)]
            arguments.append(shaped[0] if self._state_is_one_tensor else tuple(shaped))
        previous = {name: self._floats(obs[VECTOR][..., span]) for name, span in self._previous.items()}
        answer = self.module(*arguments, **previous)
        wanted = "(dist_inputs, value)" if state is None else "(dist_inputs, value, state)"
        if not isinstance(answer, tuple | list) or not len(arguments) < len(answer) <= 3:
            raise ConfigError(f"model.module should return {wanted}, but returned {brief(answer)}.")
        dist_inputs, value = answer[:2]
        if dist_inputs.shape != (*leading, self._outputs) or value.numel() != math.prod(leading):
            raise ConfigError(
                f"model.module returned shapes {tuple(dist_inputs.shape)} and {tuple(value.shape)}, where "
                f"{(*leading, self._outputs)} and {leading} are needed. A Discrete action takes one logit per choice, "
                "and a Box its means and then its log deviations."
            )
        after = [] if state is None else [answer[2]] if isinstance(answer[2], Tensor) else list(answer[2])
        if [tuple(part.shape) for part in after] != [(leading[0], *shape) for shape in self._state_shapes]:
            raise ConfigError(
                f"model.module returned state of shapes {[tuple(part.shape) for part in after]}. Each part needs "
                f"the batch ({leading[0]}) first, and then its shape in initial_state(): {self._state_shapes}."
            )
        return dist_inputs.reshape(-1, self._outputs), value.reshape(-1), after

    def _set_training(self, training: bool) -> None:
        if self.module.training != training:
            self.module.train(training)

    def act(self, obs: Columns, state: np.ndarray | None) -> Outputs:
        self._set_training(False)
        with torch.no_grad():
            stepped = obs if state is None else {name: column[:, None] for name, column in obs.items()}
            dist_inputs, value, after = self._call(stepped, state)
            flat = torch.cat([part.reshape(len(part), -1) for part in after], dim=1) if after else None
        next_state = None if flat is None else to_numpy(flat.float())
        return Outputs(to_numpy(dist_inputs.float()), to_numpy(value.float()), next_state)

    def predict(self, obs: Columns, state: np.ndarray | None) -> tuple[np.ndarray, Arrays]:
        value = np.asarray(self.act(obs, state).value)
        exposed = getattr(self.module, "activations", None)
        named = {name: to_numpy(each) for name, each in exposed.items()} if isinstance(exposed, Mapping) else {}
        if state is not None:
            named = {name: each[:, 0] if each.shape[1:2] == (1,) else each for name, each in named.items()}
        return value, named

    def _run_minibatch(self, obs: Columns, sequences: Sequences | None) -> tuple[Tensor, Tensor]:
        self._sequences = sequences
        if sequences is None:
            dist_inputs, value, _ = self._call(obs, None)
        else:
            dist_inputs, value, _ = self._call(self._padded(obs), sequences.state)
            places = self._tensor(np.flatnonzero(sequences.filled))
            dist_inputs, value = dist_inputs.index_select(0, places), value.index_select(0, places)
        return dist_inputs.float(), value.float()

    def infer(self, obs: Columns, sequences: Sequences | None) -> np.ndarray:
        self._set_training(False)
        # A module that is random draws the same each time, so that two answers differ only by their weights.
        with torch.no_grad(), contextlib.nullcontext() if self._built_in else borrowed_globals(0):
            return to_numpy(self._run_minibatch(obs, sequences)[0])

    def forward(self, obs: Columns, sequences: Sequences | None) -> tuple[np.ndarray, np.ndarray]:
        self._set_training(self._train_mode)
        if self._may_be_random:
            self._refuse_randomness(obs, sequences)
            self._may_be_random = False
        if not self._train_mode:
            # cuDNN gives an RNN's gradient only in training mode, which without dropout computes the same.
            for rnn in self._rnns:
                rnn.dropout = 0.0
                rnn.train()
        self._graph = self._run_minibatch(obs, sequences)
        return to_numpy(self._graph[0]), to_numpy(self._graph[1])

    def _refuse_randomness(self, obs: Columns, sequences: Sequences | None) -> None:
        answers = []
        for seed in (1, 2):
            with torch.no_grad(), borrowed_globals(seed):
                answers.append(self._run_minibatch(obs, sequences)[0])
        if not torch.allclose(answers[0], answers[1], rtol=1e-4, atol=1e-5, equal_nan=True):
            raise ConfigError(
                "model.module gives two answers for one input, so an update would not see the policy that sampled. "
                "Draw no noise unless self.training, as in F.dropout(x, p, self.training), or set model.train_mode."
            )

    def needs_first_pictures(self) -> bool:
        stretches = [encoder.stretch for encoder in self.module.encoders] if self._built_in else []
        return any(each is not None and not each.fitted for each in stretches)

    def observe_pictures(self, obs: Columns) -> None:
        if self._built_in:
            for name, encoder in zip(self.module.image_names, self.module.encoders, strict=True):
                encoder.observe(obs[name])

    def observe_minibatch(self, obs: Columns, sequences: Sequences | None) -> None:
        if self._train_mode or not self._tracking or len(obs[VECTOR]) < 2:
            return
        try:
            for layer in self._tracking:
                layer.train()
            with torch.no_grad():
                self._run_minibatch(obs, sequences)
        finally:
            self.module.eval()

    def _padded(self, columns: Arrays) -> Arrays:
        """Lay the rows of the minibatch in hand out as [sequences, steps], if it is recurrent."""
        if self._sequences is None:
            return columns
        filled = self._sequences.filled
        padded = {name: np.zeros((*filled.shape, *column.shape[1:]), column.dtype) for name, column in columns.items()}
        for name, column in columns.items():
            padded[name][filled] = column
        return padded

    def _auxiliary_loss(self, steps: Callable[[], Steps] | None) -> Tensor | None:
        method = getattr(self.module, "auxiliary_loss", None)
        if method is None:
            return None
        named, arguments = parameters(method), dict[str, Any]()
        if "filled" in named:
            arguments["filled"] = None if self._sequences is None else self._tensor(self._sequences.filled)
        if steps is not None and "batch" in named:
            next_obs, columns = steps()
            arguments["batch"] = {name: self._tensor(column) for name, column in self._padded(columns).items()}
            arguments["batch"]["next_obs"] = self._inputs(self._padded(next_obs))
        return method(**arguments)

    def backward(
        self, d_dist_inputs: np.ndarray, d_values: np.ndarray, steps: Callable[[], Steps] | None = None
    ) -> float | None:
        pairs: list[tuple[Tensor, Tensor | None]] = [
            (self._graph[0], self._tensor(d_dist_inputs)),
            (self._graph[1], self._tensor(d_values)),
        ]
        auxiliary = self._auxiliary_loss(steps)
        if auxiliary is not None:
            pairs.append((auxiliary.mean(), None))
        pairs = [pair for pair in pairs if pair[0].requires_grad]
        self.module.zero_grad()
        torch.autograd.backward([output for output, _ in pairs], [gradient for _, gradient in pairs])
        del self._graph
        return None if auxiliary is None else float(auxiliary.detach().mean())

    def _adam(self) -> Adam:
        # Made on first use: it imports much of torch, which workers and loaded policies never need.
        if self._optimizer is None:
            self._optimizer = Adam(list(self.module.parameters()), self.device)
        return self._optimizer

    def step(self, lr: float, max_norm: float | None, eps: float) -> float:
        return self._adam().step(lr, max_norm, eps)

    def weights(self) -> Arrays:
        return {name: to_numpy(each) for name, each in self.module.state_dict().items()}

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        self.module.load_state_dict({name: torch.tensor(weights[name]) for name in self.module.state_dict()})
        self._read_initial_state()

    def optimizer_state(self) -> Arrays:
        return self._optimizer.state() if self._optimizer else {}

    def load_optimizer_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._adam().load_state(state)
