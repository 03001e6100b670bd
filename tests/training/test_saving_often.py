"""Checkpoints come early and often, and a failure to write one is told."""

import os
import time

import pytest
from toys import Counter, command, config, kept, train

import rollscope as rs

SMALL = "--run-dir run --rollout.envs 1 --rollout.batch-steps 10"


def test_the_first_iteration_is_saved_at_once():
    with rs.Trainer(config(Counter)) as trainer:
        trainer.train()
        trainer.train()

        assert kept() == [1]


def test_no_more_than_the_set_time_passes_between_checkpoints():
    class Slow(rs.Callback):
        def on_train_result(self):
            time.sleep(0.06)

    train(config(Counter, Slow(), checkpoint={"seconds": 0.1, "keep": 9, "at_end": False}), 4)

    assert kept() == [1, 2, 3, 4]


@pytest.mark.slow
@pytest.mark.posix
def test_a_full_disk_says_that_the_save_failed_and_which_checkpoint_is_good():
    import resource

    assert command(f"train toys:Counter {SMALL} --stop.iterations 1").returncode == 0

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    done = command("resume run --stop.iterations 2", preexec_fn=small_files)

    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert "is saved" not in done.stderr
    assert "Iteration 2 was not saved" in done.stderr
    assert "checkpoints/000001" in done.stderr
    assert os.listdir("run/checkpoints") == ["000001"]
