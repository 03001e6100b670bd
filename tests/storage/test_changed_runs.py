"""Runs that are resumed or evaluated after their settings, or their place, have changed."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from toys import BOX, TWO, Counter, Walk, config, lines, same_weights, train, vector

import rollscope as rs


class Duel:
    """One step, in which whoever picks the higher action takes 1 from the other."""

    observation_space, action_space = BOX, TWO

    def reset(self, *, seed=None, options=None):
        return {"left": vector(seed % 7), "right": vector(seed % 7)}, {}

    def step(self, actions):
        won = float(actions["left"] - actions["right"])
        return {}, {"left": won, "right": -won}, {"__all__": True}, {"__all__": False}, {}


def seats(agent, episode):
    return "me" if (agent == "left") == (episode.seed % 2 == 0) else "foe"


def zero(obs):
    return 0


def duel(foe, **settings):
    return config(Duel, policies={"me": rs.Learned(), "foe": foe}, policy_for=seats, **settings)


def always(action, run_dir, settings=None, policy=None):
    """Make a run whose policy always picks one action."""
    with rs.Trainer(settings or config(Counter, run_dir=run_dir)) as trainer:
        trainer.set_weights(policy, {"policy_head.bias": vector(-9, 9) if action else vector(9, -9)})
    return run_dir


def test_a_frozen_policy_comes_from_the_checkpoint_until_it_is_given_another_path():
    weak, strong = always(0, "weak"), always(1, "strong")
    always(1, "run", duel(rs.Frozen(weak)), "me")
    shutil.rmtree(weak)

    assert rs.evaluate("run")["eval/policy/me/return/mean"] == 1
    assert rs.evaluate("run", policies={"foe": rs.Frozen(strong)})["eval/policy/me/return/mean"] == 0
    with pytest.raises(rs.CheckpointError, match="There is no nowhere"):
        rs.evaluate("run", policies={"foe": rs.Frozen("nowhere")})
    with rs.Trainer.resume("run", policies={"foe": {"path": strong}}) as trainer, rs.Trainer.resume(strong) as source:
        assert same_weights(trainer.get_weights("foe"), source.get_weights())


def test_a_learner_that_swaps_seats_is_compared_by_its_policy():
    always(1, "run", duel(rs.Frozen(always(0, "weak"))), "me")

    result = rs.evaluate("run", baselines={"zero": zero})

    assert (result["eval/vs/zero/return/diff"], result["eval/vs/zero/agent/left/return/diff"]) == (0, 0)
    assert (result["eval/vs/zero/policy/me/return/diff"], result["eval/vs/zero/policy/foe/return/diff"]) == (1, -1)
    assert rs.evaluate("weak", baselines={"run": "run"}, episodes=1)["eval/vs/run/return/count"] == 1


@pytest.mark.parametrize("frozen", [False, True])
def test_a_policy_that_stops_learning_is_kept_and_a_fixed_one_may_go(frozen):
    with rs.Trainer(duel(rs.Learned(), checkpoint={"every": 1, "keep": 1})) as trainer:
        trainer.train()
        learnt = trainer.get_weights("foe")
    foe = rs.Frozen(always(0, "weak")) if frozen else rs.Scripted(zero)
    with rs.Trainer.resume("run", policies={"foe": foe}) as trainer:
        for _ in range(3):
            trainer.train()

    assert same_weights(rs.load_policy("run/checkpoints/000001" if frozen else "run", "foe").get_weights(), learnt)
    with rs.Trainer.resume("run", policies={"foe": None}, policy_for=None) as trainer:
        assert trainer.train()["train/policy/me/return/count"] == 20


def test_scores_from_another_task_do_not_compete_and_its_best_is_kept():
    train(config(Counter, evaluation={"every": 1}, checkpoint={"best_by": "eval/return/mean", "keep": 1}), 2)
    with rs.Trainer.resume("run", env_config={"length": 2}) as trainer:
        for _ in range(3):
            trainer.train()

    assert (rs.evaluate("run")["iteration"], rs.evaluate("run")["eval/length/mean"]) == (5, 2)
    assert rs.evaluate("run/checkpoints/000002")["eval/length/mean"] == 5


@pytest.mark.parametrize("change", [{"activation": "relu"}, {"normalize_obs": False}, {"scale_actions": False}])
def test_settings_under_which_the_weights_would_act_otherwise_are_refused(change):
    train(config(Walk))

    for call in (rs.evaluate, rs.Trainer.resume):
        with pytest.raises(rs.CheckpointError, match=rf"trained with model\.{next(iter(change))} = "):
            call("run", model=change)


def test_a_baseline_can_be_removed_and_a_table_emptied():
    baselines = {"old": always(0, "old"), "zero": zero}
    train(config(Walk, env_config={"length": 2}, evaluation={"baselines": baselines}))
    shutil.rmtree("old")

    with pytest.raises(rs.ConfigError, match=r"--evaluation\.baselines\.old none"):
        rs.Trainer.resume("run")
    with rs.Trainer.resume("run", evaluation={"baselines": {"old": None}}, env_config={}) as trainer:
        assert list(trainer.config.evaluation.baselines) == ["zero"] and trainer.evaluate()["eval/length/mean"] == 6


@pytest.mark.parametrize("env", [Walk, "CartPole-v1"])
def test_a_misspelt_argument_for_evaluation_is_refused_before_training(env):
    with pytest.raises(rs.ConfigError, match="env_config has 'lenght'"):
        rs.Trainer(config(env, evaluation={"every": 100, "env_config": {"lenght": 3}}))

    assert not Path("run").exists()


def test_changes_are_recorded_only_once_they_have_worked():
    train(config(Walk))

    with pytest.raises(TypeError), rs.Trainer.resume("run", env_config={"centre": "0,5"}) as trainer:
        trainer.train()
    assert rs.load_run("run").settings["env_config"] == {}

    with rs.Trainer.resume("run", env_config={"centre": 0.5}) as trainer:
        trainer.train()
        assert rs.load_run("run").settings["env_config"] == {"centre": 0.5}


def test_resuming_never_touches_another_run_or_the_users_own_files():
    train(config(Walk))
    train(config(Counter, run_dir="other"))
    Path("run/notes.jsonl").write_text('{"iteration": 99}')

    with pytest.raises(rs.ConfigError, match="copy it and resume the copy"):
        rs.Trainer.resume("run", run_dir="other")
    with rs.Trainer.resume("run") as trainer, pytest.raises(rs.CheckpointError, match="go by numbers"):
        trainer.save("run/checkpoints/256")

    assert rs.load_run("other").settings["env"].endswith(":Counter")
    assert Path("run/notes.jsonl").read_text() == '{"iteration": 99}'


@pytest.mark.parametrize("hook", ["on_learn_start", "on_evaluate_start"])
def test_an_evaluation_that_a_signal_cut_short_is_made_up_and_can_rank(hook):
    def interrupt(self, trainer):
        if trainer.iteration == (3 if hook == "on_learn_start" else 4):
            os.kill(os.getpid(), signal.SIGINT)

    class Reader(rs.Callback):
        def on_evaluate_end(self, result):
            result["eval/score"] = result["iteration"]

        def on_train_result(self, result):
            if result["iteration"] % 2 == 0:
                assert result["eval/score"]

    rule = {"best_by": "eval/score", "keep": 1}
    settings = config(Walk, Reader(), evaluation={"every": 2}, checkpoint=rule, stop={"iterations": 4})
    with rs.Trainer(settings.replace(callbacks=[Reader(), type("Stop", (rs.Callback,), {hook: interrupt})])) as trainer:
        assert "eval/score" not in trainer.fit() and trainer.interrupted
    for _ in range(2):
        with rs.Trainer.resume(settings) as trainer:
            assert trainer.fit()["eval/score"] == 4

    assert [line["iteration"] for line in lines("run/evaluations.jsonl")] == [4]
    assert rs.evaluate("run", callbacks=[])["iteration"] == 4


def test_an_episode_replays_after_the_step_limit_was_lowered():
    train(config(Walk, steps=6))
    with rs.Trainer.resume("run", rollout={"max_episode_steps": 2}) as trainer:
        trainer.train()

    assert rs.replay("run", "train-0").length == 6


PROJECT = """
from toys import Counter

