"""A torch module, built in or the user's own, behind the network interface."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rollscope.config import ModelConfig
from rollscope.distributions import ActionDistribution
from rollscope.errors import ConfigError, brief, listing
from rollscope.networks.base import Arrays, Outputs, Sequences, Steps
from rollscope.networks.torch_modules import StandardModule
from rollscope.previous_step import PreviousStep
from rollscope.references import named_arguments, parameters, resolve
from rollscope.seeds import borrowed_globals
from rollscope.spaces import VECTOR, Columns, Field, ObservationCodec, Spaces, is_one_hot, nest


def pick_device(name: str) -> torch.device:
    """Return the device that the setting names; `auto` takes CUDA if there is one."""
    available = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if name == "auto":
        return torch.device("cuda" if available["cuda"] else "cpu")
    if not available[name.partition(":")[0]]:
        raise ConfigError(f"device is {name!r}, but torch {torch.__version__} finds none here. Set it to 'auto'.")
    return torch.device(name)


def _numpy(tensor: Tensor) -> np.ndarray:
    # On a CPU, numpy() shares the tensor's memory.
    return tensor.detach().cpu().numpy().copy()


def _user_module(config: ModelConfig, offered: Mapping[str, Any]) -> nn.Module:
    source = resolve(config.module)
    if isinstance(source, nn.Module):
        return copy.deepcopy(source)
    module = source(**{**named_arguments(source, offered), **config.module_config})
    if not isinstance(module, nn.Module):
        raise ConfigError(f"model.module should give a torch.nn.Module, but gave {brief(module)}.")
    return module


class TorchNetwork:
    """Runs a module forward, and feeds the NumPy loss's gradient back into autograd."""

    def __init__(
        self,
        spaces: Spaces,
        observations: ObservationCodec,
        previous: PreviousStep | None,
        distribution: ActionDistribution,
        config: ModelConfig,
        seed: int,
        device: str,
    ) -> None:
        self.device = pick_device(device)
        self._observations, self._outputs = observations, distribution.input_size
        offered: dict[str, Any] = {"observation_space": spaces.observation, "action_space": spaces.action}
        offered |= {"inputs": observations.size, "previous_inputs": observations.spare, "outputs": self._outputs}
        spans = {f"previous_{part}": getattr(previous, part) for part in config.previous}
        with borrowed_globals(seed):
            built_in = config.module is None
            module = StandardModule(observations, distribution, config) if built_in else _user_module(config, offered)
        self.module: Any = module.to(self.device).eval()
        self._built_in, self._previous = built_in, {} if built_in else spans
        if unnamed := self._previous.keys() - parameters(module.forward).keys():
            raise ConfigError(f"model.previous is set, so model.module's forward must take {listing(unnamed)}.")
        if any(map(nn.parameter.is_lazy, self.module.parameters())):
            raise ConfigError("model.module has lazy layers. Give them their sizes: it may name `inputs` for that.")
        self._read_initial_state()
        if config.recurrent and not self.initial_state.size:
            raise ConfigError("model.recurrent is set, but model.module has no initial_state() method. Add one.")
        self._optimizer: torch.optim.Adam | None = None

    def _read_initial_state(self) -> None:
        state: Any = getattr(self.module, "initial_state", list)()
        self._state_is_one_tensor = isinstance(state, Tensor | np.ndarray)
        parts = [_numpy(torch.as_tensor(part)) for part in ([state] if self._state_is_one_tensor else state)]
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
        return nest(self._observations.space, (self._field(field, columns) for field in self._observations.fields))

    @staticmethod
    def _field(field: Field, columns: Mapping[str, Tensor]) -> Tensor:
        if field.image:
            return columns[field.name].float() / 255.0
        values = columns[VECTOR][..., field.span]
        one_hot = is_one_hot(field.space)
        return values if one_hot else values.reshape(*values.shape[:-1], *(field.space.shape or (1,)))

    def _call(self, obs: Columns, state: np.ndarray | None) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Run the module on rows of shape [batch, ...], or [batch, time, ...] if it has state."""
        leading, arguments = obs[VECTOR].shape[:-1], [self._inputs(obs)]
        if state is not None:
            parts = self._tensor(state.copy()).split([math.prod(shape) for shape in self._state_shapes], dim=1)
            shaped = [p.reshape(-1, *shape).contiguous() for p, shape in zip(parts, self._state_shapes, strict=True)]
            arguments.append(shaped[0] if self._state_is_one_tensor else tuple(shaped))
        previous = {name: self._tensor(obs[VECTOR][..., span].copy()) for name, span in self._previous.items()}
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
        return Outputs(_numpy(dist_inputs.float()), _numpy(value.float()), None if flat is None else _numpy(flat))

    def predict(self, obs: Columns, state: np.ndarray | None) -> tuple[np.ndarray, Arrays]:
        value = np.asarray(self.act(obs, state).value)
        exposed = getattr(self.module, "activations", None)
        named = {name: _numpy(each) for name, each in exposed.items()} if isinstance(exposed, Mapping) else {}
        if state is not None:
            named = {name: each[:, 0] if each.shape[1:2] == (1,) else each for name, each in named.items()}
        return value, named

    def forward(self, obs: Columns, sequences: Sequences | None) -> tuple[np.ndarray, np.ndarray]:
        self._set_training(True)
        self._sequences = sequences
        if sequences is None:
            dist_inputs, value, _ = self._call(obs, None)
        else:
            dist_inputs, value, _ = self._call(self._padded(obs), sequences.state)
            places = self._tensor(np.flatnonzero(sequences.filled))
            dist_inputs, value = dist_inputs.index_select(0, places), value.index_select(0, places)
        self._graph = dist_inputs.float(), value.float()
        return _numpy(self._graph[0]), _numpy(self._graph[1])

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
        self._adam().zero_grad()
        torch.autograd.backward([output for output, _ in pairs], [gradient for _, gradient in pairs])
        del self._graph
        return None if auxiliary is None else float(auxiliary.detach().mean())

    def _adam(self) -> torch.optim.Adam:
        # Made on first use: it imports much of torch, which workers and loaded policies never need.
        if self._optimizer is None:
            self._parameters = list(self.module.parameters())
            self._optimizer = torch.optim.Adam(self._parameters, fused=True)
        return self._optimizer

    def step(self, lr: float, max_norm: float | None, eps: float) -> float:
        optimizer = self._adam()
        norm = nn.utils.clip_grad_norm_(self._parameters, max_norm or math.inf, foreach=self.device.type != "mps")
        optimizer.param_groups[0].update(lr=lr, eps=eps)
        optimizer.step()
        return float(norm)

    def weights(self) -> Arrays:
        return {name: _numpy(each) for name, each in self.module.state_dict().items()}

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        self.module.load_state_dict({name: torch.tensor(weights[name]) for name in self.module.state_dict()})
        self._read_initial_state()

    def optimizer_state(self) -> Arrays:
        state = self._optimizer.state_dict()["state"] if self._optimizer else {}
        return {f"{index}.{name}": _numpy(each) for index, moments in state.items() for name, each in moments.items()}

    def load_optimizer_state(self, state: Mapping[str, np.ndarray]) -> None:
        nested: dict[int, dict[str, Tensor]] = {}
        for key, array in state.items():
            index, _, name = key.partition(".")
            nested.setdefault(int(index), {})[name] = torch.tensor(array)
        self._adam().load_state_dict({**self._adam().state_dict(), "state": nested})
