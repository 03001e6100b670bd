"""Saving, ranking, loading and resuming."""

import json
import math
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from toys import Counter, Walk, config, kept, lines, same_weights, tensorboard, train, vector

import rollscope as rs
from rollscope.storage.finding import find

TESTS = Path(__file__).parents[1] / "support"


class Scores(rs.Callback):
    def on_train_result(self, result):
        score = [None, 3, 9, math.nan, 5, 6][result["iteration"] - 1]
        if score is not None:
            result["eval"] = {"nested": {"score": score}}


@pytest.mark.parametrize(("mode", "best"), [("max", 3), ("min", 2)])
def test_the_best_by_a_nested_metric_is_kept_with_the_latest_also_after_a_resume(mode, best):
    settings = config(
        Counter, Scores(), checkpoint={"every": 1, "keep": 1, "best_by": "eval/nested/score", "mode": mode}
    )
    train(settings, 5)
    assert kept() == [best, 5]

    with rs.Trainer.resume(settings) as trainer:
        trainer.train()

    assert kept() == [best, 6] and find("run").iteration == best


def test_without_a_ranking_the_latest_are_kept():
    train(config(Counter, checkpoint={"every": 2, "keep": 2}), 7)

    assert kept() == [6, 7]


@pytest.mark.parametrize("key", ["train/retrun/mean", "train/return", "train/return/avg", "train/Return/mean"])
def test_a_misspelt_ranking_key_is_reported_with_the_valid_keys_and_nothing_is_lost(key):
    with pytest.raises(rs.ConfigError, match=r"Did you mean 'train/return/mean'.*train/length/mean"):
        train(config(Counter, checkpoint={"best_by": key}), 3)

    assert kept() == [1]


def test_a_key_that_never_comes_is_reported():
    with pytest.raises(rs.ConfigError, match=r"Set evaluation\.every"):
        rs.Trainer(config(Counter, checkpoint={"best_by": "eval/return/mean"}))
    settings = config(Counter, checkpoint={"best_by": "train/goals/mean"}, stop={"iterations": 2})
    with pytest.warns(rs.RollscopeWarning, match="no result has held"), rs.Trainer(settings) as trainer:
        trainer.fit()


@pytest.mark.filterwarnings("error:checkpoint.best_by")
def test_a_key_from_evaluation_is_missed_only_until_the_run_has_evaluated():
    settings = config(Walk, evaluation={"every": 3}, checkpoint={"best_by": "eval/return/mean"}, stop={"iterations": 2})
    with pytest.warns(rs.RollscopeWarning, match="no evaluation has been due"), rs.Trainer(settings) as trainer:
        trainer.fit()
    for iterations in (3, 4):
        with rs.Trainer.resume("run", stop={"iterations": iterations}) as trainer:
            trainer.fit()

    assert kept() == [3, 4]


def test_counters_schedules_and_logs_go_on_after_a_resume():
    settings = config(Walk, envs=4, steps=2000, ppo={"lr": [[0, 1e-3], [10_000, 0]], "minibatch": 2000})
    first = train(settings, 2)[-1]
    with rs.Trainer.resume("run", stop={"env_steps": 8000}) as trainer:
        last = trainer.fit()

    assert (first["learn/default/lr"], last["learn/default/lr"]) == pytest.approx((6e-4, 2e-4))
    assert [line["env_steps"] for line in lines("run/metrics.jsonl")] == [2000, 4000, 6000, 8000]
    assert [event.step for event in tensorboard().Scalars("iteration")] == [2000, 4000, 6000, 8000]
    episodes = lines("run/episodes.jsonl")
    assert len({line["seed"] for line in episodes}) == len({line["id"] for line in episodes}) == last["episodes"]


@pytest.mark.parametrize("model", [{}, {"recurrent": True, "memory": 4}])
def test_a_resumed_run_takes_the_same_update_as_one_that_never_stopped(model):
    class Forced(Counter):
        """Masks make every action, and so every batch, the same in both runs."""

        def reset(self, **arguments):
            return super().reset(**arguments)[0], {"action_mask": [1, 0]}

        def step(self, action):
            return *super().step(action)[:4], {"action_mask": [1, 0]}

    settings = config(Forced, model=model, ppo={"epochs": 3, "minibatch": 4, "kl_penalty": 1, "kl_target": 1})
    train(settings, 2)
    with rs.Trainer.resume(settings) as resumed, rs.Trainer(settings.replace(run_dir="straight")) as straight:
        results = resumed.train(), [straight.train() for _ in range(3)][-1]

        assert same_weights(resumed.get_weights(), straight.get_weights())
    untimed = [{key: value for key, value in each.items() if not key.startswith("time/")} for each in results]
    assert untimed[0] == untimed[1]


def test_code_that_cannot_be_imported_is_named_and_asked_for_again():
    train(config(lambda: Counter()))

    with pytest.raises(rs.ConfigError, match=r"env \(.*<lambda>\).*Pass it again"):
        rs.Trainer.resume("run")
    with rs.Trainer.resume("run", env=Counter) as trainer:
        assert trainer.train()["iteration"] == 2