class Mine(Counter):
    def __init__(self):
        super().__init__(length=5)

def rule(obs):
    return 0
"""


@pytest.mark.parametrize("source", ["mine.py", "mine"])
@pytest.mark.parametrize("carry", [shutil.copytree, shutil.move])
def test_a_project_that_was_copied_or_moved_runs_its_own_code(carry, source):
    def rollscope(command, folder="."):
        environment = os.environ | {
            "PYTHONPATH": str(Path(__file__).parents[1] / "support"),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        command = [sys.executable, "-m", "rollscope", *command.split()]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    Path("old").mkdir()
    Path("old/mine.py").write_text(PROJECT)
    small = "--rollout.envs 1 --rollout.batch-steps 10 --stop.iterations 1 --checkpoint.best-by train/return/mean"
    rollscope(f"train {source}:Mine --run-dir runs/a {small}", "old")
    carry("old", "new")
    Path("new/mine.py").write_text(PROJECT.replace("5", "2"))

    assert '"eval/length/mean":2.0' in rollscope("evaluate new/runs/a --json")
    rollscope("resume new/runs/a --stop.iterations 2")
    assert [line["train/length/mean"] for line in lines("new/runs/a/metrics.jsonl")] == [5, 2]

    shutil.copytree("new/runs/a", "far/away/from/it")
    assert '"eval/length/mean":2.0' in rollscope("evaluate far/away/from/it/checkpoints/000002 --json")
