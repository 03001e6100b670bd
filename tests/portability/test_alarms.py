"""The alarm interrupts a call, whether the system's timer rings it or a thread."""

import contextlib
import re
import signal
import sys
import time

import pytest
from toys import Counter, config

import rollscope as rs
from rollscope.envs.alarms import Alarm, run_with_alarm
from rollscope.envs.timeouts import GRACE_SECONDS, Heartbeat


@pytest.fixture(params=[pytest.param("timer", marks=pytest.mark.posix), "thread"])
def run(request):
    """`run_with_alarm`, with one way of ringing. The timer is taken away only briefly, as pytest's limit needs it."""

    def run(seconds, function, *args):
        with pytest.MonkeyPatch.context() as patch:
            if request.param == "thread":
                patch.delattr(signal, "setitimer", raising=False)
            return run_with_alarm(seconds, function, args)

    return run


@pytest.fixture
def ctrl_cs():
    """The signals that have reached the caller's own handler of Ctrl-C."""
    received = []
    before = signal.signal(signal.SIGINT, lambda number, frame: received.append(number))
    yield received
    signal.signal(signal.SIGINT, before)


def spin():
    while True:
        pass


@pytest.mark.parametrize("hang", [spin, lambda: time.sleep(1000)], ids=["loop", "sleep"])
def test_a_call_that_hangs_is_interrupted_and_the_handler_of_ctrl_c_is_left_alone(run, hang, ctrl_cs):
    handler = signal.getsignal(signal.SIGINT)

    with pytest.raises(Alarm):
        run(0.1, hang)

    assert signal.getsignal(signal.SIGINT) is handler
    assert ctrl_cs == []


@pytest.mark.slow
def test_a_call_that_swallows_the_alarm_hears_it_again(run):
    def stubborn():
        with contextlib.suppress(BaseException):
            time.sleep(1000)
        time.sleep(1000)

    with pytest.raises(Alarm):
        run(0.1, stubborn)


@pytest.mark.posix
def test_the_timer_interrupts_code_that_lets_no_other_thread_run():
    with pytest.raises(Alarm):
        run_with_alarm(0.1, re.fullmatch, ("(a+)+b", "a" * 100))


def test_ctrl_c_during_a_call_goes_to_its_usual_handler(run, ctrl_cs):
    run(1000, signal.raise_signal, signal.SIGINT)

    assert ctrl_cs == [signal.SIGINT]


def test_a_handler_that_the_call_sets_is_kept(run, ctrl_cs):
    run(1000, signal.signal, signal.SIGINT, signal.SIG_IGN)

    assert signal.getsignal(signal.SIGINT) is signal.SIG_IGN


@pytest.mark.slow
@pytest.mark.parametrize("run", ["thread"], indirect=True)
def test_an_alarm_that_rings_as_the_call_ends_is_never_taken_for_ctrl_c(run, ctrl_cs, monkeypatch):
    monkeypatch.setattr("rollscope.envs.alarms._LOOK_SECONDS", 0.002)

    for index in range(300):
        with contextlib.suppress(Alarm):
            run(0.001, time.sleep, index % 30 / 10_000)

    assert ctrl_cs == []


def test_a_heartbeat_shows_a_call_only_while_it_is_overdue():
    path = Heartbeat.create()
    long_past = -GRACE_SECONDS - 1000
    with contextlib.closing(Heartbeat(path)) as heartbeat:
        assert Heartbeat.overdue(path, long_past) is None
        heartbeat.note_start("the constructor of env 10")
        heartbeat.note_start("step() of env 3")
        assert Heartbeat.overdue(path, 1000) is None
        assert Heartbeat.overdue(path, long_past) == "step() of env 3"
        heartbeat.note_end()
        assert Heartbeat.overdue(path, long_past) is None
    Heartbeat.remove(path)

    with pytest.raises(FileNotFoundError):
        Heartbeat(path)


def test_windows_refuses_a_time_limit_with_no_process_to_kill(monkeypatch):
    settings = config(Counter, rollout={"timeout_s": 5})
    rs.Trainer(config(Counter, run_dir="imports")).close()
    monkeypatch.setattr(sys, "platform", "win32")

    with pytest.raises(rs.ConfigError, match=r"On Windows, rollout\.timeout_s needs .* Set rollout\.workers"):
        rs.Trainer(settings)
