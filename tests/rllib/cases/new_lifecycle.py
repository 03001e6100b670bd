"""New API stack: order of hooks and env calls, and the episode getters.

Episodes last 4 steps and an iteration samples 6, so episode 1 spans two sample()
calls and episode 2 ends exactly on a sample boundary. Actions are reported by
comparing them with what the env received, never by value.
"quirks" holds RLlib behaviour that is wrong; the other keys are the contract.
"""

import json

import gymnasium as gym
import numpy as np
import ray
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback

EVENTS, KEYWORDS, FACTS, GETTERS, TAKEN = [], {}, {}, {}, []
QUIRKS = {}


class Scripted(gym.Env):
    observation_space = gym.spaces.Box(-100, 100, (1,), np.float32)
    action_space = gym.spaces.Discrete(5)

    def __init__(self, config=None):
        self.ep, self.t = -1, 0
        EVENTS.append("env.__init__")

    def reset(self, *, seed=None, options=None):
        self.ep, self.t = self.ep + 1, 0
        EVENTS.append(f"env.reset ep={self.ep}")
        return np.array([10 * self.ep], np.float32), {"t": 0}

    def step(self, action):
        self.t += 1
        TAKEN.append(int(action))
        EVENTS.append(f"env.step t={self.t}")
        over, odd = self.t == 4, self.ep % 2 == 1
        obs = np.array([10 * self.ep + self.t], np.float32)
        return obs, float(self.t), over and not odd, over and odd, {"t": self.t}


def plain(x):
    if isinstance(x, dict):
        return {str(k): plain(v) for k, v in x.items()}
    if isinstance(x, (list, tuple)):
        return [plain(v) for v in x]
    return x.tolist() if isinstance(x, (np.ndarray, np.generic)) else x


def attempt(fn):
    try:
        return plain(fn())
    except Exception as error:
        return f"raises {type(error).__name__}"


def getters(e):
    asks = {
        "obs()": lambda: e.get_observations(),
        "obs(0)": lambda: e.get_observations(0),
        "obs(-1)": lambda: e.get_observations(-1),
        "obs([-1,0])": lambda: e.get_observations([-1, 0]),
        "obs(-2:)": lambda: e.get_observations(slice(-2, None)),
        "obs(-4:,fill=-9)": lambda: e.get_observations(slice(-4, None), fill=-9.0),
        "rewards()": lambda: e.get_rewards(),
        "rewards(0)": lambda: e.get_rewards(0),
        "rewards(-1)": lambda: e.get_rewards(-1),
        "rewards(-2)": lambda: e.get_rewards(-2),
        "rewards(-3)": lambda: e.get_rewards(-3),
        "rewards(9)": lambda: e.get_rewards(9),
        "rewards(-9,fill=0)": lambda: e.get_rewards(-9, fill=0.0),
        "rewards(-3:)": lambda: e.get_rewards(slice(-3, None)),
        "rewards(:-1)": lambda: e.get_rewards(slice(None, -1)) if len(e) else "not asked",
        "rewards(-5:,fill=0)": lambda: e.get_rewards(slice(-5, None), fill=0.0),
        "rewards(0:5,fill=0)": lambda: e.get_rewards(slice(0, 5), fill=0.0),
        "rewards(-1,lookback)": lambda: e.get_rewards(-1, neg_index_as_lookback=True),
        "infos()": lambda: e.get_infos(),
        "infos(-1)": lambda: e.get_infos(-1),
        "len(actions())": lambda: len(e.get_actions()),
        "actions(-1) reached env": lambda: int(e.get_actions(-1)) == TAKEN[-1],
        "actions(-9,fill=7)": lambda: e.get_actions(-9, fill=7),
        "list(rewards)": lambda: list(e.rewards),
        "observations[-1]": lambda: e.observations[-1],
        "t_started,t": lambda: [e.t_started, e.t],
    }
    return {name: attempt(fn) for name, fn in asks.items()}


def note(hook, kw, text=""):
    KEYWORDS.setdefault(hook, sorted(kw))
    EVENTS.append(f"{hook} {text}".strip())


