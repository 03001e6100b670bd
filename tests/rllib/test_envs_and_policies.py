"""RLlib's env classes, hand-written policies and custom models."""

import gymnasium
import numpy as np
import pettingzoo
import pytest
import torch
from gymnasium import spaces
from rllib.kit import BOX, TWO, Choice, Pair, Steps, chance_of_one, result_of, small, train
from torch import nn

import rollscope as rs
from rollscope.rllib import (
    DefaultCallbacks,
    DefaultModelConfig,
    FullyConnectedNetwork,
    ModelCatalog,
    MultiAgentEnv,
    MultiRLModuleSpec,
    NotSupportedError,
    ParallelPettingZooEnv,
    PettingZooEnv,
    Policy,
    PolicySpec,
    RecurrentNetwork,
    RLModuleSpec,
    TorchModelV2,
    make_multi_agent,
    register_env,
)


def test_group_earns_its_members_sum_and_lists_their_infos():
    infos = []
    register_env(
        "team",
        lambda config: Pair().with_agent_groups({"team": ["a", "b"]}, spaces.Tuple([BOX] * 2), spaces.Tuple([TWO] * 2)),
    )
    config = small("team", batch=4).callbacks(
        on_episode_step=lambda episode, **_: infos.append(episode.last_info_for("team"))
    )

    assert result_of(config)["env_runners"]["agent_episode_returns_mean"] == {"team": 8.0}
    assert infos[0] == {"_group_info": [{"t": 1}, {"t": 1}], "_group_rewards": [1.0, 2.0]}


def test_make_multi_agent_runs_copies():
    result = result_of(small(make_multi_agent(Steps), num_agents=3, length=2))

    assert result["env_runners"]["agent_episode_returns_mean"] == {"0": 3.0, "1": 3.0, "2": 3.0}


def test_turn_based_pettingzoo_game_is_zero_sum():
    config = small(lambda _: PettingZooEnv(pettingzoo.make("aec", "classic/rps_v2", max_cycles=5)), batch=40)

    result = result_of(config.multi_agent(policies={"player_0", "player_1"}, policy_mapping_fn=lambda agent, *_: agent))

    first, second = (np.array(result["hist_stats"][f"policy_player_{side}_reward"]) for side in (0, 1))
    assert len(first) == 4 and first.any() and (first == -second).all()


def test_parallel_pettingzoo_agents_with_different_spaces_get_policies_at_build():
    from mpe2 import simple_speaker_listener_v4 as game

    config = small(lambda _: ParallelPettingZooEnv(game.parallel_env(max_cycles=5)), batch=10)
    config.multi_agent(policies={"speaker", "listener"}, policy_mapping_fn=lambda agent, *_, **__: agent[:-2])
    algorithm = config.build()

    assert [algorithm.get_policy(name).action_space.n for name in ("speaker", "listener")] == [3, 5]
    assert algorithm.train()["episode_len_mean"] == 5
    algorithm.stop()


def test_env_with_no_spaces_takes_those_of_the_policies():
    class Bare(MultiAgentEnv):
        def __init__(self, config):
            self.num_agents = 1

        def reset(self):
            return {0: 1}

        def step(self, actions):
            return {0: 0}, {0: 2.0}, {"__all__": True}, {}

    assert result_of(small(Bare).multi_agent(policies={"p": (None, TWO, TWO, {})}))["policy_reward_mean"] == {"p": 2.0}


class Alternate(Policy):
    def get_initial_state(self):
        return [np.array(1)]

    def compute_actions(self, obs_batch, state_batches=None, prev_action_batch=None, **_):
        return list(state_batches[0]), [1 - state_batches[0]], {}


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_fixed_policy_plays_with_its_state_and_is_not_trained(workers):
    policies = {"a": PolicySpec(Alternate), "b": PolicySpec()}
    algorithm = (
        small(Pair, batch=8, workers=workers).multi_agent(policies=policies, policy_mapping_fn=lambda a, *_: a).build()
    )

    result = algorithm.train()

    assert [step["a"] for step in algorithm.workers.foreach_env(lambda env: env.taken)[-1][0]] == [1, 0] * 4
    assert list(result["info"]["learner"]) == ["b"] and isinstance(algorithm.get_policy("a"), Alternate)
    assert algorithm.compute_single_action(np.zeros(1), [np.array(0)], policy_id="a")[:2] == (0, [1])
    algorithm.stop()


def test_fixed_policy_that_leaves_its_space_is_an_error():
    class Wild(Policy):
        def compute_actions(self, obs_batch, **_):
            return [9] * len(obs_batch), [], {}

    with pytest.raises(rs.EnvError, match="outside Discrete"):
        train(small().multi_agent(policies={"wild": PolicySpec(Wild)}))


class Masked(gymnasium.Env):
    observation_space = spaces.Dict(
        action_mask=spaces.Box(0, 1, (3,)), room=spaces.Discrete(2), view=spaces.Box(0, 255, (8, 8, 1), np.uint8)
    )
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        return {"action_mask": np.array([0, 1, 1.0]), "room": 1, "view": np.full((8, 8, 1), 200, np.uint8)}, {}

    def step(self, action):
        return self.reset()[0], float(action == 0), True, False, {}


