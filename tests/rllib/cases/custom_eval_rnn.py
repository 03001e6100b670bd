"""A custom evaluation function under tune.run: it clones an env, then plays the trained
recurrent model on one copy and a do-nothing policy on the other. The config is a plain dict.

The expected output is RLlib 2.9.3's.
"""

import copy
import json
import random
import tempfile

import gymnasium as gym
import numpy as np
import ray
from ray import tune
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.models import ModelCatalog
from ray.rllib.models.torch.recurrent_net import RecurrentNetwork
from ray.rllib.utils import try_import_torch

torch, nn = try_import_torch()
BOATS = ("north", "south")
OBS, ACT = gym.spaces.Box(-9, 9, (2,), np.float32), gym.spaces.Discrete(3)


class Harbour(MultiAgentEnv):
    observation_space, action_space = OBS, ACT

    def __init__(self, config=None):
        super().__init__()
        self._agent_ids = set(BOATS)

    def look(self):
        return {boat: np.array([self.tide, self.t], np.float32) for boat in BOATS}

    def reset(self, *, seed=None, options=None):
        self.t, self.tide = 0, random.random()
        return self.look(), {}

    def step(self, actions):
        self.t += 1
        return self.look(), dict.fromkeys(BOATS, self.tide), {"__all__": self.t == 4}, {"__all__": False}, {}


class Pilot(RecurrentNetwork, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        nn.Module.__init__(self)
        RecurrentNetwork.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        self.gru, self.logits, self.critic = nn.GRU(2, 8, batch_first=True), nn.Linear(8, num_outputs), nn.Linear(8, 1)

    def get_initial_state(self):
        return [torch.zeros(8)]

    def forward_rnn(self, inputs, state, seq_lens):
        self.features, memory = self.gru(inputs, state[0].unsqueeze(0))
        return self.logits(self.features), [memory.squeeze(0)]

    def value_function(self):
        return self.critic(self.features).reshape(-1)


def play(env, obs, choose):
    total, over = 0.0, False
    while not over:
        obs, rewards, terminated, _, _ = env.step({boat: choose(boat, obs[boat]) for boat in BOATS})
        total, over = total + sum(rewards.values()), terminated["__all__"]
    return total


def against_drifting(trainer, eval_workers):
    model = trainer.get_policy("pilot").model
    memory = {boat: [s.unsqueeze(0) for s in model.get_initial_state()] for boat in BOATS}

    def steer(boat, obs):
        with torch.no_grad():
            logits, memory[boat] = model.forward_rnn(torch.from_numpy(obs)[None, None], memory[boat], torch.ones(1))
        return int(logits.argmax())

    env = Harbour()
    obs, _ = env.reset()
    twin = copy.deepcopy(env)
    return {
        "gap": play(env, obs, steer) - play(twin, obs, lambda boat, obs: 0),
        "steps": env.t + twin.t,
        "is_users_model": type(model).__name__ == "Pilot",
        "note": trainer.config["evaluation_config"]["env_config"]["note"],
    }


ray.init(include_dashboard=False, num_cpus=2)
ModelCatalog.register_custom_model("pilot", Pilot)
tune.register_env("harbour", Harbour)
config = {
    "env": "harbour",
    "framework": "torch",
    "num_workers": 0,
    "disable_env_checking": True,
    "train_batch_size": 16,
    "rollout_fragment_length": 16,
    "sgd_minibatch_size": 8,
    "num_sgd_iter": 1,
    "model": {"custom_model": "pilot", "max_seq_len": 4},
    "multiagent": {"policies": {"pilot": (None, OBS, ACT, {})}, "policy_mapping_fn": lambda *args, **kwargs: "pilot"},
    "evaluation_interval": 1,
    "evaluation_config": {"env_config": {"note": 7}},
    "custom_eval_function": against_drifting,
}
with tempfile.TemporaryDirectory() as folder:
    last = (
        tune.run("PPO", config=config, stop={"training_iteration": 2}, storage_path=folder, verbose=0)
        .trials[0]
        .last_result
    )
ray.shutdown()
print(
    json.dumps(
        {
            "evaluation": {k: float(last["evaluation"][k]) for k in ("gap", "steps", "is_users_model", "note")},
            "top_level": {k: float(last[k]) for k in ("episode_len_mean", "timesteps_total", "training_iteration")},
        },
        sort_keys=True,
    )
)
