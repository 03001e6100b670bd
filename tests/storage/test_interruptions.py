"""A signal, a kill or an error costs no finished iteration, and the run can be resumed."""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import toys
from storage.helpers import callback_with
from toys import Counter, Walk, config, iterations, kept, lines, same_weights, tensorboard, train

import rollscope as rs

TRAIN_FOR_EVER = ["train", "toys:Walk", "--run-dir", "run", "--rollout.batch-steps", "64", "--stop.env-steps", "1e9"]


def hear_hang_ups():
    # The tests themselves may run under nohup.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def start_command(*arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "rollscope", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"PYTHONPATH": str(Path(toys.__file__).parent)},
        **options,
    )


def await_iteration(process):
    assert any(line.startswith("iteration") for line in process.stdout), "it ended without training"


@pytest.mark.slow
def test_a_run_that_another_process_is_training_cannot_be_resumed():
    process = start_command(*TRAIN_FOR_EVER)
    try:
        await_iteration(process)

        with pytest.raises(rs.ConfigError, match="another process is training"):
            rs.Trainer.resume("run")
    finally:
        process.kill()
        process.communicate()


@pytest.mark.slow
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGHUP"])
@pytest.mark.posix
def test_a_signal_saves_and_exits_with_a_status_that_says_unfinished(signal_name):
    signal_number = signal.Signals[signal_name]
    process = start_command(*TRAIN_FOR_EVER, "--checkpoint.every", "0", preexec_fn=hear_hang_ups)
    await_iteration(process)

    process.send_signal(signal_number)
    output, _ = process.communicate(timeout=60)

    assert process.returncode == 128 + signal_number
    assert "Traceback" not in output
    assert "rollscope resume run" in output
    assert kept()[-1] == iterations()[-1]


@pytest.mark.slow
def test_resume_works_after_kill_9_at_20_random_moments():
    rng = random.Random(0)
    process = start_command(*TRAIN_FOR_EVER, "--checkpoint.every", "2", "--checkpoint.keep", "1")
    while not kept():
        await_iteration(process)

    for _ in range(20):
        time.sleep(rng.uniform(0, 0.05))
        process.kill()
        process.communicate()
        process = start_command("resume", "run")
        await_iteration(process)
    process.terminate()
    process.communicate()

    logged = iterations()
    assert logged == list(range(1, len(logged) + 1))
    assert [event.value for event in tensorboard().Scalars("iteration")] == logged
    seeds = [episode["seed"] for episode in lines("run/episodes.jsonl")]
    assert len(set(seeds)) == len(seeds)
    assert len(seeds) == lines("run/metrics.jsonl")[-1]["episodes"]


def test_a_signal_does_not_wait_for_an_evaluation():
    class Endless(Counter):
        def step(self, action):
            if self.context.evaluation:
                signal.raise_signal(signal.SIGINT)
                time.sleep(1000)
            return super().step(action)

    with rs.Trainer(config(Endless, evaluation={"every": 2})) as trainer:
        result = trainer.fit()

    assert trainer.interrupted
    assert result["iteration"] == 2
    assert kept() == [1, 2]


@pytest.mark.parametrize(("hook", "iterations_done"), [("on_learn_start", 3), ("on_evaluate_start", 4)])
def test_an_evaluation_that_a_signal_cut_short_is_made_up_once_and_can_rank(hook, iterations_done):
    def interrupt(self, trainer):
        if trainer.iteration == iterations_done:
            signal.raise_signal(signal.SIGINT)

    class NeedsEvaluation(rs.Callback):
        def on_evaluate_end(self, result):
            result["eval/score"] = result["iteration"]

        def on_train_result(self, result):
            if result["iteration"] % 2 == 0:
                assert result["eval/score"]

    checkpoint = {"best_by": "eval/score", "keep": 1}
    settings = config(Walk, NeedsEvaluation(), evaluation={"every": 2}, checkpoint=checkpoint, stop={"iterations": 4})
    with rs.Trainer(settings.replace(callbacks=[NeedsEvaluation(), callback_with(hook, interrupt)])) as trainer:
        assert "eval/score" not in trainer.fit()
        assert trainer.interrupted

    for _ in range(2):
        with rs.Trainer.resume(settings) as trainer:
            assert trainer.fit()["eval/score"] == 4

    assert [line["iteration"] for line in lines("run/evaluations.jsonl")] == [4]
    assert rs.evaluate("run", callbacks=[])["iteration"] == 4


@pytest.mark.parametrize(("hook", "finished"), [("on_learn_start", 2), ("on_evaluate_end", 3), ("on_train_result", 3)])
def test_an_error_in_a_hook_loses_no_finished_iteration(hook, finished):
    def fail(self, trainer):
        assert trainer.iteration < finished

    with pytest.raises(AssertionError):
        train(config(Counter, callback_with(hook, fail), evaluation={"every": 1}), 5)

    assert kept() == [1, finished]
    assert iterations() == list(range(1, finished + 1))


def test_a_diverged_update_never_reaches_a_checkpoint():
    ppo = {"lr": [[10, 1e-3], [20, 1e38]], "epochs": 5}
    with rs.Trainer(config(Walk, ppo=ppo, checkpoint={"every": 1, "keep": 1}, stop={"iterations": 5})) as trainer:
        trainer.train()
        good = trainer.get_weights()
        with pytest.raises(rs.DivergedError, match=r"Lower ppo\.lr"):
            trainer.fit()

    assert kept() == [1]
    assert same_weights(rs.load_policy("run").get_weights(), good)
