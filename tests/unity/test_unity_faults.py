"""Players that crash, freeze or talk nonsense, and making sure that none is left running."""

import gc
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from unity.support import (
    build,
    free_ports,
    is_running,
    play,
    press_play,
    stand_still,
    still_running,
    traced,
    traces,
    trainer,
    wait_until,
)

import rollscope as rs
from rollscope.unity import PlayerError, PlayerTimeoutError, ProtocolError

pytestmark = pytest.mark.slow


def build_that_fails_once(fault):
    """Return a build whose first player to reach its fifth message has this fault. The others work."""
    return build("--fault", fault, "--at", "5", "--once", Path("crashed").absolute())


@pytest.mark.parametrize(
    ("flags", "error", "message"),
    [
        ("--api 2.0.0", rs.ConfigError, r"speaks ML-Agents API '2\.0\.0'.*rollscope speaks 1\.5\.0"),
        ("--api 0.15.0", rs.ConfigError, r"Update com\.unity\.ml-agents"),
        ("--api API-14", ProtocolError, "gives 'API-14' as its API version"),
        ("--fault exit", PlayerError, r"(?s)code 3\. It had not connected.*no_graphics.*NullReferenceException"),
        ("--fault exit --at 3", PlayerError, r"(?s)code 3\. rollout\.max_restarts.*NullReferenceException"),
        ("--fault kill --at 2", PlayerError, "Game.x86_64 was killed by SIGKILL"),
        ("--fault quit --at 2", PlayerError, "quit by itself"),
        ("--fault garbage --at 2", ProtocolError, "9 bytes that are no ML-Agents message"),
        ("--fault huge --at 2", ProtocolError, r"message of 5\.0 MB, and max_message_mb is 4"),
    ],
)
def test_each_fault_has_its_own_error_and_leaves_no_player(flags, error, message):
    # Any of these that waited for the timeout would outlast the test's own limit.
    scene = rs.Unity(build(*flags.split()), max_message_mb=4, timeout_s=3600)()

    with pytest.raises(error, match=message):
        reports = scene.reset()
        while True:
            reports = scene.step(stand_still(reports))

    assert not is_running(scene.pid)
    with pytest.raises(PlayerError, match="has been closed"):
        scene.reset()


def test_a_message_beyond_grpcs_default_limit_is_read():
    play(rs.Unity(build("--fault", "huge", "--at", "2")), steps=3)

    assert traced("message") == [1, 2, 3, 4]


def test_a_crash_quotes_the_players_log_file():
    with pytest.raises(PlayerError, match=r"The end of .*logs/Player-0\.log:\n  NullReferenceException"):
        play(rs.Unity(build("--fault", "exit", "--at", "2"), log_dir="logs"))


@pytest.mark.parametrize(
    ("freeze_at", "message"),
    [(0, r"did not call port \d+ within"), (1, "no agent asked for a decision.*Decision Requester"), (2, "frozen")],
)
def test_silence_is_explained_by_how_far_the_player_got(freeze_at, message):
    # On a slow machine a player may not get that far in time, so it is given longer until it does.
    for seconds in (0.5, 2, 8, 32):
        with pytest.raises(PlayerTimeoutError, match=rf"within {seconds} s.*raise timeout_s") as caught:
            play(rs.Unity(build("--fault", "freeze", "--at", freeze_at), timeout_s=seconds))
        if re.search(message, str(caught.value)):
            break

    assert caught.match(message)
    assert not still_running()


def test_a_second_player_on_the_port_is_turned_away():
    with rs.Unity(build())() as scene:
        reports = scene.reset()
        second_player = press_play(scene.port)

        assert second_player.wait() == 0
        assert len(scene.step(stand_still(reports))) == 8
        assert traced("seed", traces()[second_player.pid]) == []


def test_a_crash_ends_the_run_by_default_and_names_the_env():
    game = rs.Unity(build_that_fails_once("exit"))

    with trainer(game, envs=2, rollout={"workers": 2}) as run, pytest.raises(PlayerError, match="code 3") as caught:
        run.train()

    assert re.search(r"worker \d, env \d, .* step 4", "".join(caught.value.__notes__))
    assert traces()
    assert not still_running()


@pytest.mark.parametrize(("fault", "rollout"), [("kill", {}), ("quit", {}), ("freeze", {"timeout_s": 5})])
def test_max_restarts_launches_a_fresh_player_on_the_same_port_with_a_new_seed(fault, rollout):
    game = rs.Unity(build_that_fails_once(fault), base_port=free_ports(), parameters={"prize": 2})

    with trainer(game, rollout={"max_restarts": 1, **rollout}) as run:
        result = run.train()
        assert len(still_running()) == 1

    assert result["restarts"] == 1
    assert result["env_steps"] == 20
    first, second = traces().values()
    assert traced("port", first) == traced("port", second)
    assert traced("seed", first) != traced("seed", second)
    assert traced("parameter", first) == traced("parameter", second) == [["prize", 2]]
    assert not still_running()


def test_a_player_that_always_crashes_stops_at_the_cap():
    game = rs.Unity(build("--fault", "exit"))

    with pytest.raises(PlayerError), trainer(game, rollout={"max_restarts": 2}) as run:
        run.train()

    assert len(traces()) == 3
    assert not still_running()


def test_a_player_that_ignores_the_request_to_quit_is_killed(monkeypatch):
    monkeypatch.setattr("rollscope.unity.player.QUIT_SECONDS", 0.2)

    play(rs.Unity(build("--fault", "linger")))

    assert len(traces()) == 1
    assert not still_running()


def test_a_scene_that_is_dropped_takes_its_player_with_it():
    scene = rs.Unity(build("--fault", "linger"))()
    scene.reset()

    del scene
    gc.collect()

    assert len(traces()) == 1
    assert not still_running()


@pytest.mark.parametrize(("ending", "exit_code"), [("pass", 0), ("os.kill(os.getpid(), 9)", -signal.SIGKILL)])
def test_a_frozen_player_ends_with_the_process_that_launched_it(ending, exit_code):
    working_build = build()
    frozen_build = build("--fault", "freeze", name="Frozen")
    program = f"""
import os
import time
import rollscope as rs
working = rs.Unity({working_build!r})()
frozen = rs.Unity({frozen_build!r})()
working.reset()
while len(os.listdir("trace")) < 2:
    time.sleep(0.02)
{ending}
"""

    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    wait_until(lambda: not still_running())

    assert done.returncode == exit_code
    assert done.stderr == ""
    assert len(traces()) == 2
