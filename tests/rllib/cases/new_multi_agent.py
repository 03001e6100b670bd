"""New API stack, multi-agent, turn-based: one agent acts per env step.

Turns go x, o, x, o, x. "o" leaves on step 4 and "x" finishes on step 5. The mover is
paid the step number at once, before its next observation. Even episodes map "x" to
module "red" and "o" to "blue"; odd episodes swap the two.
"quirks" holds RLlib behaviour that is wrong or accidental; the other keys are the contract.
"""

import json

import gymnasium as gym
import numpy as np
import ray
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.env.multi_agent_env import MultiAgentEnv

EVENTS, MAPPED, KEYWORDS, ENDS, QUIRKS = [], [], {}, [], {}


class Turns(MultiAgentEnv):
    def __init__(self, config=None):
        super().__init__()
        self.possible_agents = ["x", "o"]
        self.agents = ["x", "o"]
        self.observation_spaces = {a: gym.spaces.Box(-100, 100, (1,), np.float32) for a in self.agents}
        self.action_spaces = {a: gym.spaces.Discrete(2) for a in self.agents}

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return {"x": np.zeros(1, np.float32)}, {"x": {"t": 0}}

    def step(self, actions):
        self.t += 1
        mover = "x" if self.t % 2 else "o"
        assert list(actions) == [mover], actions
        shown = {1: ["o"], 2: ["x"], 3: ["o"], 4: ["x", "o"], 5: ["x"]}[self.t]
        done = {"__all__": self.t == 5}
        if self.t >= 4:
            done[mover] = True
        obs = {a: np.array([self.t], np.float32) for a in shown}
        return obs, {mover: float(self.t)}, done, {"__all__": False}, {a: {"t": self.t} for a in shown}


def plain(x):
    if isinstance(x, dict):
        return {str(k): plain(v) for k, v in x.items()}
    if isinstance(x, set):
        return sorted(x)
    if isinstance(x, (list, tuple)):
        return [plain(v) for v in x]
    return x.tolist() if isinstance(x, (np.ndarray, np.generic)) else x


def attempt(fn):
    try:
        return plain(fn())
    except Exception as error:
        return f"raises {type(error).__name__}"


def choose(agent_id, episode, **kw):
    n = episode.custom_data["number"]
    module = "red" if (agent_id == "x") == (n % 2 == 0) else "blue"
    if n < 2 and [n, agent_id, module] not in MAPPED:
        MAPPED.append([n, agent_id, module])
    return module


class Recorder(RLlibCallback):
    def __init__(self):
        super().__init__()
        self.created = 0

    def on_episode_created(self, **kw):
        KEYWORDS["on_episode_created"] = sorted(kw)
        kw["episode"].custom_data["number"] = self.created
        self.created += 1

    def on_episode_start(self, **kw):
        KEYWORDS["on_episode_start"] = sorted(kw)
        e = kw["episode"]
        EVENTS.append(
            [
                "on_episode_start",
                plain({"number": e.custom_data["number"], "len": len(e), "obs(-1)": e.get_observations(-1)}),
            ]
        )
        QUIRKS["env_is_gymnasium_vector_env"] = isinstance(kw["env"], gym.vector.VectorEnv)

    def on_episode_step(self, **kw):
        KEYWORDS["on_episode_step"] = sorted(kw)
        e = kw["episode"]
        if e.custom_data["number"] == 0:
            EVENTS.append(
                [
                    "on_episode_step",
                    {
                        "len": len(e),
                        "return": float(e.get_return()),
                        "done": bool(e.is_done),
                        "to_act": plain(e.get_agents_to_act()),
                        "obs(-1)": attempt(lambda: e.get_observations(-1)),
                        "infos(-1)": attempt(lambda: e.get_infos(-1)),
                        "actions(-1) agents": attempt(lambda: sorted(e.get_actions(-1))),
                        "rewards(-1)": attempt(lambda: e.get_rewards(-1)),
                        "obs(-1,env_steps=False)": attempt(lambda: e.get_observations(-1, env_steps=False)),
                    },
                ]
            )

    def on_episode_end(self, **kw):
        KEYWORDS["on_episode_end"] = sorted(kw)
        e, log = kw["episode"], kw["metrics_logger"]
        EVENTS.append(["on_episode_end", e.custom_data["number"]])
        ENDS.append(
            plain(
                {
                    "len": len(e),
                    "env_steps": e.env_steps(),
                    "agent_steps": e.agent_steps(),
                    "return": float(e.get_return()),
                    "agent_ids": e.agent_ids,
                    "terminated": bool(e.is_terminated),
                    "truncated": bool(e.is_truncated),
                    "prev_chunks": len(kw["prev_episode_chunks"]),
                    "terminateds": e.get_terminateds(),
                    "agents": {
                        a: {
                            "module": e.module_for(a),
                            "len": len(s),
                            "return": float(s.get_return()),
                            "obs": s.get_observations(),
                        }
                        for a, s in e.agent_episodes.items()
                    },
                    "rewards()": attempt(lambda: e.get_rewards()),
                    "rewards(fill=0)": attempt(lambda: e.get_rewards(fill=0.0)),
                    "rewards(agent_ids=o)": attempt(lambda: e.get_rewards(agent_ids="o")),
                    "rewards(env_steps=False)": attempt(lambda: e.get_rewards(env_steps=False)),
                }
            )
        )
        for a, s in e.agent_episodes.items():
            log.log_value(("by_module", e.module_for(a)), s.get_return(), reduce="max")

    def on_sample_end(self, **kw):
        KEYWORDS["on_sample_end"] = sorted(kw)
        EVENTS.append(["on_sample_end", [len(e) for e in kw["samples"]]])


ray.init(include_dashboard=False, num_cpus=2)
algo = (
    PPOConfig()
    .environment(Turns, disable_env_checking=True)
    .env_runners(num_env_runners=0, rollout_fragment_length=10)
    .training(train_batch_size_per_learner=10, minibatch_size=2, num_epochs=1)
    .rl_module(model_config={"fcnet_hiddens": [4]})
    .multi_agent(policies={"red", "blue"}, policy_mapping_fn=choose)
    .callbacks(Recorder)
    .build_algo()
)
e = algo.train()["env_runners"]
keys = [
    "episode_return_mean",
    "episode_len_mean",
    "num_episodes",
    "num_env_steps_sampled",
    "agent_episode_returns_mean",
    "agent_steps",
    "by_module",
]
result = plain({k: e.get(k, "absent") for k in keys})
QUIRKS["result"] = plain(
    {
        k: e.get(k, "absent")
        for k in ("module_episode_returns_mean", "num_agent_steps_sampled", "num_module_steps_sampled")
    }
)
algo.stop()
ray.shutdown()
print(
    json.dumps(
        {"events": EVENTS, "ends": ENDS, "keywords": KEYWORDS, "mapping": MAPPED, "result": result, "quirks": QUIRKS},
        sort_keys=True,
    )
)