def state(e):
    return (
        f"len={len(e)} return={float(e.get_return())} done={bool(e.is_done)} terminated={bool(e.is_terminated)} "
        f"truncated={bool(e.is_truncated)} custom_data={json.dumps(e.custom_data, sort_keys=True)}"
    )


class Recorder(RLlibCallback):
    def on_algorithm_init(self, **kw):
        note("on_algorithm_init", kw)

    def on_environment_created(self, **kw):
        c = kw["env_context"]
        note("on_environment_created", kw, f"worker_index={c.worker_index} config={json.dumps(dict(c))}")

    def on_episode_created(self, **kw):
        note("on_episode_created", kw, state(kw["episode"]))
        kw["episode"].custom_data["seen"] = []

    def on_episode_start(self, **kw):
        note("on_episode_start", kw, state(kw["episode"]))
        GETTERS.setdefault("start of episode 0", getters(kw["episode"]))
        env = kw["env"]
        FACTS["env_is_vector_env"] = isinstance(env.unwrapped, gym.vector.VectorEnv)
        FACTS["envs[0]_is_user_env"] = isinstance(env.envs[0], Scripted)
        FACTS["envs[0].unwrapped_is_user_env"] = isinstance(env.envs[0].unwrapped, Scripted)
        FACTS["worker_index"], FACTS["env_index"] = kw["env_runner"].worker_index, kw["env_index"]

    def on_episode_step(self, **kw):
        e = kw["episode"]
        where = int(e.get_observations(-1)[0])
        e.custom_data["seen"].append(where)
        note("on_episode_step", kw, state(e))
        if where == 13:
            GETTERS["first step after the cut"] = getters(e)

    def on_episode_end(self, **kw):
        e, before = kw["episode"], kw["prev_episode_chunks"]
        note("on_episode_end", kw, f"{state(e)} prev_chunk_returns={[float(c.get_return()) for c in before]}")
        if before:  # The chunk had 2 steps and the same id when it was sampled.
            QUIRKS["prev_chunk_len_and_same_id"] = [[len(c), c.id_ == e.id_] for c in before]
        GETTERS.setdefault("end of cut episode" if before else "end of whole episode", getters(e))

    def on_sample_end(self, **kw):
        note("on_sample_end", kw, json.dumps([[len(e), bool(e.is_done)] for e in kw["samples"]]))

    def on_train_result(self, **kw):
        note("on_train_result", kw, f"iteration={kw['result']['training_iteration']}")
        kw["result"]["added_by_callback"] = True

    # Old-stack hooks: these should never show up in the events.
    def on_create_policy(self, **kw):
        note("on_create_policy", kw)

    def on_sub_environment_created(self, **kw):
        note("on_sub_environment_created", kw)

    def on_postprocess_trajectory(self, **kw):
        note("on_postprocess_trajectory", kw)

    def on_learn_on_batch(self, **kw):
        note("on_learn_on_batch", kw)


ray.init(include_dashboard=False, num_cpus=2)
algo = (
    PPOConfig()
    .environment(Scripted, env_config={"colour": "red"}, disable_env_checking=True)
    .env_runners(num_env_runners=0, rollout_fragment_length=6)
    .training(train_batch_size_per_learner=6, minibatch_size=6, num_epochs=1)
    .rl_module(model_config={"fcnet_hiddens": [4]})
    .callbacks(Recorder)
    .build_algo()
)
results = []
for _ in range(3):
    EVENTS.append("-- train()")
    r = algo.train()
    keys = [
        "episode_return_mean",
        "episode_return_min",
        "episode_return_max",
        "num_episodes",
        "num_episodes_lifetime",
        "num_env_steps_sampled",
        "num_env_steps_sampled_lifetime",
    ]
    results.append({"added_by_callback": r["added_by_callback"], **{k: float(r["env_runners"][k]) for k in keys}})
    QUIRKS.setdefault("episode_len_mean_when_all_are_4", []).append(float(r["env_runners"]["episode_len_mean"]))
algo.stop()
ray.shutdown()
print(
    json.dumps(
        {
            "events": EVENTS,
            "keywords": KEYWORDS,
            "facts": FACTS,
            "getters": GETTERS,
            "results": results,
            "quirks": QUIRKS,
        },
        sort_keys=True,
    )
)
