"""A policy's `dist_class`: the core's action distribution, with tensors in and out."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces as gym
from torch import Tensor

from rollscope.errors import ConfigError
from rollscope.networks.distributions import ActionDistribution
from rollscope.policies.network import NetworkPolicy
from rollscope.rllib.data.actions import flat_actions, nested_actions
from rollscope.rllib.data.preprocessing import map_leaves, to_numpy, unbatch
from rollscope.spaces import ActionCodec, Simplex

_NEVER = -1e30


def _input_size(space: gym.Space, model_config: Any = None, **_: Any) -> int:
    """Return how many outputs a network needs for an action space."""
    return ActionDistribution(space).input_size


class _Distribution:
    """The distribution that some outputs of a model stand for. `distribution_class` ties it to a policy."""

    _core: NetworkPolicy

    def __init__(self, inputs: Any, model: Any = None, *, greedy: bool = False) -> None:
        self.inputs = inputs
        self._greedy = greedy
        self._rows = to_numpy(inputs).reshape(-1, self._core.distribution.input_size)

    required_input_dim = required_model_output_shape = staticmethod(_input_size)

    @classmethod
    def from_logits(cls, logits: Any) -> "_Distribution":
        return cls(logits)

    def to_deterministic(self) -> "_Distribution":
        return type(self)(self.inputs, greedy=True)

    def deterministic_sample(self) -> Any:
        return self.to_deterministic().sample()

    def _tensor(self, rows: np.ndarray) -> Tensor:
        """Return an answer for each row as a tensor with the leading axes of `inputs`."""
        return torch.from_numpy(rows.reshape((*self.inputs.shape[:-1], *rows.shape[1:])))

    def sample(self) -> Any:
        distribution = self._core.distribution
        # Seeded from torch, so that `torch.manual_seed` decides the draws as it does in RLlib.
        rng = np.random.default_rng(int(torch.randint(2**31, ())))
        noise = None if self._greedy else distribution.noise(rng, len(self._rows))
        sampled = getattr(self._core, "squashed", distribution).sample(self._rows, noise)
        return map_leaves(self._tensor, nested_actions(self._core, sampled))

    def logp(self, actions: Any) -> Tensor:
        is_batch = self.inputs.ndim > 1
        flat = flat_actions(self._core, unbatch(actions) if is_batch else [actions])
        return self._tensor(self._core.distribution.terms(self._rows, flat).log_prob)

    def entropy(self) -> Tensor:
        distribution = self._core.distribution
        # `terms` needs actions, though the entropy does not depend on them.
        any_actions = distribution.sample(self._rows, None)
        return self._tensor(distribution.terms(self._rows, any_actions).entropy())


def distribution_class(core: NetworkPolicy) -> type:
    """Return the distribution class of one policy."""
    return type("ActionDistribution", (_Distribution,), {"_core": core})


def distribution_class_for(space: gym.Space) -> type:
    """Return the usual distribution class of an action space."""
    if isinstance(space, gym.Discrete) and not space.start:
        return TorchCategorical
    if isinstance(space, gym.MultiDiscrete) and space.nvec.ndim == 1 and not space.start.any():
        return TorchMultiCategorical.get_partial_dist_cls(space=space)
    is_vector = isinstance(space, gym.Box) and len(space.shape) == 1 and space.dtype.kind == "f"
    if is_vector and not isinstance(space, Simplex):
        return TorchDiagGaussian
    # These two are all that a distribution reads of a policy.
    acting = SimpleNamespace(distribution=ActionDistribution(space), actions=ActionCodec(space))
    return type("ActionDistribution", (_Distribution,), {"_core": acting})


def is_usual_distribution(kind: type, space: gym.Space) -> bool:
    """Say whether one of this file's classes is the distribution that the core gives an action space."""
    if issubclass(kind, TorchMultiCategorical):
        return isinstance(space, gym.MultiDiscrete) and kind.input_lens in ((), tuple(space.nvec.tolist()))
    by_class = {TorchCategorical: gym.Discrete, TorchDiagGaussian: gym.Box}
    return issubclass(kind, _Distribution) or (
        isinstance(space, by_class.get(kind, ())) and not isinstance(space, Simplex)
    )


