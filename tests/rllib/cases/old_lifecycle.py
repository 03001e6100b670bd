"""Old API stack: order of hooks and env calls, episode.length, hook keywords.

Episodes last 3 steps and an iteration samples 4, so episodes 1 and 2 are cut.
"quirks" holds RLlib's exact trace, oddities included; the other keys are the contract.
"""

import json

import gymnasium as gym
import numpy as np
import ray
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.algorithms.ppo import PPOConfig

EVENTS, KEYWORDS, FACTS = [], {}, {}


class Scripted(gym.Env):
    observation_space = gym.spaces.Box(-100, 100, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, config=None):
        self.ep, self.t = -1, 0
        EVENTS.append("env.__init__")

    def reset(self, *, seed=None, options=None):
        self.ep, self.t = self.ep + 1, 0
        EVENTS.append(f"env.reset ep={self.ep}")
        return np.array([self.ep, 0], np.float32), {"t": 0}

    def step(self, action):
        self.t += 1
        EVENTS.append(f"env.step t={self.t}")
        over, odd = self.t == 3, self.ep % 2 == 1
        obs = np.array([self.ep, self.t], np.float32)
        return obs, float(self.t), over and not odd, over and odd, {"t": self.t}


def note(hook, kw, text=""):
    KEYWORDS.setdefault(hook, sorted(kw))
    EVENTS.append(f"{hook} {text}".strip())


def state(kw):
    e = kw["episode"]
    return f"length={e.length} total_reward={float(e.total_reward)} info={json.dumps(e.last_info_for())}"


class Recorder(DefaultCallbacks):
    def on_algorithm_init(self, **kw):
        note("on_algorithm_init", kw)

    def on_create_policy(self, **kw):
        note("on_create_policy", kw, kw["policy_id"])

    def on_sub_environment_created(self, **kw):
        c = kw["env_context"]
        note(
            "on_sub_environment_created",
            kw,
            f"worker_index={c.worker_index} vector_index={c.vector_index} config={json.dumps(dict(c))}",
        )

    def on_episode_created(self, **kw):
        note("on_episode_created", kw, state(kw))

    def on_episode_start(self, **kw):
        note("on_episode_start", kw, state(kw))
        FACTS["env_index"] = kw["env_index"]
        FACTS["worker_index"] = kw["worker"].worker_index
        FACTS["policy_ids"] = sorted(kw["policies"].keys())
        FACTS["worker_env_is_first_sub_env"] = kw["worker"].env is kw["base_env"].get_sub_environments()[0]
        FACTS["worker_env_is_user_env"] = isinstance(kw["worker"].env, Scripted)

    def on_episode_step(self, **kw):
        note("on_episode_step", kw, state(kw))

    def on_postprocess_trajectory(self, **kw):
        b = kw["postprocessed_batch"]
        note(
            "on_postprocess_trajectory",
            kw,
            f"length={kw['episode'].length} agent={kw['agent_id']} policy={kw['policy_id']} "
            f"obs={b['obs'].tolist()} new_obs={b['new_obs'].tolist()} rewards={b['rewards'].tolist()} "
            f"terminateds={b['terminateds'].tolist()} truncateds={b['truncateds'].tolist()} "
            f"t={b['t'].tolist()} infos_t={[i.get('t') for i in b['infos']]}",
        )
        wanted = [
            "obs",
            "new_obs",
            "actions",
            "rewards",
            "terminateds",
            "truncateds",
            "dones",
            "infos",
            "eps_id",
            "agent_index",
            "t",
            "unroll_id",
            "prev_actions",
            "prev_rewards",
            "action_prob",
            "action_logp",
            "action_dist_inputs",
            "vf_preds",
            "advantages",
            "value_targets",
        ]
        FACTS["batch_columns"] = sorted(set(wanted) & set(b.keys()))

    def on_episode_end(self, **kw):
        note("on_episode_end", kw, state(kw))
        FACTS["agent_rewards"] = [[*k, float(v)] for k, v in kw["episode"].agent_rewards.items()]

    def on_sample_end(self, **kw):
        note("on_sample_end", kw, f"count={kw['samples'].count}")

    def on_learn_on_batch(self, **kw):
        note("on_learn_on_batch", kw, f"rows={len(kw['train_batch'])}")
        kw["result"]["reward_sum"] = float(kw["train_batch"]["rewards"].sum())

    def on_train_result(self, **kw):
        note(
            "on_train_result",
            kw,
            f"iteration={kw['result']['training_iteration']} algorithm.iteration={kw['algorithm'].iteration}",
        )
        kw["result"]["added_by_callback"] = True


ray.init(include_dashboard=False, num_cpus=2)
algo = (
    PPOConfig()
    .api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
    .environment(Scripted, env_config={"colour": "red"}, disable_env_checking=True)
    .env_runners(num_env_runners=0, rollout_fragment_length=4)
    .training(train_batch_size=4, minibatch_size=4, num_epochs=1, model={"fcnet_hiddens": [4]})
    .callbacks(Recorder)
    .build_algo()
)
results = []
for _ in range(3):
    EVENTS.append("-- train()")
    r = algo.train()
    results.append(
        {
            "added_by_callback": r["added_by_callback"],
            "timesteps_total": r["timesteps_total"],
            "num_env_steps_sampled_lifetime": r["num_env_steps_sampled_lifetime"],
            "episodes_this_iter": r["env_runners"]["episodes_this_iter"],
            "episode_reward_mean": float(r["env_runners"]["episode_reward_mean"]),
            "learner_custom_metrics": {
                k: float(v) for k, v in r["info"]["learner"]["default_policy"]["custom_metrics"].items()
            },
        }
    )
algo.stop()
ray.shutdown()
hooks = [
    e.split()[0] if e.startswith("on_episode_start") else e.split(" infos_t=")[0]
    for e in EVENTS
    if not e.startswith("env.")
]
names = [e.split()[0] for e in EVENTS]
first = names.index("env.step")
print(
    json.dumps(
        {
            "hooks": hooks,
            "setup_order": names[: names.index("--")],
            "order_from_first_step_into_next_episode": names[first : first + 13],
            "keywords": KEYWORDS,
            "facts": FACTS,
            "results": results,
            "quirks": {"exact_events": EVENTS},
        },
        sort_keys=True,
    )
)
