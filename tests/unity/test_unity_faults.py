"""Players that cannot start, crash, freeze or talk nonsense."""

import gc
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from unity.support import (
    build,
    command,
    free_ports,
    is_running,
    press_play,
    still_running,
    traced,
    traces,
    trainer,
    wait_until,
)

import rollscope as rs
from rollscope.unity import PlayerError, PlayerTimeoutError, ProtocolError


def play(game, steps=3):
    with game() as scene:
        reports = scene.reset()
        for _ in range(steps):
            reports = scene.step({report.agent: [1] for report in reports})


def test_a_missing_build_is_named_with_its_nearest_neighbour_and_no_traceback():
    build()

    done = command("train", "unity:Gmae.x86_64")

    assert done.returncode == 1
    assert f"error: There is no Unity build at {Path.cwd()}/Gmae.x86_64. Did you mean 'Game.x86_64'?" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_build_that_is_not_executable_gets_the_command_that_mends_it():
    Path(build()).chmod(0o644)

    with pytest.raises(rs.ConfigError, match=r"not executable.*chmod \+x '.*/Game\.x86_64'"):
        rs.Unity("Game")()


def test_a_build_for_another_system_is_refused():
    Path(build()).write_bytes(b"MZ\x90\x00" + bytes(100))

    with pytest.raises(rs.ConfigError, match=r"Exec format error\. Was it built for this system"):
        rs.Unity("Game")()


def test_a_folder_stands_for_the_one_build_in_it():
    build(name="my builds/A.x86_64")
    play(rs.Unity("my builds"))
    build(name="my builds/B.x86_64")
    Path("empty").mkdir()

    assert len(traced("actions")) == 3
    with pytest.raises(rs.ConfigError, match=r"holds several: A\.x86_64, B\.x86_64"):
        rs.Unity("my builds")()
    with pytest.raises(rs.ConfigError, match=r"holds no \.x86_64 file"):
        rs.Unity("empty")()


def test_a_busy_port_is_refused_before_any_launch_and_quietly(capfd):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        port = other.getsockname()[1]
        with pytest.raises(rs.ConfigError, match=f"port {port}: Address already in use.*base_port"):
            rs.Unity(build(), base_port=port)()

    assert (traces(), capfd.readouterr().err) == ({}, "")


@pytest.mark.parametrize(
    ("flags", "kind", "message"),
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
def test_each_fault_has_its_own_error_and_leaves_no_player(flags, kind, message):
    # Any of these that waited for the timeout would outlast the test's own limit.
    scene = rs.Unity(build(*flags.split()), max_message_mb=4, timeout_s=3600)()

    with pytest.raises(kind, match=message):
        reports = scene.reset()
        while True:
            reports = scene.step({report.agent: [1] for report in reports})

    assert not is_running(scene.pid)
    with pytest.raises(PlayerError, match="has been closed"):
        scene.reset()


def test_a_message_beyond_grpcs_default_limit_is_read():
    play(rs.Unity(build("--fault", "huge", "--at", "2")))

    assert traced("message") == [1, 2, 3, 4]


def test_a_crash_quotes_the_players_log_file():
    with pytest.raises(PlayerError, match=r"The end of .*logs/Player-0\.log:\n  NullReferenceException"):
        play(rs.Unity(build("--fault", "exit", "--at", "2"), log_dir="logs"))


@pytest.mark.parametrize(
    ("at", "message"),
    [(0, r"did not call port \d+ within"), (1, "no agent asked for a decision.*Decision Requester"), (2, "frozen")],
)
def test_silence_is_explained_by_how_far_the_player_got(at, message):
    # On a slow machine a player may not get that far in time, so it is given longer until it does.
    for seconds in (0.5, 2, 8, 32):
        with pytest.raises(PlayerTimeoutError, match=rf"within {seconds} s.*raise timeout_s") as caught:
            play(rs.Unity(build("--fault", "freeze", "--at", at), timeout_s=seconds))
        if re.search(message, str(caught.value)):
            break

    assert caught.match(message) and not still_running()


def test_an_editor_that_never_plays_is_asked_for():
    with pytest.raises(PlayerTimeoutError, match=r"Editor did not call port \d+ within 0\.1 s\. Press Play"):
        play(rs.Unity(base_port=free_ports(), timeout_s=0.1))


def test_a_second_player_on_the_port_is_turned_away():
    with rs.Unity(build())() as scene:
        reports = scene.reset()
        stranger = press_play(scene.port)

        assert stranger.wait() == 0
        assert len(scene.step({report.agent: [1] for report in reports})) == 8
        assert traced("seed", traces()[stranger.pid]) == []


def test_a_crash_ends_the_run_by_default_and_names_the_env():
    game = rs.Unity(build("--fault", "exit", "--at", "5", "--once", Path("crashed").absolute()))

    with trainer(game, envs=2, rollout={"workers": 2}) as run, pytest.raises(PlayerError, match="code 3") as caught:
        run.train()

    assert re.search(r"worker \d, env \d, .* step 4", "".join(caught.value.__notes__))
    assert traces() and not still_running()


@pytest.mark.parametrize(("fault", "rollout"), [("kill", {}), ("quit", {}), ("freeze", {"timeout_s": 5})])
def test_max_restarts_launches_a_fresh_player_on_the_same_port_with_a_new_seed(fault, rollout):
    path = build("--fault", fault, "--at", "5", "--once", Path("crashed").absolute())
    game = rs.Unity(path, base_port=free_ports(), parameters={"prize": 2})

    with trainer(game, rollout={"max_restarts": 1, **rollout}) as run:
        result = run.train()
        assert len(still_running()) == 1

    first, second = traces().values()
    assert (result["restarts"], result["env_steps"]) == (1, 20)
    assert traced("port", first) == traced("port", second) and traced("seed", first) != traced("seed", second)
    assert traced("parameter", first) == traced("parameter", second) == [["prize", 2]]
    assert not still_running()


def test_a_player_that_always_crashes_stops_at_the_cap():
    with pytest.raises(PlayerError), trainer(rs.Unity(build("--fault", "exit")), rollout={"max_restarts": 2}) as run:
        run.train()

    assert len(traces()) == 3 and not still_running()


def test_a_player_that_ignores_the_goodbye_is_killed(monkeypatch):
    monkeypatch.setattr("rollscope.unity.player._QUIT_SECONDS", 0.2)

    play(rs.Unity(build("--fault", "linger")))

    assert len(traces()) == 1 and not still_running()


def test_a_scene_that_is_dropped_takes_its_player_with_it():
    scene = rs.Unity(build("--fault", "linger"))()
    scene.reset()

    del scene
    gc.collect()

    assert len(traces()) == 1 and not still_running()


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_a_frozen_player_ends_with_the_process_that_launched_it(ending):
    program = f"""
import os, time, rollscope as rs
talking, frozen = rs.Unity({build()!r})(), rs.Unity({build("--fault", "freeze", name="Frozen")!r})()
talking.reset()
while len(os.listdir("trace")) < 2:
    time.sleep(0.02)
{ending}
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    wait_until(lambda: not still_running())

    assert (done.returncode, done.stderr, len(traces())) == (0 if ending == "pass" else -9, "", 2)


def test_without_the_extra_the_package_imports_and_a_launch_gives_the_install_command():
    program = f"import sys, rollscope as rs; sys.modules['grpc'] = None; game = rs.Unity({build()!r}); print(1); game()"

    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert done.stdout == "1\n"
    assert 'pip install ".[unity]"' in done.stderr
