"""Evaluation on both API stacks: interval, duration, overrides, custom function, hooks.

Episodes last 2 steps. Training pays 1 per step; evaluation overrides "pay" to 5 and
inherits "bonus" (0.5 per step) from the training env_config.
"quirks" holds RLlib behaviour that is wrong or accidental; the other keys are the contract.
"""

import json
import math

import gymnasium as gym
import numpy as np
import ray
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback

EVENTS, KEYWORDS, QUIRKS = [], {}, {}


class Scripted(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, config):
        self.pay, self.mode = config["pay"] + config["bonus"], config["mode"]

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        return np.zeros(1, np.float32), self.pay, self.t == 2, False, {"mode": self.mode}


def number(x):
    return x if isinstance(x, str) else "nan" if math.isnan(x) else float(x)


class Recorder(RLlibCallback):
    def on_episode_end(self, *, episode, worker=None, env_runner=None, metrics_logger=None, **kw):
        if worker is not None:
            mode, runner = episode.last_info_for()["mode"], worker
            episode.custom_metrics[f"{mode}_score"] = episode.total_reward
        else:
            mode, runner = episode.get_infos(-1)["mode"], env_runner
            metrics_logger.log_value(f"{mode}_score", episode.get_return(), reduce="mean")
        EVENTS.append(
            f"on_episode_end mode={mode} in_evaluation={runner.config.in_evaluation} explore={runner.config.explore}"
        )

    def on_evaluate_start(self, **kw):
        KEYWORDS["on_evaluate_start"] = sorted(kw)
        EVENTS.append(f"on_evaluate_start algorithm.iteration={kw['algorithm'].iteration}")

    def on_evaluate_end(self, **kw):
        KEYWORDS["on_evaluate_end"] = sorted(kw)
        EVENTS.append(f"on_evaluate_end has_env_runners={'env_runners' in kw['evaluation_metrics']}")
        kw["evaluation_metrics"]["added_by_callback"] = 1

    def on_train_result(self, *, result, **kw):
        EVENTS.append(f"on_train_result iteration={result['training_iteration']}")


def summary(section):
    if section is None:
        return "absent"
    inner = section.get("env_runners", {})
    out = {
        k: number(inner[k])
        for k in ("episode_return_mean", "episode_len_mean", "num_episodes", "train_score", "test_score", "mine")
        if k in inner
    }
    out.update({f"custom_metrics/{k}": number(v) for k, v in inner.get("custom_metrics", {}).items()})
    out.update({f"../{k}": number(section[k]) for k in ("added_by_callback", "mine", "logged") if k in section})
    return out


def run(new, iterations, **evaluation):
    EVENTS.clear()
    config = (
        PPOConfig()
        .api_stack(enable_rl_module_and_learner=new, enable_env_runner_and_connector_v2=new)
        .environment(Scripted, env_config={"pay": 1.0, "bonus": 0.5, "mode": "train"}, disable_env_checking=True)
        .env_runners(num_env_runners=0, rollout_fragment_length=4)
        .training(train_batch_size=4, minibatch_size=4, num_epochs=1)
        .evaluation(
            evaluation_num_env_runners=0, evaluation_config={"env_config": {"pay": 5.0, "mode": "test"}}, **evaluation
        )
        .callbacks(Recorder)
    )
    algo = config.build_algo()
    try:
        rows = []
        for _ in range(iterations):
            r = algo.train()
            rows.append(
                {
                    "train": summary(r),
                    "evaluation": summary(r.get("evaluation")),
                    "steps": number(r["num_env_steps_sampled_lifetime"]),
                }
            )
        return {"events": list(EVENTS), "results": rows}
    except (TypeError, ValueError) as error:
        return f"train() raises {type(error).__name__}"
    finally:
        algo.stop()


def returns_only(algorithm, runners):
    EVENTS.append("custom function")
    return {"mine": 42}, 0, 0


def samples_and_logs(algorithm, runners):
    EVENTS.append("custom function")
    runner = runners.local_env_runner
    steps = sum(len(e) for e in runner.sample(num_episodes=1))
    algorithm.metrics.aggregate([runner.get_metrics()], key=("evaluation", "env_runners"))
    return algorithm.metrics.peek(("evaluation", "env_runners")), steps, steps


ray.init(include_dashboard=False, num_cpus=2)
out = {}
for name, new in (("old", False), ("new", True)):
    out[name] = run(new, 4, evaluation_interval=2, evaluation_duration=3)
    QUIRKS[f"{name}_iteration_3_did_not_evaluate"] = out[name]["results"][2].pop("evaluation")
    out[f"{name}_6_timesteps"] = run(
        new, 1, evaluation_interval=1, evaluation_duration=6, evaluation_duration_unit="timesteps"
    )
out["new_custom_samples_and_logs"] = run(True, 1, evaluation_interval=1, custom_evaluation_function=samples_and_logs)
QUIRKS["new_custom_returns_only"] = run(True, 1, evaluation_interval=1, custom_evaluation_function=returns_only)
QUIRKS["old_custom_two_arguments"] = run(
    False, 1, evaluation_interval=1, custom_evaluation_function=lambda algorithm, runners: {"mine": 42}
)
QUIRKS["old_custom_no_arguments"] = run(
    False, 1, evaluation_interval=1, custom_evaluation_function=lambda: {"mine": 42}
)
ray.shutdown()
print(json.dumps({**out, "keywords": KEYWORDS, "quirks": QUIRKS}, sort_keys=True))