def test_a_loaded_policy_needs_no_env_and_matches_the_evaluator(tmp_path):
    class Record(rs.Callback):
        def on_episode_end(self, episode):
            if episode.evaluation:
                episode.data["pairs"] = list(zip(episode.history().obs, episode.history().actions, strict=False))

    with rs.Trainer(
        config(Walk, Record(), steps=300, env_config={"centre": 1000}, ppo={"epochs": 10, "lr": 0.01})
    ) as t:
        for _ in range(6):
            t.train()
        pairs = [pair for record in t.evaluate(episodes=17).episodes for pair in record.data["pairs"]]
    np.save("obs.npy", [obs for obs, _ in pairs])
    program = (
        "import sys, numpy, psutil, rollscope as rs\n"
        "policy = rs.load_policy('run'); actor, before = policy.actor(), str(policy.get_weights())\n"
        "obs = numpy.load('obs.npy'); singly = [int(actor(each)) for each in obs]\n"
        "assert singly == actor.batch(obs) and before == str(policy.get_weights())\n"
        "assert not psutil.Process().children() and not {'torch', 'toys', 'ray'} & set(sys.modules)\n"
        "print(singly)"
    )

    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout

    assert json.loads(printed) == [action for _, action in pairs]
    assert np.mean([action == (obs[0] > 1000) for obs, action in pairs]) > 0.85


def test_an_actor_is_greedy_unless_asked_to_sample():
    train(config(Counter))
    policy = rs.load_policy("run")

    assert len(set(policy.actor().batch([vector(1)] * 100))) == 1
    assert len(set(policy.actor(sample=True).batch([vector(1)] * 100))) == 2
    with pytest.raises(rs.EnvError, match=r"shape \(2,\)"):
        policy.actor()(vector(1, 2))


@pytest.mark.parametrize("name", ["state.json", "policies.safetensors", "training.safetensors"])
def test_a_cut_off_checkpoint_says_so_and_the_run_is_untouched(name):
    train(config(Counter))
    file = Path("run/checkpoints/000001", name)
    file.write_bytes(file.read_bytes()[:-9])

    with pytest.raises(rs.CheckpointError, match=f"{name} is cut off"):
        rs.Trainer.resume("run")
    assert len(lines("run/metrics.jsonl")) == 1


def test_a_newer_checkpoint_says_so():
    train(config(Counter))
    file = Path("run/checkpoints/000001/state.json")
    file.write_text(json.dumps({"format": 99}))

    with pytest.raises(rs.CheckpointError, match=r"state\.json has format 99, from a newer release"):
        rs.load_policy("run")


def test_other_model_settings_are_refused_on_resume():
    train(config(Counter))

    with pytest.raises(rs.CheckpointError, match="does not fit the model settings"):
        rs.Trainer.resume("run", model={"hidden": [9]})


def test_a_folder_that_holds_a_run_is_never_overwritten():
    train(config(Counter))
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}

    with pytest.raises(rs.ConfigError, match="already holds a run"):
        rs.Trainer(config(Walk))

    assert before == {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}


def test_a_diverged_update_never_reaches_a_checkpoint():
    ppo = {"lr": [[10, 1e-3], [20, 1e38]], "epochs": 5}
    with rs.Trainer(config(Walk, ppo=ppo, checkpoint={"every": 1, "keep": 1}, stop={"iterations": 5})) as trainer:
        trainer.train()
        good = trainer.get_weights()
        with pytest.raises(rs.DivergedError, match=r"Lower ppo\.lr"):
            trainer.fit()

    assert kept() == [1] and same_weights(rs.load_policy("run").get_weights(), good)


def test_loading_an_earlier_checkpoint_moves_later_logs_aside():
    with rs.Trainer(config(Walk)) as trainer:
        trainer.train()
        saved, weights = trainer.save("mine"), trainer.get_weights()
        trainer.train()
        trainer.load(saved)
        assert same_weights(trainer.get_weights(), weights)
        trainer.train()

    assert [line["iteration"] for line in lines("run/metrics.jsonl")] == [1, 2]
    assert [line["iteration"] for line in lines(next(Path("run/discarded").glob("*metrics*")))] == [2]


