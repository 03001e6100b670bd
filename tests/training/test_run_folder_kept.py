"""Checkpoints come often, failures are told, and the folder stays the run's own."""

import os
import resource
import shlex
import shutil
import signal
import tempfile
import time
from pathlib import Path

import pytest
from toys import Counter, Walk, command, config, iterations, kept, lines, python, same_weights, told, train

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


def test_a_closed_terminal_saves_although_it_signals_twice_and_takes_no_output():
    program = """
import os, pty, signal, toys, rollscope as rs
signal.signal(signal.SIGHUP, signal.SIG_DFL)
terminal, ours = pty.openpty()
os.dup2(ours, 1)
class HangUp(rs.Callback):
    def on_train_result(self, result):
        if result["iteration"] == 3:
            os.close(terminal)
            signal.raise_signal(signal.SIGHUP)
            signal.raise_signal(signal.SIGHUP)
with rs.Trainer(toys.config(toys.Counter, HangUp(), progress=True)) as trainer:
    trainer.fit()
"""
    done = python("-c", program, env={"TERM": "xterm"})

    assert kept() == [1, 3] and done.returncode != 0 and "Traceback" not in done.stderr


def test_a_run_under_nohup_outlives_its_terminal():
    class HangUp(rs.Callback):
        def on_train_result(self):
            signal.raise_signal(signal.SIGHUP)

    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with rs.Trainer(config(Counter, HangUp(), stop={"iterations": 3})) as trainer:
            assert trainer.fit()["iteration"] == 3
    finally:
        signal.signal(signal.SIGHUP, before)


def test_the_command_to_go_on_with_can_be_pasted(capsys):
    class CtrlC(rs.Callback):
        def on_train_result(self):
            signal.raise_signal(signal.SIGINT)

    with rs.Trainer(config(Counter, CtrlC(), run_dir="my run; $(x)", progress=True)) as trainer:
        trainer.fit()

    assert shlex.split(capsys.readouterr().out.rpartition("Go on with: ")[2]) == ["rollscope", "resume", "my run; $(x)"]


def test_a_full_disk_says_that_the_save_failed_and_which_checkpoint_is_good():
    assert command(f"train toys:Counter {SMALL} --stop.iterations 1").returncode == 0

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    done = command("resume run --stop.iterations 2", preexec_fn=small_files)

    assert done.returncode == 1 and "Traceback" not in done.stderr and "is saved" not in done.stderr
    assert "Iteration 2 was not saved" in done.stderr and "checkpoints/000001" in done.stderr
    assert os.listdir("run/checkpoints") == ["000001"]


def test_a_trainer_follows_its_folder_and_leaves_a_new_run_in_the_old_place_alone():
    with rs.Trainer(config(Counter, checkpoint={"every": 1})) as trainer:
        trainer.train()
        Path("run").rename("moved")
        train(config(Walk))
        trainer.train()
        assert trainer.run_dir.name == "moved"

    assert (iterations("moved"), kept("moved"), iterations("run"), kept("run")) == ([1, 2], [1, 2], [1], [1])


def test_the_weights_outlive_a_deleted_folder_and_its_successor_is_left_alone():
    with rs.Trainer(config(Counter)) as trainer:
        trainer.train()
        shutil.rmtree("run")
        train(config(Walk))
        with pytest.raises(rs.RollscopeError, match="was deleted") as caught:
            trainer.train()

    assert "run-rescued" in told(caught.value) and (iterations(), kept()) == ([1], [1])
    assert same_weights(rs.load_policy("run-rescued").get_weights(), trainer.get_weights())


@pytest.mark.parametrize("harm", [lambda: shutil.copytree("run", "backup"), lambda: os.unlink("run/.lock")])
def test_the_lock_holds_whatever_is_done_to_its_file(harm):
    with rs.Trainer(config(Counter)) as trainer:
        trainer.train()
        harm()

        assert "another process is training" in command("resume run --stop.iterations 5").stderr
        assert trainer.train()["iteration"] == 2


def test_a_simulator_that_was_forked_does_not_hold_the_lock():
    with rs.Trainer(config(Counter)) as trainer:
        trainer.train()
        read_end, write_end = os.pipe()
        if (child := os.fork()) == 0:
            os.write(write_end, b"!")
            time.sleep(60)
            os._exit(0)
        os.read(read_end, 1)
    try:
        rs.Trainer.resume("run").close()
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)

    assert iterations() == [1]


def test_files_that_are_replaced_or_deleted_in_mid_run_are_written_again():
    with rs.Trainer(config(Counter, checkpoint={"every": 1})) as trainer:
        trainer.train()
        Path("edited").write_text(Path("run/metrics.jsonl").read_text().rstrip())
        Path("edited").replace("run/metrics.jsonl")
        Path("run/config.toml").unlink()
        shutil.rmtree("run/checkpoints")
        trainer.train()

    assert (iterations(), kept(), rs.load_run("run").settings["seed"]) == ([1, 2], [2], 0)


@pytest.mark.skipif(not Path("/dev/shm").is_dir(), reason="It stands in for another disk.")
def test_a_run_whose_videos_are_on_another_disk_can_be_rewound():
    Path("run").mkdir()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as disk:
        Path("run/videos").symlink_to(disk)
        train(config(Counter, video={"every": 2}, checkpoint={"at_end": False}), 2)
        with rs.Trainer.resume("run") as trainer:
            trainer.train()

        assert len(os.listdir(disk)) == len(os.listdir("run/discarded/videos")) == 1
    assert [line["iteration"] for line in lines("run/media.jsonl")] == [2]


class Rented(Counter):
    def close(self):
        time.sleep(0.6)
        Path(f"closed-{self.context.env_index}").touch()


@pytest.mark.parametrize("rollout", [{"workers": 1}, {"remote_envs": True}], ids=str)
def test_slow_envs_are_all_closed(rollout, monkeypatch):
    monkeypatch.setattr("rollscope.ipc.process.STOP_SECONDS", 0.5)

    train(config(Rented, envs=3, rollout=rollout))

    assert len(list(Path().glob("closed-*"))) == 3
