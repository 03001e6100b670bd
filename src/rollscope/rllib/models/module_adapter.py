"""A program's TorchRLModule as the core's torch module."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rollscope.errors import ConfigError
from rollscope.policies.network import NetworkPolicy
from rollscope.rllib.data.preprocessing import map_leaves
from rollscope.rllib.data.unsupported import describe, is_ours, refuse
from rollscope.rllib.models.action_distribution import is_usual_distribution
from rollscope.rllib.models.core_networks import torch_network_of
from rollscope.rllib.models.model_v2 import leaves_of
from rollscope.rllib.models.module_inputs import nested_like, state_parts
from rollscope.rllib.models.torch_adapter import added_loss, loss_columns, raw_field
from rollscope.spaces import ObservationCodec, Spaces, is_image, nest
from rollscope.utils.imports import parameters

# From the batch and what `forward_train` returned, to the loss. PPO's own part of that is the third argument.
LossFunction = Callable[[dict[str, Any], dict[str, Any], Tensor], Tensor]


class ModuleAdapter(nn.Module):
    """Calls `forward_exploration` to act and `forward_train` to learn, with batches as RLlib makes them."""

    def __init__(self, module: Any, spaces: Spaces, *, flattens: bool) -> None:
        super().__init__()
        self.rl_module = module
        self._spaces = spaces
        self._fields = ObservationCodec(spaces.observation).fields
        self._flattens = flattens
        self._example_state = module.get_initial_state()
        self._takes_embeddings = _takes_embeddings(module)
        self._loss_function: LossFunction | None = None
        self._is_loss_checked = False
        # Those of the latest minibatch, until its loss has been added.
        self._batch_and_outputs: tuple[dict[str, Any], dict[str, Any]] | None = None
        _require_usual_distribution(module, spaces.action)

    def initial_state(self) -> list[Tensor]:
        parts = state_parts(self.rl_module.get_initial_state())
        return [torch.as_tensor(part, dtype=torch.float32) for part in parts]

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.rl_module.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        return self.rl_module.load_state_dict(state_dict)

    def _observation(self, obs: Any, leading_axes: int) -> Any:
        """Return the core's inputs as RLlib would give them, with the same leading axes."""
        tensors = leaves_of(obs)
        if self._flattens:
            pairs = zip(tensors, self._fields, strict=True)
            parts = [(tensor * 255.0).round() if is_image(field.space) else tensor for tensor, field in pairs]
            return torch.cat([part.flatten(leading_axes) for part in parts], dim=-1)
        parts = []
        for tensor, field in zip(tensors, self._fields, strict=True):
            rows = raw_field(tensor.flatten(0, leading_axes - 1), field.space)
            if field.space.dtype.kind != "f":
                rows = rows.to(torch.from_numpy(np.zeros(0, field.space.dtype)).dtype)
            parts.append(rows.reshape((*tensor.shape[:leading_axes], *field.space.shape)))
        return nest(self._spaces.observation, iter(parts))

    def forward(self, obs: Any, state: Sequence[Tensor] | None = None) -> tuple[Any, ...]:
        # The leading axes are [rows], or for a recurrent module [sequences, steps].
        batch = {"obs": self._observation(obs, 1 if state is None else 2)}
        if state is not None:
            sequences, steps = leaves_of(obs)[0].shape[:2]
            batch["state_in"] = nested_like(self._example_state, iter(state))
            batch["seq_lens"] = torch.full((sequences,), steps, device=state[0].device)

        outputs, values = self._train_pass(batch) if self.training else self._acting_pass(batch)
        if "action_dist_inputs" not in outputs:
            refuse(
                f"training {type(self.rl_module).__name__}, which returns no action_dist_inputs",
                "Return them, or leave this module out of policies_to_train if it only acts.",
            )
        if state is None:
            return outputs["action_dist_inputs"], values
        return outputs["action_dist_inputs"], values, state_parts(outputs["state_out"])

    def _acting_pass(self, batch: dict[str, Any]) -> tuple[dict[str, Any], Tensor]:
        # A module may take its batch apart, so each call gets its own.
        outputs = self.rl_module.forward_exploration(_own_copy(batch))
        if "vf_preds" in outputs:
            return outputs, outputs["vf_preds"]
        if hasattr(self.rl_module, "compute_values"):
            return outputs, self.rl_module.compute_values(_own_copy(batch))
        return outputs, self._values_in(self.rl_module.forward_train(_own_copy(batch)))

    def _train_pass(self, batch: dict[str, Any]) -> tuple[dict[str, Any], Tensor]:
        module = self.rl_module
        has_values = hasattr(module, "compute_values")
        untouched = _own_copy(batch)
        if has_values and isinstance(batch["obs"], Mapping):
            # RLlib computes the values of a train batch first, and modules that mask count on what that leaves in it.
            with torch.no_grad():
                module.compute_values(batch)
            # Until 2.37 it did that on another batch, and modules of that time take each batch apart anew.
            if not self._takes_embeddings and batch.keys() == untouched.keys():
                batch = _own_copy(untouched)
        outputs = module.forward_train(batch)
        if self._loss_function is not None:
            self._batch_and_outputs = batch, outputs
        if not has_values:
            return outputs, self._values_in(outputs)
        if not self._takes_embeddings:
            return outputs, outputs["vf_preds"] if "vf_preds" in outputs else module.compute_values(untouched)
        if "embeddings" in outputs:
            return outputs, module.compute_values(batch, embeddings=outputs["embeddings"])
        return outputs, module.compute_values(batch)

    def _values_in(self, outputs: Mapping[str, Tensor]) -> Tensor:
        if "vf_preds" not in outputs:
            name = type(self.rl_module).__name__
            raise ConfigError(f"PPO needs values from {name}. Give it compute_values(batch, embeddings=None).")
        return outputs["vf_preds"]

    # A Learner's own term in the loss.

    def set_loss_function(self, loss_function: LossFunction) -> None:
        """Have every gradient step include what this function adds to PPO's loss."""
        self._loss_function = loss_function
        self.auxiliary_loss = self._added_loss

    def _added_loss(self, batch: dict[str, Any], filled: Tensor | None) -> Tensor:
        assert self._loss_function is not None and self._batch_and_outputs is not None
        loss_function = self._loss_function
        inputs, outputs = self._batch_and_outputs
        self._batch_and_outputs = None
        inputs["new_obs"] = self._observation(batch.pop("next_obs"), batch["rewards"].ndim)
        inputs |= loss_columns(batch, self._spaces.action)
        if filled is not None:
            inputs["loss_mask"] = filled
        what = None if self._is_loss_checked else "a Learner whose loss scales or replaces PPO's"
        self._is_loss_checked = True
        return added_loss(lambda ppo_loss: loss_function(inputs, outputs, ppo_loss), refuse_as=what)


def _takes_embeddings(module: Any) -> bool:
    """Say whether a module's `compute_values` has the second parameter that came with RLlib 2.38."""
    return hasattr(module, "compute_values") and len(parameters(module.compute_values)) > 1


def _own_copy(batch: dict[str, Any]) -> dict[str, Any]:
    """Return the same tensors in new dicts."""
    return map_leaves(lambda tensor: tensor, batch)


def _require_usual_distribution(module: Any, action_space: Any) -> None:
    for phase in ("inference", "exploration", "train"):
        kind = getattr(module, f"get_{phase}_action_dist_cls")()
        if not (is_ours(kind) and is_usual_distribution(kind, action_space)):
            refuse(
                f"the action distribution {describe(kind)} (of {type(module).__name__})",
                "Return logits, or means and log deviations, for the usual distribution of the action space.",
            )


def adapter_of(core: NetworkPolicy) -> ModuleAdapter | None:
    """Return the adapter of the RLModule that a policy's network runs, or None if it runs none."""
    network = torch_network_of(core)
    if network is not None and isinstance(network.module, ModuleAdapter):
        return network.module
    return None
