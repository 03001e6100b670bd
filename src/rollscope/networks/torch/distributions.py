"""The terms of an `ActionDistribution` in torch, for a loss that stays on a GPU. Tests hold them to NumPy's."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import Categorical, Dirichlet, Distribution, Normal, kl_divergence

from rollscope.networks.distributions import (
    LOG_STD_LIMIT,
    MAX_CONCENTRATION,
    MIN_CONCENTRATION,
    ActionDistribution,
    FactorLayout,
)


class TorchTerms(NamedTuple):
    """Each has shape [rows]."""

    log_prob: Tensor
    entropy: Tensor
    kl: Tensor | None
    """KL(old || new), or None if no old inputs were given."""


def torch_terms(
    distribution: ActionDistribution, inputs: Tensor, actions: Tensor, old_inputs: Tensor | None
) -> TorchTerms:
    """Return what `ActionDistribution.terms` does. Nothing here waits for the device."""
    log_probs = []
    entropies = []
    kls = []
    for layout in distribution.layouts():
        factor = _factor(layout, inputs)
        log_probs.append(factor.log_prob(_values(layout, actions)).sum(dim=1))
        entropies.append(factor.entropy().sum(dim=1))
        if old_inputs is not None:
            kls.append(_kl(_factor(layout, old_inputs), factor).sum(dim=1))

    def total(terms: list[Tensor]) -> Tensor:
        return torch.stack([term.float() for term in terms]).sum(dim=0)

    return TorchTerms(total(log_probs), total(entropies), total(kls) if kls else None)


def _factor(layout: FactorLayout, all_inputs: Tensor) -> Distribution:
    """Return a distribution of batch shape [rows, draws]. Checking its arguments would wait for the device."""
    inputs = all_inputs[:, layout.inputs]
    if layout.kind == "gaussian":
        mean, log_std = inputs.chunk(2, dim=1)
        return Normal(mean, log_std.clamp(-LOG_STD_LIMIT, LOG_STD_LIMIT).exp(), validate_args=False)
    inputs = inputs.reshape(len(inputs), layout.draws, -1)
    if layout.kind == "categorical":
        return Categorical(logits=inputs, validate_args=False)
    log_concentration = inputs.double().clamp(math.log(MIN_CONCENTRATION), math.log(MAX_CONCENTRATION))
    return Dirichlet(log_concentration.exp(), validate_args=False)


def _values(layout: FactorLayout, all_actions: Tensor) -> Tensor:
    actions = all_actions[:, layout.actions]
    if layout.kind != "dirichlet":
        return actions
    shares = actions.double().clamp(min=torch.finfo(torch.float32).tiny).reshape(len(actions), layout.draws, -1)
    return shares / shares.sum(dim=2, keepdim=True)


def _kl(old: Distribution, new: Distribution) -> Tensor:
    if isinstance(old, Categorical) and isinstance(new, Categorical):
        # Torch's own picks entries by their values, which waits for the device.
        return (old.probs * (old.logits - new.logits)).sum(dim=2)
    return kl_divergence(old, new)
