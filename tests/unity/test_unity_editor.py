"""Training in the Editor, which someone else starts and of which there is only one."""

import pytest
from unity.support import build, free_ports, play, press_play, trainer

import rollscope as rs
from rollscope.cli import main
from rollscope.unity import PlayerTimeoutError


@pytest.mark.slow
def test_the_editor_is_waited_for_and_told_to_stop(capfd):
    port = free_ports()

    with trainer("unity:editor", env_config={"base_port": port}) as run:
        editor = press_play(port)
        result = run.train()

    assert result["agent_steps"] == 20 * 8
    assert editor.wait() == 0
    assert f"Listening on port {port}. Press Play" in capfd.readouterr().err


def test_an_editor_that_never_plays_is_asked_for():
    with pytest.raises(PlayerTimeoutError, match=r"Editor did not call port \d+ within 0\.1 s\. Press Play"):
        play(rs.Unity(base_port=free_ports(), timeout_s=0.1))


@pytest.mark.slow
def test_while_the_editor_trains_evaluation_can_use_a_build():
    with trainer(rs.Unity(base_port=free_ports())) as run:
        result = run.evaluate(episodes=1, env_config={"file_name": build(), "base_port": None})

    assert result["eval/policy/Seeker/return/count"] == 8


def test_while_the_editor_trains_evaluation_cannot_use_it_too():
    message = r"set evaluation\.env_config\.file_name to a build"

    with trainer(rs.Unity(base_port=free_ports())) as run, pytest.raises(rs.ConfigError, match=message):
        run.evaluate(episodes=1)


def test_the_editor_cannot_be_several_copies():
    with pytest.raises(rs.ConfigError, match=r"Editor plays one scene\. Set rollout\.envs to 1"):
        trainer(rs.Unity(base_port=free_ports()), envs=2)


@pytest.mark.slow
def test_one_press_of_play_serves_a_whole_check(capsys):
    port = free_ports()
    editor = press_play(port)

    assert main(["check", "unity:editor", "--env-config.base-port", str(port), "--env-config.timeout-s", "60"]) == 0

    assert editor.wait() == 0
    assert capsys.readouterr().err.count("Press Play") == 1
