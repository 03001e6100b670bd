"""A run that ends, by a signal or not, is saved and closes its envs."""

import shlex
import signal
import sys
import time
from pathlib import Path

import pytest
from toys import Counter, config, kept, python, train

import rollscope as rs


@pytest.mark.slow
@pytest.mark.posix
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

    assert kept() == [1, 3]
    assert done.returncode != 0
    assert "Traceback" not in done.stderr


@pytest.mark.posix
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


@pytest.mark.posix
def test_the_command_to_go_on_with_can_be_pasted(capsys):
    class CtrlC(rs.Callback):
        def on_train_result(self):
            signal.raise_signal(signal.SIGINT)

    with rs.Trainer(config(Counter, CtrlC(), run_dir="my run; $(x)", progress=True)) as trainer:
        trainer.fit()

    _, _, suggested = capsys.readouterr().out.rpartition("Go on with: ")
    assert shlex.split(suggested) == ["rollscope", "resume", "my run; $(x)"]


@pytest.mark.skipif(sys.platform != "win32", reason="Only Windows has Ctrl-Break.")
def test_ctrl_break_saves_and_exits():
    class CtrlBreak(rs.Callback):
        def on_train_result(self, result):
            if result["iteration"] == 3:
                signal.raise_signal(signal.SIGBREAK)

    with pytest.raises(SystemExit) as caught, rs.Trainer(config(Counter, CtrlBreak())) as trainer:
        trainer.fit()

    assert caught.value.code == 128 + signal.SIGBREAK
    assert kept() == [1, 3]


class SlowToClose(Counter):
    def close(self):
        time.sleep(0.6)
        Path(f"closed-{self.context.env_index}").touch()


@pytest.mark.slow
@pytest.mark.parametrize("rollout", [{"workers": 1}, {"remote_envs": True}], ids=str)
def test_slow_envs_are_all_closed(rollout, monkeypatch):
    monkeypatch.setattr("rollscope.ipc.process.STOP_SECONDS", 0.5)

    train(config(SlowToClose, envs=3, rollout=rollout))

    assert len(list(Path().glob("closed-*"))) == 3