class _TorchDistribution:
    """A distribution through which gradients flow, for a program's own terms in the loss."""

    def __init__(self, inputs: Tensor, model: Any = None, *, greedy: bool = False) -> None:
        self.inputs = torch.as_tensor(inputs)
        self._greedy = greedy
        self._distribution = self._build(self.inputs)

    def _build(self, inputs: Tensor) -> torch.distributions.Distribution:
        raise NotImplementedError

    required_input_dim = required_model_output_shape = staticmethod(_input_size)

    @classmethod
    def from_logits(cls, logits: Tensor, **_: Any) -> Any:
        return cls(logits)

    def to_deterministic(self) -> Any:
        return type(self)(self.inputs, greedy=True)

    def deterministic_sample(self) -> Tensor:
        return self._distribution.mode

    def sample(self) -> Tensor:
        return self.deterministic_sample() if self._greedy else self._distribution.sample()

    def rsample(self) -> Tensor:
        return self._distribution.rsample()

    def logp(self, actions: Any) -> Tensor:
        return self._distribution.log_prob(torch.as_tensor(actions))

    def entropy(self) -> Tensor:
        return self._distribution.entropy()

    def kl(self, other: "_TorchDistribution") -> Tensor:
        return torch.distributions.kl_divergence(self._distribution, other._distribution)  # noqa: SLF001


class TorchCategorical(_TorchDistribution):
    """One choice, from logits."""

    def __init__(self, logits: Any = None, model: Any = None, *, probs: Any = None, greedy: bool = False) -> None:
        super().__init__(probs.log() if logits is None else logits, greedy=greedy)

    def _build(self, inputs: Tensor) -> torch.distributions.Distribution:
        return torch.distributions.Categorical(logits=inputs, validate_args=False)


class TorchMultiCategorical(_TorchDistribution):
    """Several choices, from their logits side by side. `input_lens` says how many each has."""

    input_lens: tuple[int, ...] = ()

    def __init__(self, inputs: Any, model: Any = None, input_lens: Any = None, *, greedy: bool = False) -> None:
        sizes = tuple(map(int, self.input_lens if input_lens is None else input_lens))
        if not sizes:
            raise ConfigError("TorchMultiCategorical needs input_lens: how many logits each choice has.")
        self.input_lens = sizes
        super().__init__(inputs, greedy=greedy)

    @classmethod
    def get_partial_dist_cls(cls, *, space: Any = None, input_lens: Any = None) -> type:
        """Return the class for one action space, whose `from_logits` needs only the logits."""
        sizes = space.nvec if input_lens is None else input_lens
        return type(cls.__name__, (cls,), {"input_lens": tuple(map(int, sizes)), "__module__": cls.__module__})

    @classmethod
    def from_logits(cls, logits: Tensor, input_lens: Any = None, **_: Any) -> Any:
        return cls(logits, input_lens=input_lens)

    def to_deterministic(self) -> Any:
        return type(self)(self.inputs, input_lens=self.input_lens, greedy=True)

    def _build(self, inputs: Tensor) -> torch.distributions.Distribution:
        # Shorter choices are padded with logits that are never drawn.
        widest = max(self.input_lens)
        parts = inputs.split(list(self.input_lens), dim=-1)
        padded = [torch.nn.functional.pad(part, (0, widest - part.shape[-1]), value=_NEVER) for part in parts]
        choices = torch.distributions.Categorical(logits=torch.stack(padded, dim=-2), validate_args=False)
        return torch.distributions.Independent(choices, 1, validate_args=False)


class TorchDiagGaussian(_TorchDistribution):
    """Independent normal numbers, from their means and then their log deviations."""

    def __init__(self, loc: Any, scale: Any = None, *, greedy: bool = False) -> None:
        """The new stack gives `loc` and `scale`, and the old one the network's outputs and its model."""
        has_scale = isinstance(scale, Tensor)
        super().__init__(torch.cat([loc, scale.expand_as(loc).log()], dim=-1) if has_scale else loc, greedy=greedy)

    def _build(self, inputs: Tensor) -> torch.distributions.Distribution:
        means, log_deviations = inputs.chunk(2, dim=-1)
        normal = torch.distributions.Normal(means, log_deviations.exp(), validate_args=False)
        return torch.distributions.Independent(normal, 1, validate_args=False)