def start(*arguments):
    environment = os.environ | {"PYTHONPATH": str(TESTS)}
    return subprocess.Popen(
        [sys.executable, "-m", "rollscope", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=environment,
        # The tests themselves may run under nohup.
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )


def await_iteration(process):
    assert any(line.startswith("iteration") for line in process.stdout), "it ended without training"


ENDLESS = ["train", "toys:Walk", "--run-dir", "run", "--rollout.batch-steps", "64", "--stop.env-steps", "1e9"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_and_exits_with_a_status_that_says_unfinished(number):
    process = start(*ENDLESS, "--checkpoint.every", "0")
    await_iteration(process)
    with pytest.raises(rs.ConfigError, match="another process is training"):
        rs.Trainer.resume("run")
    process.send_signal(number)
    output = process.communicate(timeout=60)[0]

    assert process.returncode == 128 + number and "Traceback" not in output and "rollscope resume run" in output
    assert kept()[-1] == lines("run/metrics.jsonl")[-1]["iteration"]


def test_resume_works_after_kill_9_at_20_random_moments():
    rng, process = random.Random(0), start(*ENDLESS, "--checkpoint.every", "2", "--checkpoint.keep", "1")
    while not list(Path("run/checkpoints").glob("[0-9]*")):
        await_iteration(process)
    for _ in range(20):
        time.sleep(rng.uniform(0, 0.05))
        process.kill()
        process.communicate()
        process = start("resume", "run")
        await_iteration(process)
    process.terminate()
    process.communicate()

    iterations, episodes = [line["iteration"] for line in lines("run/metrics.jsonl")], lines("run/episodes.jsonl")
    assert iterations == list(range(1, len(iterations) + 1))
    assert [event.value for event in tensorboard().Scalars("iteration")] == iterations
    assert len({line["seed"] for line in episodes}) == len(episodes) == lines("run/metrics.jsonl")[-1]["episodes"]


class Given(rs.Callback):
    def on_train_result(self, result):
        result["score"] = [5, 9, 1, 1, 1][result["iteration"] - 1]


def test_saving_again_or_setting_weights_never_costs_a_ranked_checkpoint():
    with rs.Trainer(config(Walk, Given(), checkpoint={"best_by": "score", "keep": 2})) as trainer:
        trainer.train()
        trainer.train()
        trainer.save()
        best = trainer.get_weights()
        trainer.set_weights("default", {"policy_head.bias": [5.0, 0.0]})
        with pytest.raises(rs.ConfigError, match="NaN"):
            trainer.set_weights("default", {"policy_head.bias": [math.nan, 0.0]})

    assert kept() == [1, 2, 2] and same_weights(rs.load_policy("run").get_weights(), best)


def test_a_misspelt_key_on_resume_keeps_the_best():
    train(config(Walk, Given(), checkpoint={"best_by": "score", "keep": 1}), 3)
    with rs.Trainer.resume(config(Walk, Given(), checkpoint={"best_by": "scroe", "keep": 1, "every": 1})) as trainer:
        trainer.train()
        trainer.train()

    assert kept() == [2, 5] and find("run").iteration == 2


@pytest.mark.parametrize(("hook", "saved"), [("on_learn_start", 2), ("on_evaluate_end", 3), ("on_train_result", 3)])
def test_an_error_in_a_hook_loses_no_finished_iteration(hook, saved):
    def fail(self, trainer):
        assert trainer.iteration < saved

    with pytest.raises(AssertionError):
        train(config(Counter, type("Bug", (rs.Callback,), {hook: fail}), evaluation={"every": 1}), 5)

    assert kept() == [1, saved] and [line["iteration"] for line in lines("run/metrics.jsonl")] == [1, 2, 3][:saved]


def test_a_signal_does_not_wait_for_an_evaluation():
    class Endless(Counter):
        def step(self, action):
            if self.context.evaluation:
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(1000)
            return super().step(action)

    with rs.Trainer(config(Endless, evaluation={"every": 2})) as trainer:
        result = trainer.fit()

    assert trainer.interrupted and result["iteration"] == 2 and kept() == [1, 2]


def test_a_trainer_that_resumes_a_run_takes_it_from_one_left_open():
    first = rs.Trainer(config(Counter, checkpoint={"every": 1}))
    first.train()
    with rs.Trainer.resume("run") as second:
        second.train()
        with pytest.raises(rs.RollscopeError, match="Another trainer"):
            first.train()
        first.close()

    assert [line["iteration"] for line in lines("run/metrics.jsonl")] == [1, 2]


PACKAGE = """
import os, rollscope as rs
from toys import Counter

class Mine(Counter):
    pass

class Bonus(rs.Callback):
    def __init__(self):
        self.offset = 0
        self.token = os.environ["HOME"].upper()

    def on_episode_end(self, episode):
        episode.log("bonus", self.offset)
"""
SCRIPT = """
import gymnasium, rollscope as rs, toys
from package.mine import Bonus

gymnasium.register("Mine-v0", "package.mine:Mine", max_episode_steps=3)
bonus = Bonus()
bonus.offset = 7
toys.train(toys.config("Mine-v0", bonus))
"""


def test_a_scripts_own_id_package_and_callback_are_found_again_from_another_folder():
    Path("project/package").mkdir(parents=True)
    Path("project/package/mine.py").write_text(PACKAGE)
    Path("project/script.py").write_text(SCRIPT)
    subprocess.run(
        [sys.executable, "script.py"], cwd="project", env=os.environ | {"PYTHONPATH": str(TESTS)}, check=True
    )

    scores = json.loads(start("evaluate", "project/run", "--json").communicate()[0])

    assert (scores["eval/length/mean"], scores["eval/bonus/mean"]) == (3, 7)
    assert "token" not in Path("project/run/config.toml").read_text()


def test_waiting_for_a_rare_evaluation_gives_no_warning(recwarn):
    settings = config(Walk, evaluation={"every": 30, "episodes": 1}, checkpoint={"best_by": "eval/return/mean"})

    assert "eval/return/mean" in train(settings, 30)[-1]
    assert not recwarn.list
