"""A program of RLlib 1.x: old gym, a Dict observation, a recurrent model, and an evaluation function that records."""

import copy
import json
import os

import gym
import numpy as np
import ray
import torch
from gym.wrappers import Monitor
from ray import tune
from ray.rllib.agents.callbacks import DefaultCallbacks
from ray.rllib.agents.ppo import DEFAULT_CONFIG, PPOTrainer
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.models import ModelCatalog
from ray.rllib.models.torch.recurrent_net import RecurrentNetwork
from ray.rllib.policy.rnn_sequencing import add_time_dimension
from ray.rllib.utils.annotations import override
from torch import nn

PLANES = ("p0", "p1")


class Airspace(MultiAgentEnv):
    metadata = {"render.modes": ["rgb_array"]}
    observation_space = gym.spaces.Dict({"wind": gym.spaces.Box(-1, 1, (1,)), "fuel": gym.spaces.Box(0, 9, (2,))})
    action_space = gym.spaces.Discrete(2)

    def __init__(self, env_config):
        self.steps = env_config["steps"]

    def look(self):
        return {plane: {"wind": np.array([self.wind]), "fuel": np.full(2, self.t)} for plane in PLANES}

    def reset(self):
        self.t = 0
        self.wind = np.random.uniform(-1, 1)
        return self.look()

    def step(self, actions):
        self.t += 1
        assert isinstance(self.action_space, gym.spaces.Discrete)
        return self.look(), {plane: float(actions[plane]) for plane in PLANES}, {"__all__": self.t == self.steps}, {}

    def render(self, mode="human"):
        return np.full((32, 32, 3), 50 * self.t, np.uint8) if mode == "rgb_array" else None


class Controller(RecurrentNetwork, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        nn.Module.__init__(self)
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        size = sum(space.shape[0] for space in obs_space.original_space.spaces.values())
        self.gru = nn.GRU(size, 8, batch_first=True)
        self.logits = nn.Linear(8, 2)
        self.critic = nn.Linear(8, 1)

    def get_initial_state(self):
        return [self.logits.weight.new(1, 8).zero_().squeeze(0)]

    @override(RecurrentNetwork)
    def forward(self, input_dict, state, seq_lens):
        flat = torch.cat([input_dict["obs"]["fuel"], input_dict["obs"]["wind"]], dim=1)
        assert torch.equal(flat, input_dict["obs_flat"])
        inputs = add_time_dimension(flat, max_seq_len=len(flat) // len(seq_lens), framework="torch")
        logits, state = self.forward_rnn(inputs, state, seq_lens)
        return logits.reshape(-1, 2), state

    def forward_rnn(self, inputs, state, seq_lens):
        self.features, memory = self.gru(inputs, state[0].unsqueeze(0))
        return self.logits(self.features), [memory.squeeze(0)]

    def value_function(self):
        return self.critic(self.features).reshape(-1)


class Wind(DefaultCallbacks):
    def on_episode_end(self, worker, base_env, policies, episode, **kwargs):
        episode.custom_metrics["steps"] = base_env.get_unwrapped()[0].t


def play(env, obs, choose):
    total = 0.0
    dones = {"__all__": False}
    while not dones["__all__"]:
        obs, rewards, dones, _ = env.step({plane: choose(plane, obs[plane]) for plane in PLANES})
        total += sum(rewards.values())
    env._close_video_recorder()
    return total


def compare(trainer, eval_workers):
    model = trainer.get_policy().model
    memory = {plane: [part[None] for part in model.get_initial_state()] for plane in PLANES}

    def trained(plane, obs):
        inputs = torch.tensor([[[*obs["fuel"], *obs["wind"]]]], dtype=torch.float32)
        logits, memory[plane] = model.forward_rnn(inputs, memory[plane], torch.ones(1))
        return int(logits.argmax())

    folder = trainer.config["evaluation_config"]["record_env"]
    env = Monitor(Airspace(trainer.config["env_config"]), folder, video_callable=lambda episode: True, force=True)
    obs = env.reset()
    twin = copy.deepcopy(env)
    scores = {"fixed": play(twin, obs, lambda plane, obs: int(plane == "p0")), "trained": play(env, obs, trained)}
    return scores | {"same_wind": env.wind == twin.wind}


ray.init(local_mode=True, include_dashboard=False, num_cpus=2)
ModelCatalog.register_custom_model("controller", Controller)
tune.register_env("airspace", lambda env_config: Airspace(env_config))
config = DEFAULT_CONFIG.copy()
config.update(env="airspace", env_config={"steps": 4}, framework="torch", num_workers=1, callbacks=Wind)
config.update(train_batch_size=64, sgd_minibatch_size=64, num_sgd_iter=4, lr=0.02, evaluation_interval=4)
config.update(custom_eval_function=compare, evaluation_config={"record_env": "videos"}, seed=0)
config["model"]["custom_model"] = "controller"
config["multiagent"]["policy_mapping_fn"] = lambda agent_id: "default_policy"
analysis = tune.run(
    PPOTrainer, config=config, stop={"timesteps_total": 256}, local_dir="results", checkpoint_at_end=True, verbose=0
)

trial = analysis.trials[0]
((checkpoint, _),) = analysis.get_trial_checkpoints_paths(trial, "episode_reward_mean")
agent = PPOTrainer(config={**config, "num_workers": 0, "evaluation_interval": None})
agent.restore(checkpoint)
action, _, _ = agent.compute_action(
    Airspace({"steps": 4}).reset()["p0"], agent.get_policy().get_initial_state(), explore=False
)

cart = gym.make("CartPole-v0")
cart.seed(3)
print(
    json.dumps(
        {
            "evaluation": trial.last_result["evaluation"],
            "steps": trial.last_result["custom_metrics"]["steps_mean"],
            "videos": os.path.join(trial.path, "videos"),
            "restored": [agent.iteration, int(action)],
            "old_interface": [len(cart.reset()), len(cart.step(0))],
        }
    )
)
