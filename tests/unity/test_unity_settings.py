"""The options of `rs.Unity`, and the string that records them."""

import pickle
from pathlib import Path

import pytest
from unity.support import MIRROR, build, free_ports, trainer

import rollscope as rs
from rollscope.envs.factory import locate_source
from rollscope.unity import SideChannel


class Quiet(SideChannel):
    def __init__(self):
        super().__init__(MIRROR)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"no_graphic": True}, "Did you mean 'no_graphics'"),
        ({"time_scale": 0}, "time_scale should be greater than 0"),
        ({"time_scale": 0.5}, "Unity would raise to 1"),
        ({"time_scale": 101}, "the Editor would cut to 100"),
        ({"episode_horizon": 0}, "episode_horizon should be greater than or equal to 1"),
        ({"base_port": 70000}, "base_port should be less than or equal to 65535"),
        ({"file_name": " "}, "path of a build, or 'editor'"),
        ({"parameters": {"wind": float("nan")}}, "'wind' is nan"),
        ({"parameters": {"wind": 1e39}}, "fits a float32"),
        ({"parameters": {"wind": 10**400}}, "fits a float32"),
        ({"parameters": {"wind": {"uniform": [2, 1]}}}, r"\{'uniform': \[low, high\]\}"),
        ({"parameters": {"wind": {"ranges": []}}}, "'wind' is"),
        ({"parameters": {"größe": 1}}, "must be ASCII"),
        ({"side_channels": [3]}, "should be a side channel"),
        ({"additional_args": "--level 3"}, "additional_args should be"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, message):
    with pytest.raises(rs.ConfigError, match=message):
        rs.Unity(**options)


@pytest.mark.parametrize(
    ("text", "message"),
    [("unity:", "unity:PATH for a build"), ("unity:Game?{no_graphics}", "Write them as JSON")],
)
def test_a_bad_reference_is_refused(text, message):
    with pytest.raises(rs.ConfigError, match=message):
        locate_source(text)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("unity:Game", {"rollout": {"whole_episodes": True}}, "whole_episodes waits for an episode to end"),
        ("unity:Game", {"video": {"every": 1, "source": "training"}}, "video of training waits.*episode_horizon"),
        ("unity:editor", {"evaluation": {"every": 50}}, "needs a player of its own"),
        ("unity:editor", {"video": {"every": 50}}, "needs a player of its own"),
    ],
)
def test_settings_that_would_wait_for_ever_or_fail_late_are_refused_at_the_start(env, settings, message):
    build()

    with pytest.raises(rs.ConfigError, match=message):
        trainer(env, env_config={"base_port": free_ports()}, **settings).close()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"file_name": "EDITOR", "base_port": 6000, "time_scale": None},
        {"file_name": Path("odd: name?/Jeu été"), "resolution": (4, 3), "additional_args": ["a b", "?{", 3]},
        {"file_name": "~/Game", "parameters": {"a": 0.1, "b": {"ranges": [(0, 1)]}}, "log_dir": "logs"},
    ],
)
def test_the_reference_and_a_pickle_give_the_same_game_back(options):
    game = rs.Unity(**options)

    assert locate_source(game.reference).settings == game.settings
    assert pickle.loads(pickle.dumps(game)).settings == game.settings


def test_a_channel_class_is_recorded_by_its_name():
    game = rs.Unity(build(), side_channels=[Quiet])

    with locate_source(game.reference)() as scene:
        assert type(scene.side_channels[0]) is Quiet


@pytest.mark.slow
def test_a_run_with_a_channel_object_asks_for_its_env_again():
    game = rs.Unity(build(), side_channels=[Quiet()])
    with trainer(game) as run:
        run.train()

    with pytest.raises(rs.ConfigError, match=r"recorded by name only.*env \(Unity"):
        rs.Trainer.resume("run")
    with rs.Trainer.resume("run", env=game) as run:
        assert run.train()["iteration"] == 2
