"""Schedules, tensor functions, wrappers and other small parts that programs import."""

import abc
import math

import gymnasium
import numpy as np
import pettingzoo
import pytest
from rllib.kit import BOX, HERE, TWO, Pair, Steps, output_of, small, train

from rollscope import rllib
from rollscope.errors import CheckpointError, ConfigError, RollscopeWarning
from rollscope.rllib.data.api_stack import EARLY_VARIABLE
from rollscope.rllib.data.unsupported import stand_in


@pytest.mark.parametrize(
    ("schedule", "values"),
    [
        (rllib.ConstantSchedule(3), [3, 3, 3]),
        (rllib.PiecewiseSchedule([(0, 1), (10, 3)], outside_value=7), [1, 2, 7]),
        (rllib.LinearSchedule(10, final_p=0.0), [1, 0.5, 0]),
        (rllib.PolynomialSchedule(10, final_p=0.0), [1, 0.25, 0]),
        (rllib.ExponentialSchedule(5, decay_rate=0.5), [1, 0.5, 0.0625]),
    ],
)
def test_schedules(schedule, values):
    assert [schedule.value(step) for step in (0, 5, 20)] == pytest.approx(values)


def test_deep_update_admits_new_keys_only_where_it_is_told_to():
    settings = {"open": {"a": 1}, "closed": {"a": 1}, "kind": {"type": "x", "a": 1}}

    rllib.deep_update(settings, {"open": {"b": 2}, "kind": {"type": "y"}}, False, ["open"], ["kind"])

    assert settings == {"open": {"a": 1, "b": 2}, "closed": {"a": 1}, "kind": {"type": "y"}}
    with pytest.raises(ConfigError, match="'b'"):
        rllib.deep_update(settings, {"closed": {"b": 2}})


@pytest.mark.slow
def test_tensor_functions():
    import torch

    from rollscope.rllib.models.tensor_utils import flatten_inputs_to_1d_tensor

    nested = {"b": torch.tensor([1]), "a": torch.tensor([[5.0]])}

    assert flatten_inputs_to_1d_tensor(nested, {"a": BOX, "b": TWO}).tolist() == [[5, 0, 1]]
    assert rllib.sequence_mask(torch.tensor([1, 2]), 3).tolist() == [[True, False, False], [True, True, False]]
    assert rllib.huber_loss(torch.tensor([0.5, -3.0])).tolist() == [0.125, 2.5]
    assert rllib.explained_variance(torch.tensor([0.0, 4.0]), torch.tensor([1.0, 3.0])) == pytest.approx(0.75)
    assert rllib.reduce_mean_ignore_inf(torch.tensor([[1.0, -math.inf, 3.0]]), 1).tolist() == [2.0]
    assert rllib.valid_padding((7, 6), 3, 2) == (3, 2)
    assert rllib.AppendBiasLayer(2)(torch.ones(1, 1)).tolist() == [[1, 0, 0]]


@pytest.mark.slow
def test_base_model_prints_the_layers(capsys):
    algorithm, _ = train(small())

    algorithm.get_policy().model.base_model.summary()

    # Two branches of 1 -> 8, with two outputs and with one.
    assert f"Total params: {2 * 16 + 18 + 9}" in capsys.readouterr().out


def test_a_checkpoint_as_bytes():
    trained = small().build()
    trained.train()
    fresh = small().debugging(seed=1).build()

    fresh.restore_from_object(trained.save_to_object())

    assert fresh.iteration == 1
    rllib.check(fresh.get_weights(), trained.get_weights())
    with pytest.raises(CheckpointError, match="save_to_object"):
        fresh.restore_from_object(b"a pickle")
    trained.stop()
    fresh.stop()


def test_the_episode_history_holds_the_latest_episodes():
    algorithm, _ = train(small(Steps, batch=9).reporting(metrics_num_episodes_for_smoothing=2))

    assert [episode.episode_reward for episode in algorithm._episode_history] == [6, 6]  # noqa: SLF001


def test_multi_agent_setup_fills_in_spaces_and_configs():
    three = gymnasium.spaces.Discrete(3)
    policies = {"a": rllib.PolicySpec(config={"gamma": 0.5}), "b": (None, None, three, {})}
    config = small(Pair).multi_agent(policies=policies, policies_to_train=["a"])

    specs, is_trained = config.get_multi_agent_setup(env=Pair())

    assert [(spec.observation_space, spec.action_space) for spec in specs.values()] == [(BOX, TWO), (BOX, three)]
    assert [spec.config.gamma for spec in specs.values()] == [0.5, 0.99]
    assert (is_trained("a"), is_trained("b")) == (True, False)
    assert policies["a"].observation_space is None
    with pytest.raises(ConfigError, match="observation_space of the policy 'a'"):
        config.get_multi_agent_setup()


def test_a_soft_horizon_ends_the_episode_and_not_the_envs_run():
    config = small(Steps, batch=8, length=5, new=False).rollouts(horizon=2, soft_horizon=True)

    _, (result,) = train(config)

    # Step n pays n, and the env itself ends after five.
    assert result["env_runners"]["hist_stats"]["episode_reward"][:4] == [1 + 2, 3 + 4, 5, 1 + 2]