def test_model_gets_nested_and_flat_observations_and_its_own_config():
    seen = {}

    class Masking(TorchModelV2, nn.Module):
        def __init__(self, obs_space, action_space, num_outputs, model_config, name, floor):
            TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
            nn.Module.__init__(self)
            seen.update(original=obs_space.original_space, shape=obs_space.shape)
            self.floor, self.inner = (
                floor,
                FullyConnectedNetwork(TWO_FLOATS, action_space, num_outputs, model_config, name),
            )

        def forward(self, input_dict, state, seq_lens):
            obs = input_dict["obs"]
            seen.update(
                flat=input_dict["obs_flat"][0].tolist(), room=obs["room"][0].tolist(), view=obs["view"].shape[1:]
            )
            return self.inner({"obs": obs["room"]})[0] + self.floor * (1 - obs["action_mask"]), state

        def value_function(self):
            return self.inner.value_function()

    ModelCatalog.register_custom_model("masking", Masking)
    config = small(Masked, batch=40).training(model={"custom_model": "masking", "custom_model_config": {"floor": -1e9}})

    algorithm, (result,) = train(config)

    assert result["episode_reward_max"] == 0 and isinstance(algorithm.get_policy().model, Masking)
    flat = [0, 1, 1, 0, 1] + [200] * 64
    assert seen == {
        "original": Masked.observation_space,
        "shape": (69,),
        "flat": flat,
        "room": [0, 1],
        "view": (8, 8, 1),
    }


TWO_FLOATS = spaces.Box(0, 1, (2,))


class Recall(gymnasium.Env):
    """Shows a sign, then a blank, and pays for repeating the sign."""

    observation_space, action_space = BOX, TWO

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.t = self.np_random.integers(2), 0
        return np.array([2.0 * self.sign - 1], np.float32), {}

    def step(self, action):
        self.t += 1
        return np.zeros(1, np.float32), float(self.t == 2 and action == self.sign), self.t == 2, False, {}


class Gated(RecurrentNetwork, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        nn.Module.__init__(self)
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        self.gru, self.heads = nn.GRU(1, 8, batch_first=True), nn.Linear(8, 3)

    def get_initial_state(self):
        return [np.zeros(8, np.float32)]

    def forward_rnn(self, inputs, state, seq_lens):
        features, memory = self.gru(inputs, state[0][None])
        self.out = self.heads(features)
        return self.out[..., :2], [memory[0]]

    def value_function(self):
        return self.out[..., 2].reshape(-1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [{"custom_model": Gated}, {"use_lstm": True}, {"use_lstm": True, "custom_model": FullyConnectedNetwork}],
    ids=["recurrent network", "use_lstm", "use_lstm around a custom model"],
)
def test_recurrent_model_learns_to_remember(model):
    config = small(Recall, batch=128).rollouts(num_envs_per_worker=16)
    config.training(lr=0.02, num_epochs=6, model={"lstm_cell_size": 8, **model})

    algorithm, _ = train(config, 8)

    for sign in (0, 1):
        state = [np.zeros(8)] * (2 if "use_lstm" in model else 1)
        _, state, _ = algorithm.compute_single_action(np.array([2.0 * sign - 1]), state)
        assert algorithm.compute_single_action(np.zeros(1), state, explore=False)[0] == sign


@pytest.mark.slow
def test_custom_loss_is_trained_and_metrics_are_reported():
    class Anchored(FullyConnectedNetwork):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.anchor = nn.Parameter(torch.zeros(()))

        def custom_loss(self, policy_loss, loss_inputs):
            return [loss + (self.anchor - 0.5) ** 2 for loss in policy_loss]

        def metrics(self):
            return {"anchor": self.anchor.item()}

    class Halved(FullyConnectedNetwork):
        def custom_loss(self, policy_loss, loss_inputs):
            return [0.5 * loss for loss in policy_loss]

    result = result_of(small().training(lr=0.02, num_epochs=80, model={"custom_model": Anchored}))

    assert result["info"]["learner"]["default_policy"]["model"]["anchor"] == pytest.approx(0.5, abs=0.05)
    with pytest.raises(NotSupportedError, match="scales or drops"):
        train(small().training(model={"custom_model": Halved}))


def test_model_that_passes_its_keywords_on_reads_them_from_model_config():
    class Passing(FullyConnectedNetwork):
        def __init__(self, *arguments, **keywords):
            super().__init__(*arguments, **keywords)
            self.size = self.model_config["custom_model_config"]["size"]

    algorithm, _ = train(small().training(model={"custom_model": Passing, "custom_model_config": {"size": 3}}))

    assert algorithm.get_policy().model.size == 3


def test_without_the_preprocessor_a_model_gets_discrete_fields_as_numbers():
    class Raw(TorchModelV2, nn.Module):
        def __init__(self, *arguments):
            nn.Module.__init__(self)
            TorchModelV2.__init__(self, *arguments)
            self.rooms = nn.Embedding(self.obs_space["room"].n, 4)

        def forward(self, input_dict, state, seq_lens):
            self.room, self.out = input_dict["obs"]["room"], self.rooms(input_dict["obs"]["room"])
            return self.out[:, :3], state

        def value_function(self):
            return self.out[:, 3]

    config = small(Masked).experimental(_disable_preprocessor_api=True)

    assert train(config.training(model={"custom_model": Raw}))[0].get_policy().model.room.tolist() == [1] * 6
    assert result_of(config.training(model={"custom_model": None, "fcnet_activation": "elu"}))["episode_len_mean"] == 1


def test_other_activations_and_head_layers_learn():
    model = {"fcnet_activation": "swish", "post_fcnet_hiddens": [5]}

    algorithm, _ = train(small(Choice, batch=64).training(lr=0.01, num_epochs=5, model=model), 4)

    assert chance_of_one(algorithm) > 0.75
    assert any(isinstance(layer, nn.SiLU) for layer in algorithm.get_policy().model.modules())


def test_conv_filters_are_padded_as_in_rllib():
    algorithm, _ = train(small(Masked, new=False).training(model={"conv_filters": [[4, [3, 3], 2], [6, [4, 4], 1]]}))

    shapes = {name: each.shape for name, each in algorithm.get_policy().get_weights().items()}
    # 8x8 becomes 4x4 and then 1x1, whose 6 channels join the 5 other numbers.
    assert shapes["_logits._model.0.weight"] == (3, 11)


def test_module_specs_set_each_default_module():
    specs = {"a": RLModuleSpec(model_config=DefaultModelConfig(fcnet_hiddens=[5])), "b": RLModuleSpec()}
    config = small(Pair).multi_agent(policies={"a", "b"}, policy_mapping_fn=lambda agent, episode: agent)
    config.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs), model_config={"fcnet_hiddens": [7]})

    weights = train(config)[0].get_weights()

    assert (weights["a"]["shared.0.weight"].shape, weights["b"]["policy.0.weight"].shape) == ((5, 1), (7, 1))


