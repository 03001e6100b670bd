"""Where a real player does something that one would not guess. The stand-in does the same."""

from pathlib import Path

import pytest
from unity.support import build, free_ports, play, press_play, traced, traces, trainer

import rollscope as rs
from rollscope.unity import PlayerError

CRASH = ("--fault", "exit", "--at", "3")


@pytest.mark.parametrize(("options", "screen"), [({}, [84, 84]), ({"resolution": None}, "full")])
def test_a_player_gets_a_small_window_unless_it_is_to_keep_its_own(options, screen):
    play(rs.Unity(build(), **options), steps=0)

    assert traced("screen") == [screen]


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_run_keeps_its_players_logs_and_a_crash_quotes_them(workers):
    game = rs.Unity(build(*CRASH))
    quoted = r"The end of .*/runs/[^/]+/unity_logs/Player-0\.log:\n  NullReferenceException"

    with pytest.raises(PlayerError, match=quoted), trainer(game, run_dir=None, rollout={"workers": workers}) as run:
        run.train()

    assert "NullReferenceException" in (run.run_dir / "unity_logs" / "Player-0.log").read_text()
    assert game.run_dir is None


def test_a_crash_quotes_the_log_that_the_users_own_arguments_name():
    with pytest.raises(PlayerError, match=r"The end of .*/mine\.log:\n  NullReferenceException"):
        play(rs.Unity(build(*CRASH), additional_args=["-logFile", "mine.log"], log_dir="logs"))


def test_the_log_of_an_earlier_player_is_set_aside_and_not_quoted():
    Path("logs").mkdir()
    Path("logs/Player-0.log").write_text("An old fault")

    with pytest.raises(PlayerError, match="unrecognized arguments"):
        play(rs.Unity(build("--no-such-flag"), log_dir="logs"))

    assert Path("logs/Player-0-prev.log").read_text() == "An old fault"


def test_only_the_editor_limits_the_speed():
    play(rs.Unity(build(), time_scale=250), steps=0)

    assert traced("speed") == [250]
    with pytest.raises(rs.ConfigError, match="Editor would cut to 100"):
        rs.Unity(build(), time_scale=250)(file_name="editor")


def test_slow_motion_is_refused_in_mid_game_too():
    with rs.Unity(build())() as scene, pytest.raises(rs.ConfigError, match="would raise to 1"):
        scene.engine.send(time_scale=0.5)


def test_a_reset_leaves_what_the_game_does_not_reset_itself():
    goals = []
    with rs.Unity(build())() as scene:
        for _ in range(2):
            reports = scene.reset()
            for _ in range(10):
                moves = {report.agent: [1 + (1 if report.obs[1] > 0 else -1)] for report in reports}
                reports = scene.step(moves)
                goals += [value for key, value, _ in scene.statistics if key == "Seeker/Goals so far"]

    assert goals == list(range(1, len(goals) + 1))


class CountsExchanges(rs.Callback):
    def __init__(self):
        self.exchanges = []

    def on_episode_end(self, episode):
        self.exchanges.append(episode.length)


@pytest.mark.parametrize(("horizon", "exchanges"), [(5, 5), (6, 7), (8, 9)])
def test_the_horizon_does_not_count_an_exchange_that_holds_only_endings(horizon, exchanges):
    # A life has six decisions, and its ending comes by itself.
    counter = CountsExchanges()
    with trainer(rs.Unity(build("--game", "chase"), episode_horizon=horizon), callbacks=[counter]) as run:
        run.train()

    assert counter.exchanges[:2] == [exchanges] * 2
    assert sum(bool(actions) for actions in traced("actions")[:exchanges]) == horizon


@pytest.mark.parametrize("ranges", [[[1, 1], [5, 5]], [[0, 1], [5, 5]], [[1, 1 + 1e-9], [5, 6]]])
def test_a_range_that_unity_would_never_pick_is_refused(ranges):
    with pytest.raises(rs.ConfigError, match=r"by their widths.*same small width"):
        rs.Unity(parameters={"size": {"ranges": ranges}})


def test_a_camera_that_crashes_without_graphics_is_told_of_a_virtual_display():
    with pytest.raises(PlayerError, match=r"(?s)camera sensor can crash under no_graphics.*xvfb-run.*Camera\.Render"):
        play(rs.Unity(build("--game", "chase", "--senses", "camera"), no_graphics=True))


@pytest.mark.slow
def test_info_keys_are_logged_from_a_remote_scene_that_never_ends():
    script = [{"agents": [{"id": 0, "group_id": 7}]}]
    settings = {"rollout": {"remote_envs": True}, "metrics": {"info_keys": ["group_id"]}}

    with trainer(rs.Unity(build(script=script)), **settings) as run:
        result = run.train()

    assert [value for key, value in result.items() if key.endswith("group_id")] == [7]


@pytest.mark.slow
def test_one_press_of_play_serves_a_whole_evaluation_with_its_baselines():
    with trainer(rs.Unity(build())) as run:
        run.train()
    port = free_ports()
    editor = press_play(port)
    in_editor = {"file_name": "editor", "base_port": port, "timeout_s": 60}

    with pytest.warns(rs.RollscopeWarning, match="unpaired"):
        result = rs.evaluate("run", episodes=3, baselines={"random": "random"}, env_config=in_editor)

    assert editor.wait() == 0
    assert result["eval/return/count"] == 3
    assert len(traced("reset", traces()[editor.pid])) == 2 * 3
