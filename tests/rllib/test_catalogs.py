"""Catalogs of a program's own, and the encoders and heads that they are made of."""

import gymnasium
import numpy as np
import pytest
import torch
from rllib.kit import small, train
from rllib.own_modules import SIGNAL, THREE, Copy, MaskedCopy
from torch import nn

from rollscope import rllib
from rollscope.rllib import DefaultPPOTorchRLModule, NotSupportedError, PPOCatalog, RLModuleSpec

pytestmark = pytest.mark.slow


class FieldEncoder(rllib.TorchModel, rllib.Encoder):
    def __init__(self, config):
        super().__init__(config)
        self.layer = nn.Linear(3, 7)

    def _forward(self, inputs, **kwargs):
        return {"encoder_out": self.layer(inputs["obs"]["observations"])}


class FieldEncoderConfig(rllib.ModelConfig):
    output_dims = (7,)

    def build(self, framework):
        return FieldEncoder(self)


class ChoosesItsEncoder(PPOCatalog):
    @classmethod
    def _get_encoder_config(cls, observation_space, **kwargs):
        return FieldEncoderConfig()


class ReplacesItsEncoder(PPOCatalog):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.actor_critic_encoder_config = rllib.ActorCriticEncoderConfig(base_encoder_config=FieldEncoderConfig())


class Forgiving(MaskedCopy):
    step = Copy.step


class Plain(DefaultPPOTorchRLModule):
    pass


def built(observation_space=SIGNAL, action_space=THREE, catalog_class=None, **settings):
    spec = RLModuleSpec(Plain, observation_space, action_space, model_config=settings, catalog_class=catalog_class)
    return spec.build()


@pytest.mark.parametrize("catalog", [ChoosesItsEncoder, ReplacesItsEncoder])
def test_a_catalogs_own_encoder_is_trained_and_restored(tmp_path, catalog):
    spec = RLModuleSpec(catalog_class=catalog, model_config={"fcnet_hiddens": [7]})
    config = small(Forgiving, new=True, batch=128).training(lr=0.03, num_epochs=4).rl_module(rl_module_spec=spec)
    algorithm = config.build()
    for _ in range(5):
        algorithm.train()
    algorithm.save(tmp_path / "saved")
    algorithm.stop()

    module = rllib.RLModule.from_checkpoint(tmp_path / "saved")["default_policy"]

    logits = module.forward_inference({"obs": {"observations": torch.eye(3)}})["action_dist_inputs"]
    assert logits.argmax(dim=1).tolist() == [0, 1, 2]
    assert any(isinstance(part, FieldEncoder) for part in module.modules())


def test_the_default_encoder_is_refused_where_it_would_be_built():
    with pytest.raises(NotSupportedError, match="default encoder for Dict"):
        built(MaskedCopy.observation_space)


def test_a_catalogs_own_distribution_is_refused_by_name():
    class Tempered(rllib.TorchCategorical):
        pass

    class Choosing(PPOCatalog):
        def get_action_dist_cls(self, framework):
            return Tempered

    with pytest.raises(NotSupportedError, match="Tempered"):
        train(small(Copy, new=True).rl_module(rl_module_spec=RLModuleSpec(catalog_class=Choosing)))


def test_layers_follow_the_settings():
    module = built(
        fcnet_hiddens=[5, 4], fcnet_use_layernorm=True, fcnet_kernel_initializer="zeros_", head_fcnet_hiddens=[6]
    )

    encoder = module.encoder.actor_encoder.net.mlp
    assert [type(layer) for layer in encoder] == [nn.Linear, nn.LayerNorm, nn.Tanh] * 2
    assert not encoder[3].weight.any()
    assert [tuple(layer.weight.shape) for layer in module.pi.net.mlp[::2]] == [(6, 4), (3, 6)]


def test_log_deviations_can_be_free_and_are_clipped():
    module = built(action_space=SIGNAL, free_log_std=True, log_std_clip_param=2.0)
    module.pi.log_std.data = torch.tensor([-5.0, 1.0, 5.0])

    outputs = module.forward_inference({"obs": torch.eye(3)})["action_dist_inputs"]

    assert outputs[:, 3:].tolist() == [[-2.0, 1.0, 2.0]] * 3


def test_images_pass_through_the_filters_and_an_lstm():
    image = gymnasium.spaces.Box(0, 1, (6, 6, 2), np.float32)
    module = built(image, conv_filters=[[4, 3, 2]], use_lstm=True, lstm_cell_size=5, vf_share_layers=True)
    state = {name: part.expand(2, -1, -1) for name, part in module.get_initial_state().items()}

    outputs = module.forward_inference({"obs": torch.ones(2, 7, 6, 6, 2), "state_in": state})

    assert module.encoder.encoder.lstm.input_size == 3 * 3 * 4
    assert outputs["action_dist_inputs"].shape == (2, 7, 3)


def test_several_choices_agree_with_one_distribution_for_each():
    module = built(action_space=gymnasium.spaces.MultiDiscrete([2, 3]))
    logits, other_logits = torch.randn(2, 4, 5)
    actions = torch.tensor([[0, 2], [1, 0], [1, 1], [0, 0]])
    kind = module.get_train_action_dist_cls()
    parts, others = (
        [torch.distributions.Categorical(logits=part) for part in each.split([2, 3], dim=1)]
        for each in (logits, other_logits)
    )

    joint = kind.from_logits(logits)

    assert torch.allclose(joint.logp(actions), parts[0].log_prob(actions[:, 0]) + parts[1].log_prob(actions[:, 1]))
    assert torch.allclose(joint.entropy(), parts[0].entropy() + parts[1].entropy())
    divergence = sum(map(torch.distributions.kl_divergence, parts, others))
    assert torch.allclose(joint.kl(kind.from_logits(other_logits)), divergence, atol=1e-6)
    assert joint.to_deterministic().sample().T.tolist() == [part.mode.tolist() for part in parts]


class TakesEachBatchApart(DefaultPPOTorchRLModule):
    """Masks as modules did until RLlib 2.37, when no two calls shared a batch."""

    def __init__(self, config):
        config.observation_space = config.observation_space["observations"]
        super().__init__(config)

    def unpack(self, batch):
        mask = batch["obs"].pop("action_mask")
        batch["obs"] = batch["obs"].pop("observations")
        return mask

    def _forward(self, batch, **kwargs):
        mask = self.unpack(batch)
        outputs = super()._forward_train(batch)
        outputs["action_dist_inputs"] += mask.log().clamp(min=-1e30)
        return outputs

    _forward_train = _forward

    def compute_values(self, batch):
        self.unpack(batch)
        return super().compute_values(batch)


def test_a_module_that_takes_each_batch_apart_learns_both_heads():
    spec = RLModuleSpec(TakesEachBatchApart, model_config={"fcnet_hiddens": [8]})
    config = small(MaskedCopy, new=True, batch=128).training(lr=0.03, num_epochs=4).rl_module(rl_module_spec=spec)

    algorithm, results = train(config, iterations=8)

    batch = {"obs": {"observations": torch.eye(3), "action_mask": torch.ones(3, 3)}}
    assert results[-1]["env_runners"]["episode_return_mean"] > 0.9
    assert algorithm.get_module().compute_values(batch).min() > 0.6