def test_a_worker_takes_one_modules_state():
    config = small(Pair, new=True).multi_agent(policies={"a", "b"}, policy_mapping_fn=lambda agent, *_, **__: agent)
    algorithm = config.build()
    worker = algorithm.env_runner

    worker.set_state({"rl_module": {"b": worker.get_state()["rl_module"]["a"]}})

    rllib.check(algorithm.get_weights()["b"], algorithm.get_weights()["a"])
    with pytest.raises(rllib.NotSupportedError, match="filters"):
        worker.set_state({"filters": {}})
    algorithm.stop()


def test_a_class_with_a_lacking_base_among_others_is_refused_only_when_it_is_built():
    class Mixed(rllib.RLModule, stand_in("ray.rllib.core.SomeAPI"), abc.ABC):
        pass

    with pytest.raises(rllib.NotSupportedError, match="SomeAPI"):
        Mixed()


class OldPair(Pair):
    def reset(self):
        return super().reset()[0]

    def step(self, actions):
        observations, rewards, ends, _, infos = super().step(actions)
        return observations, rewards, ends, infos


def test_an_old_multi_agent_env_trains_inside_the_compatibility_wrapper():
    _, (result,) = train(small(lambda config: rllib.MultiAgentEnvCompatibility(OldPair()), batch=8))

    assert result["episode_reward_mean"] == 4 * 1 + 2 * 2


class OldTurns:
    """Two agents with one move each, as PettingZoo's envs were written before 1.22. A move pays its own number."""

    possible_agents = ("a", "b")
    observation_spaces = dict.fromkeys(possible_agents, BOX)
    action_spaces = dict.fromkeys(possible_agents, TWO)
    seeded = None

    def seed(self, seed):
        self.seeded = seed

    def reset(self):
        self.agents = ["a", "b"]
        self.agent_selection = "a"
        self.rewards = {"a": 0, "b": 0}
        self.dones = {"a": False, "b": False}

    def render(self, mode="human"):
        return mode

    def last(self):
        return np.ones(1, np.float32), 0, self.dones[self.agent_selection], {}

    def step(self, action):
        mover = self.agent_selection
        if self.dones[mover]:
            self.agents.remove(mover)
        self.rewards = {mover: action or 0}
        if mover == "b":
            self.dones = {"a": True, "b": True}
        self.agent_selection = "b" if mover == "a" else "a"


def test_an_old_pettingzoo_env_has_the_old_interface_and_trains():
    env = rllib.PettingZooEnv(OldTurns())

    first = env.reset(seed=4)
    env.step({"a": 0})
    _, rewards, dones, _ = env.step({"b": 1})

    assert (list(first), env.env.seeded, env.observation_space) == (["a"], 4, BOX)
    assert (env.render(), env.render("rgb_array")) == ("human", "rgb_array")
    assert (rewards["b"], dones["__all__"]) == (1, True)
    assert train(small(lambda config: rllib.PettingZooEnv(OldTurns())))[1][0]["episode_len_mean"] == 2


def test_a_program_of_rllib_1_gets_four_values_from_a_recent_pettingzoo_env(monkeypatch):
    monkeypatch.setenv(EARLY_VARIABLE, "1")
    env = rllib.ParallelPettingZooEnv(pettingzoo.make("parallel", "classic/rps_v2", max_cycles=1))

    _, _, dones, infos = env.step(dict.fromkeys(env.reset(), 0))

    assert env.action_space == gymnasium.spaces.Discrete(3)
    assert dones["__all__"]
    assert infos["player_0"]["TimeLimit.truncated"]


def test_num_cpus_in_a_dict_config_is_not_taken_for_a_slip():
    with pytest.warns(RollscopeWarning, match="num_cpus"):
        assert small().update_from_dict({"num_cpus": 4}).num_gpus == 0


class Race:
    """A game with OpenSpiel's interface, which is its own state. Chance picks a player, who wins by its one move."""

    def get_type(self):
        return None

    def num_players(self):
        return 2

    num_distinct_actions = observation_tensor_size = num_players

    def new_initial_state(self):
        self.moves = []
        return self

    def is_chance_node(self):
        return not self.moves

    def chance_outcomes(self):
        return [(0, 0.0), (1, 1.0)]

    def is_simultaneous_node(self):
        return False

    def is_terminal(self):
        return len(self.moves) == 2

    def current_player(self):
        return self.moves[0]

    def legal_actions(self):
        return [1]

    def apply_action(self, action):
        self.moves.append(action)

    def observation_tensor(self, player):
        return np.eye(2)[player]

    def returns(self):
        return [-1.0, 1.0] if self.is_terminal() else [0.0, 0.0]


@pytest.mark.parametrize(("move", "reward"), [(1, 1.0), (0, 0.9)])
def test_open_spiel_plays_chance_and_mends_an_illegal_move(move, reward):
    env = rllib.OpenSpielEnv(Race())

    observations, _ = env.reset()
    _, rewards, ends, _, _ = env.step({1: move})

    assert {player: seen.tolist() for player, seen in observations.items()} == {1: [0, 1]}
    assert (rewards, ends["__all__"], env.state.moves) == ({0: -1.0, 1: reward}, True, [1, 1])


@pytest.mark.slow
def test_dropped_entry_points_of_tune_train_and_gymnasium(tmp_path):
    assert output_of(HERE / "programs" / "dropped_entry_points.py", tmp_path) == {"experiment": 3.0, "trainer": 3.0}
