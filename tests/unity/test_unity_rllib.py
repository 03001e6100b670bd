"""RLlib programs that train Unity games, run unchanged."""

import json
import socket
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from rllib.kit import small, train
from unity.support import AVERAGE, SUM, build, command, free_ports, still_running, traced, traces

import rollscope as rs
from rollscope.metrics.hook_metrics import HookMetrics
from rollscope.rllib.envs.unity.adapter import game_statistics
from rollscope.rllib.envs.unity.unity3d_env import Unity3DEnv


def test_agents_never_end_and_the_step_after_the_horizon_ends_the_episode():
    restart = [{"id": 0, "done": True, "reward": 1.0, "group_reward": 0.5, "camera": 0}, {"id": 0, "camera": 255}]
    script = [{"agents": [{"id": 0, "camera": 51}]}, {"agents": restart}]
    env, agent = Unity3DEnv(build(script=script), port=free_ports(20), episode_horizon=1), "Actor?team=0_0"

    obs, _ = env.reset()
    first, second = (env.step({agent: np.array([1])}) for _ in range(2))
    declared = env.get_observation_space(agent), env.get_action_space(agent)
    env.close()

    assert declared[0].contains(obs[agent]) and declared[1] == spaces.MultiDiscrete([2])
    assert (first[0][agent][1] == 1).all()
    assert first[1:4] == ({agent: 1.5}, {"__all__": False}, {"__all__": False})
    assert second[2:4] == ({"__all__": False}, {"__all__": True, agent: True})
    assert traced("goodbye") == [True]


@pytest.mark.slow
def test_a_build_moves_on_from_a_busy_port(monkeypatch):
    monkeypatch.setattr(Unity3DEnv, "_WORKER_ID", 0)
    base = free_ports(3)

    with socket.create_server(("127.0.0.1", base)):
        for env in [Unity3DEnv(build(), port=base) for _ in range(2)]:
            env.close()

    assert sorted(traced("port", trace)[0] for trace in traces().values()) == [base + 1, base + 2]


def test_example_games_have_their_policies_and_map_agents_to_them():
    balls, to_ball = Unity3DEnv.get_policy_configs_for_game("3DBall")
    teams, to_team = Unity3DEnv.get_policy_configs_for_game("SoccerTwos")
    roles, to_role = Unity3DEnv.get_policy_configs_for_game("SoccerStrikersVsGoalie")

    assert (balls["3DBall"].observation_space.shape, balls["3DBall"].action_space) == ((8,), spaces.Box(-1, 1, (2,)))
    assert to_ball("3DBall?team=0_4", None, worker=None) == "3DBall"
    assert [to_team(f"SoccerTwos?team={team}_11", None) for team in (0, 1)] == list(teams)
    assert [to_role(f"{role}?team=0_1", None) for role in roles] == ["Goalie", "Striker"]
    assert [part.shape for part in roles["Striker"].observation_space] == [(231,), (63,)]
    with pytest.raises(rs.ConfigError, match="Did you mean 'Pyramids'"):
        Unity3DEnv.get_policy_configs_for_game("Pyramid")


def test_example_games_have_the_spaces_of_package_3():
    def spaces_of(game):
        [spec] = Unity3DEnv.get_policy_configs_for_game(game)[0].values()
        return spec.observation_space, spec.action_space

    assert spaces_of("Walker")[0].shape == (243,)
    assert [sensor.shape for sensor in spaces_of("3DBallHard")[0]] == [(27,), (18,)]
    assert spaces_of("FoodCollector")[1] == spaces.Tuple([spaces.Box(-1, 1, (3,)), spaces.MultiDiscrete([2])])
    assert spaces_of("VisualHallway")[0].shape == (3, 84, 84)


@pytest.mark.slow
@pytest.mark.parametrize(("layout", "shape"), [([], (3, 9, 12)), (["--channels-last"], (9, 12, 3))])
def test_an_example_game_gets_its_players_spaces_and_a_camera_its_three_channels(layout, shape):
    game = build("--game", "chase", "--senses", "camera", *layout)
    policies, mapping = Unity3DEnv.get_policy_configs_for_game("VisualHallway")
    config = small(lambda settings: Unity3DEnv(game, free_ports(20), episode_horizon=4), new=False, batch=8)
    config.multi_agent(policies=policies, policy_mapping_fn=mapping).training(model={"conv_filters": [[4, 3, 2]]})

    algorithm, _ = train(config)

    policy = algorithm.get_policy("VisualHallway")
    assert (policy.observation_space.shape, policy.action_space) == (shape, spaces.Box(-1, 1, (1,)))
    assert [array.shape for array in policy.get_weights().values() if array.ndim == 4] == [(4, 3, 3, 3)] * 2


def test_statistics_of_several_updates_merge_by_their_own_aggregation():
    def update(values):
        metrics = HookMetrics()
        for how in ("mean", "last", "sum"):
            metrics.log(f"unity/{how}/A/{how}", values, reduce=how)
        return metrics.collector.result_keys("train")

    merged = game_statistics([update([10]), update([0, 0, 0, 5]), update([])])

    assert merged == {"unity/A/mean": 3, "unity/A/last": 5, "unity/A/sum": 15}


