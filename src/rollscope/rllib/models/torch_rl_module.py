"""`TorchRLModule`, and PPO's default module for programs that derive from it or reach into it."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rollscope.rllib.data.preprocessing import to_numpy
from rollscope.rllib.models.encoders import ACTOR, CRITIC, ENCODER_OUT
from rollscope.rllib.models.module_catalog import PPOCatalog
from rollscope.rllib.models.rl_module import RLModule, ValueFunctionAPI


class TorchRLModule(nn.Module, RLModule):
    """Subclass it for a network of your own. PPO needs `action_dist_inputs` from it, and `compute_values`."""

    _shown_as = "TorchRLModule"
    framework = "torch"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        nn.Module.__init__(self)
        RLModule.__init__(self, *args, **kwargs)

    def forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self.forward_train(batch, **kwargs)

    def _forward_inference(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        with torch.no_grad():
            return self._forward(batch, **kwargs)

    def _forward_exploration(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        with torch.no_grad():
            return self._forward(batch, **kwargs)

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {name: to_numpy(tensor).copy() for name, tensor in self.state_dict().items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.load_state_dict({name: torch.as_tensor(value) for name, value in state.items()})


class DefaultPPOTorchRLModule(TorchRLModule, ValueFunctionAPI):
    """An `encoder`, and the heads `pi` and `vf`. Where it is named as it is, the core's faster network stands in."""

    _shown_as = "DefaultPPOTorchRLModule"
    _default_catalog_class = PPOCatalog

    def setup(self) -> None:
        catalog = self.catalog
        self.encoder = catalog.build_actor_critic_encoder(framework="torch")
        self.pi = catalog.build_pi_head(framework="torch")
        self.vf = catalog.build_vf_head(framework="torch")

    def get_initial_state(self) -> Any:
        encoder: Any = getattr(self, "encoder", None)
        return encoder.get_initial_state() if hasattr(encoder, "get_initial_state") else {}

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        encoded = self.encoder(batch)
        outputs = {"action_dist_inputs": self.pi(encoded[ENCODER_OUT][ACTOR])}
        return outputs | {key: encoded[key] for key in ("state_out",) if key in encoded}

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        encoded = self.encoder(batch)
        features = encoded[ENCODER_OUT]
        outputs = {"action_dist_inputs": self.pi(features[ACTOR]), "embeddings": features[CRITIC]}
        return outputs | {key: encoded[key] for key in ("state_out",) if key in encoded}

    def compute_values(self, batch: dict[str, Any], embeddings: Tensor | None = None) -> Tensor:
        """Return the value of each observation."""
        if embeddings is None:
            embeddings = self.encoder(batch)[ENCODER_OUT][CRITIC]
        values: Tensor = self.vf(embeddings)
        return values.squeeze(-1)