def test_built_in_models_parameters_are_the_policys_own():
    algorithm, _ = train(small(Choice))
    model = algorithm.get_policy().model

    with torch.no_grad():
        model.policy_head.bias += torch.tensor([0.0, 9.0])

    assert chance_of_one(algorithm) > 0.99 and model({"obs": torch.ones(1, 1)})[0].argmax() == 1


def test_a_batch_counted_by_agent_steps_holds_that_many():
    result = result_of(small(Pair, batch=12).multi_agent(count_steps_by="agent_steps"))

    assert (result["num_env_steps_sampled_lifetime"], result["agent_timesteps_total"]) == (8, 12)


class Listener(TorchModelV2, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        self.head, self.heard = nn.Linear(1, num_outputs), []

    def forward(self, input_dict, state, seq_lens):
        self.heard.append((input_dict["prev_actions"].tolist(), input_dict["prev_rewards"].tolist()))
        self.outputs = self.head(input_dict["obs"])
        return self.outputs, state

    def value_function(self):
        return self.outputs[:, 0]


def test_a_custom_model_reads_the_previous_action_and_reward():
    config = small(actions=spaces.Discrete(9)).training(model={"custom_model": Listener})
    algorithm = config.build()
    algorithm.train()
    taken, heard = algorithm.env_runner.env.taken, algorithm.get_policy().model.heard

    assert heard[:4] == [([0], [0]), ([taken[0]], [1]), ([taken[1]], [2]), ([0], [0])]
    algorithm.compute_single_action(np.zeros(1), prev_action=7, prev_reward=0.5)
    assert heard[-1] == ([7], [0.5])
    algorithm.stop()


@pytest.mark.parametrize("actions", [TWO, spaces.MultiDiscrete([2, 3]), spaces.Box(-1, 1, (2,))])
def test_an_lstm_with_the_previous_step_computes_by_hand_what_it_sampled(actions):
    batches = []

    class Keep(DefaultCallbacks):
        def on_postprocess_trajectory(self, *, postprocessed_batch, **_):
            batches.append(postprocessed_batch.copy())

    model = {"use_lstm": True, "lstm_cell_size": 4, "lstm_use_prev_action": True, "lstm_use_prev_reward": True}
    algorithm = train(small(Steps, Keep, actions=actions).training(lr=0.0, model=model))[0]

    batch, state = batches[0], algorithm.get_policy().get_initial_state()
    for row in range(3):
        previous = {"prev_action": batch["prev_actions"][row], "prev_reward": batch["prev_rewards"][row]}
        _, state, extra = algorithm.compute_single_action(batch["obs"][row], state, **previous)
        assert extra["action_dist_inputs"] == pytest.approx(batch["action_dist_inputs"][row], abs=1e-6)
    values = [
        algorithm.compute_single_action([0], state, **previous | {"prev_reward": r})[2]["vf_preds"] for r in (0, 5)
    ]
    assert values[0] != values[1]
    with pytest.raises(rs.ConfigError, match="Pass prev_action="):
        algorithm.compute_single_action([0], state)