SET_UP = """
import json, sys

import numpy as np
import ray
from gymnasium.spaces import Box, MultiDiscrete
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel
from ray import tune
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.policy.policy import PolicySpec

from game_env import GameEnv


class GameStats(DefaultCallbacks):
    def on_episode_end(self, *, worker, base_env, policies, episode, **kwargs):
        for key, entries in base_env.get_sub_environments()[0].stats_channel.stats.items():
            episode.custom_metrics[key] = np.mean([value for value, _ in entries])


build, port, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3]
parameters, stats = EnvironmentParametersChannel(), StatsSideChannel()
parameters.set_float_parameter("prize", 3.0)
tune.register_env("game", lambda settings: GameEnv(build, port, settings["horizon"], [parameters, stats]))
config = (
    PPOConfig()
    .environment("game", env_config={"horizon": 3})
    .framework("torch")
    .rollouts(num_rollout_workers=1, rollout_fragment_length=4)
    .training(train_batch_size=4, sgd_minibatch_size=4, num_sgd_iter=1, model={"fcnet_hiddens": [8]})
    .multi_agent(
        policies={"actor": PolicySpec(observation_space=Box(-np.inf, np.inf, (1,)), action_space=MultiDiscrete([2]))},
        policy_mapping_fn=lambda agent_id, *args, **kwargs: "actor",
    )
    .callbacks(GameStats)
)
"""
TUNER = """
ray.init(num_cpus=2, include_dashboard=False)
run_config = tune.RunConfig(name="unity", storage_path=folder, stop={"training_iteration": 2}, verbose=0)
tune.Tuner("PPO", param_space=config.to_dict(), run_config=run_config).fit()
"""
OWN_LOOP = """
algorithm = config.build()
with open("result.json", "w") as file:
    for _ in range(2):
        print(json.dumps({"custom_metrics": algorithm.train()["custom_metrics"]}), file=file)
algorithm.stop()
"""
# As programs do, it replaces the constructor and relies on the rest.
SUBCLASS = """
import mlagents_envs
from mlagents_envs.environment import UnityEnvironment
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.env.wrappers.unity3d_env import Unity3DEnv


class GameEnv(Unity3DEnv):
    def __init__(self, file_name, port, episode_horizon, channels):
        MultiAgentEnv.__init__(self)
        self.stats_channel = channels[1]
        self.episode_horizon, self.episode_timesteps = episode_horizon, 0
        for offset in range(10):
            try:
                self.unity_env = UnityEnvironment(file_name, offset, port, no_graphics=True, side_channels=channels)
                return
            except mlagents_envs.exception.UnityWorkerInUseException:
                continue
"""
# This one owes nothing to Unity3DEnv, and declares no spaces.
OWN_CLASS = """
import numpy as np
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.environment import UnityEnvironment
from ray.rllib.env.multi_agent_env import MultiAgentEnv

NAME = "Actor?team=0"


class GameEnv(MultiAgentEnv):
    def __init__(self, file_name, port, episode_horizon, channels):
        super().__init__()
        self.stats_channel, self.horizon = channels[1], episode_horizon
        self.unity_env = UnityEnvironment(file_name, base_port=0, side_channels=channels)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        self.unity_env.reset()
        return {"only": self.unity_env.get_steps(NAME)[0].obs[0][0]}, {}

    def step(self, actions):
        self.unity_env.set_actions(NAME, ActionTuple(discrete=np.array([actions["only"]])))
        self.unity_env.step()
        self.steps += 1
        deciding, _ = self.unity_env.get_steps(NAME)
        over = {"__all__": self.steps > self.horizon}
        return {"only": deciding.obs[0][0]}, {"only": deciding.reward[0]}, {"__all__": False}, over, {}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_source", "ending"),
    [pytest.param(SUBCLASS, TUNER, marks=pytest.mark.ray), (OWN_CLASS, OWN_LOOP)],
    ids=["tuner", "loop"],
)
def test_a_script_with_its_own_channels_logs_the_games_values(env_source, ending):
    ticks = [{"stats": [["Speed", speed, AVERAGE], ["Coins", 2, SUM]]} for speed in (1, 2, 3, 6)]
    Path("train.py").write_text(SET_UP + ending)
    Path("game_env.py").write_text(env_source)

    done = command("rllib", "train.py", build(script=[{}, *ticks]), str(free_ports(10)), str(Path.cwd() / "results"))

    assert done.returncode == 0, done.stdout + done.stderr
    [log] = Path("results").rglob("result.json") if ending is TUNER else [Path("result.json")]
    results = [json.loads(line)["custom_metrics"] for line in log.read_text().splitlines()]
    assert [(each["Speed_mean"], each["Coins_mean"]) for each in results] == [(3, 2)] * 2
    assert [(each["unity/Speed"], each["unity/Coins"]) for each in results] == [(3, 8)] * 2
    assert all(traced("parameter", trace) == [["prize", 3]] for trace in traces().values() if traced("reset", trace))
    assert not still_running()


@pytest.mark.slow
def test_the_plain_class_trains_several_behaviours_with_hybrid_actions_and_no_declared_spaces():
    Path("train.py").write_text(f"""
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.wrappers.unity3d_env import Unity3DEnv

tune.register_env("zoo", lambda settings: Unity3DEnv({build("--game", "zoo")!r}, {free_ports(20)}, episode_horizon=19))
config = (
    PPOConfig()
    .environment("zoo")
    .env_runners(num_env_runners=2)
    .training(train_batch_size_per_learner=40, minibatch_size=16, num_epochs=1)
    .multi_agent(policies={{"Pusher", "Gunner", "Night"}}, policy_mapping_fn=lambda agent, *_, **__: agent[:6].strip())
)
algorithm = config.build()
result = algorithm.train()
algorithm.stop()
print(sorted(result["env_runners"]["module_episode_returns_mean"]), result["env_runners"]["episode_len_mean"])
""")

    done = command("rllib", "train.py")

    assert done.stdout.splitlines()[-1:] == ["['Gunner', 'Night', 'Pusher'] 20.0"], done.stderr
    assert not still_running()
