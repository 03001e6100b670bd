"""One scene, stepped by hand."""

from typing import NamedTuple

import numpy as np
import psutil
import pytest
from gymnasium.spaces import Box, MultiDiscrete, Tuple
from unity.support import build, traced

import rollscope as rs


class Summary(NamedTuple):
    """The parts of a report that a script decides."""

    id: int
    reward: float
    terminated: bool = False
    truncated: bool = False


def summarize(report):
    agent_id = int(report.agent.rpartition("_")[2])
    return Summary(agent_id, report.reward, report.terminated, report.truncated)


def open_scene(script):
    return rs.Unity(build(script=script))()


def play(script, steps):
    """Return the summaries of each step's reports, with those of the reset first."""
    with open_scene(script) as scene:
        history = [scene.reset()]
        for _ in range(steps):
            actions = {report.agent: [0] for report in history[-1] if not report.ended}
            history.append(scene.step(actions))
    return [list(map(summarize, reports)) for reports in history]


def test_an_ending_comes_before_the_same_agents_next_decision_whatever_the_order_on_the_wire():
    script = [{}, {"agents": [{"id": 0, "reward": 5.0}, {"id": 0, "done": True, "reward": 1.0}]}]

    _, first_step = play(script, steps=1)

    assert first_step == [Summary(id=0, reward=1, terminated=True), Summary(id=0, reward=0)]


def test_an_agent_that_ends_before_deciding_has_no_life_and_a_step_may_need_no_actions():
    done = {"id": 4, "done": True, "interrupted": True, "reward": 2.0}
    script = [{"agents": [done]}, {"agents": [{"id": 4}]}, {"agents": [done, done]}, {"agents": [{"id": 5}]}]

    assert play(script, steps=3) == [
        [],
        [Summary(id=4, reward=0)],
        [Summary(id=4, reward=2, truncated=True)],
        [Summary(id=5, reward=0)],
    ]


def test_an_agent_that_asks_twice_in_one_step_gets_one_report_with_both_rewards():
    script = [{}, {"agents": [{"id": 0, "reward": 1.0}, {"id": 0, "reward": 2.0}]}]

    _, first_step = play(script, steps=1)

    assert first_step == [Summary(id=0, reward=3)]


PILOT = {"behaviour": "Pilot?team=1", "actions": {"continuous": 2, "branches": [2, 3]}}
CAR = {"behaviour": "Car?team=0", "actions": {"continuous": 1}}
THREE_BEHAVIOURS = [{"agents": [{"id": 9}, {"id": 3, **PILOT}, {"id": -2}, {"id": 5, **CAR}]}]


def test_each_behaviour_has_the_action_space_that_it_declares():
    with open_scene(THREE_BEHAVIOURS) as scene:
        spaces = {report.policy: scene.spaces(report.agent).action for report in scene.reset()}

    assert spaces == {
        "Actor": MultiDiscrete([2]),
        "Pilot": Tuple([Box(-1, 1, (2,)), MultiDiscrete([2, 3])]),
        "Car": Box(-1, 1, (1,)),
    }


def test_actions_reach_the_agents_that_asked_in_the_order_in_which_they_asked():
    actions = {
        "Actor?team=0_-2": 1,
        "Actor?team=0_9": [0],
        "Pilot?team=1_3": ([0.5, -1], [1, 2]),
        "Car?team=0_5": [0.25],
    }

    with open_scene(THREE_BEHAVIOURS) as scene:
        scene.reset()
        scene.step(actions)

    assert traced("actions")[-1] == {
        "Actor?team=0": {"9": [[], [0]], "-2": [[], [1]]},
        "Pilot?team=1": {"3": [[0.5, -1], [1, 2]]},
        "Car?team=0": {"5": [[0.25], []]},
    }


def test_a_step_before_any_reset_is_refused_and_the_scene_goes_on():
    with open_scene([{}]) as scene:
        with pytest.raises(rs.EnvError, match=r"Call reset\(\) before"):
            scene.step({})

        assert len(scene.reset()) == 1


def test_a_missing_action_is_refused_and_the_scene_goes_on():
    with open_scene([{}]) as scene:
        [report] = scene.reset()
        with pytest.raises(rs.EnvError, match=r"got none: Actor\?team=0_0"):
            scene.step({})

        assert len(scene.step({report.agent: [1]})) == 1


def test_an_action_outside_its_space_is_refused_and_the_scene_goes_on():
    with open_scene([{}]) as scene:
        [report] = scene.reset()
        for action in ([2], [-1], [0, 1], [0.5], "left", None, [float("nan")]):
            with pytest.raises(rs.EnvError, match=r"does not fit MultiDiscrete\(\[2\]\)"):
                scene.step({report.agent: action})

        assert len(scene.step({report.agent: [1]})) == 1


def test_a_mask_says_what_is_legal_and_is_left_out_if_everything_is():
    agent = {"id": 0, "actions": {"branches": [2, 3]}}
    script = [{"agents": [agent | {"forbidden": [0] * 5}]}, {"agents": [agent | {"forbidden": [0, 1, 1, 0, 0]}]}]

    with open_scene(script) as scene:
        [unmasked] = scene.reset()
        [masked] = scene.step({unmasked.agent: [0, 0]})

    assert unmasked.info == {}
    assert masked.info["action_mask"].tolist() == [True, False, False, True, True]


def test_a_group_reward_is_added_to_the_agents_own_and_shown_in_its_info():
    script = [{}, {"agents": [{"id": 0, "reward": 1.0, "group_id": 2, "group_reward": 0.5}]}]

    with open_scene(script) as scene:
        [first] = scene.reset()
        [second] = scene.step({first.agent: [0]})

    assert second.reward == 1.5
    assert second.info == {"group_id": 2, "group_reward": 0.5}


def wait_for_the_watcher(scene):
    """Play the game `zoo` until its agent with cameras appears, and return that agent's report."""
    actions = {"Pusher": [-1, -1], "Gunner": ([-1], [0, 0])}
    reports = scene.reset()
    while True:
        for report in reports:
            if report.policy == "Night Watcher":
                return report
        reports = scene.step({report.agent: actions[report.policy] for report in reports})


@pytest.mark.parametrize("flags", [[], ["--channels-last"]])
def test_cameras_arrive_as_uint8_with_channels_last_from_either_layout(flags):
    # The five PNGs that the game draws: one in colour, two to be averaged to grey, and two that hold five channels.
    y, x, channel = np.ogrid[:8, :10, :3]
    drawn = [(20 * y + 7 * x + 50 * channel + number) % 256 for number in range(5)]

    with rs.Unity(build("--game", "zoo", *flags))() as scene:
        watcher = wait_for_the_watcher(scene)
        space = scene.spaces(watcher.agent).observation

    assert space.contains(watcher.obs)
    colour, grey, grid, _ = watcher.obs
    assert colour.dtype == np.uint8
    assert (colour == drawn[0]).all()
    assert (grey == np.rint(np.stack([drawn[1].mean(axis=2), drawn[2].mean(axis=2)], axis=2))).all()
    assert (grid == np.concatenate([drawn[3], drawn[4][:, :, :2]], axis=2)).all()


def test_a_player_from_before_hybrid_actions_gets_them_in_its_own_form():
    with rs.Unity(build("--api", "1.0.0"))() as scene:
        reports = scene.reset()
        scene.step({report.agent: [1] for report in reports})

    assert traced("actions") == [{"Seeker?team=0": {str(agent_id): [[], [1]] for agent_id in range(8)}}]


def test_a_behaviour_with_nothing_to_learn_is_named():
    script = [{"agents": [{"id": 0, "behaviour": "Statue?team=0", "actions": {}}]}]

    with pytest.raises(rs.EnvError, match=r"'Statue\?team=0' has no actions.*Heuristic Only"):
        play(script, steps=0)


def test_options_reach_the_command_line():
    with rs.Unity(build(), no_graphics=True, log_dir="logs", additional_args=["--at", 9])() as scene:
        scene.reset()

    [flags] = traced("flags")
    # The first two are those that `build` adds.
    assert flags[2:7] == ["-nographics", "-batchmode", "--mlagents-port", str(scene.port), "-logFile"]
    assert flags[7].endswith("/logs/Player-0.log")
    assert flags[8:] == ["--at", "9"]


def test_the_number_of_areas_reaches_the_handshake():
    with rs.Unity(build(), num_areas=4)() as scene:
        scene.reset()

    assert traced("areas") == [4]


def test_engine_settings_are_sent_at_the_start_and_when_they_are_changed():
    with rs.Unity(build(), resolution=(640, 480), quality_level=0, target_frame_rate=-1)() as scene:
        scene.reset()
        scene.engine.send(time_scale=1)
        scene.reset()

    assert traced("engine") == [
        ["resolution", 640, 480],
        ["quality_level", 0],
        ["time_scale", 20],
        ["target_frame_rate", -1],
        ["capture_frame_rate", 60],
        ["time_scale", 1],
    ]


def test_the_server_listens_only_on_loopback():
    with rs.Unity(build())() as scene:
        connections = psutil.Process().net_connections()

    listening = [connection.laddr for connection in connections if connection.status == "LISTEN"]
    assert [address.ip.removeprefix("::ffff:") for address in listening if address.port == scene.port] == ["127.0.0.1"]


SAMPLERS = {"a": {"uniform": [1, 2]}, "b": {"gaussian": [3, 0.5]}, "c": {"ranges": [[0, 1], [5, 6]]}}


def test_samplers_are_sent_with_a_seed_each():
    with rs.Unity(build(), parameters=SAMPLERS)() as scene:
        scene.reset()

    assert traced("sampler") == [["a", 0, [1, 2]], ["b", 1, [3, 0.5]], ["c", 2, [0, 1, 5, 6]]]
    assert len(set(traced("sampler_seed"))) == 3


def test_env_config_overrides_some_parameters_and_keeps_the_rest():
    game = rs.Unity(build(), parameters={"prize": 1, **SAMPLERS})

    with game(parameters={"prize": 2}) as scene:
        scene.reset()

    assert scene.parameters == {"prize": 2, **SAMPLERS}
    assert traced("parameter") == [["prize", 2]]


def test_a_parameter_that_keeps_its_value_is_not_sent_again():
    with rs.Unity(build(), parameters={"prize": 2, **SAMPLERS})() as scene:
        scene.reset()
        scene.set_parameters({"prize": 2, "max speed": 3}, **SAMPLERS)
        scene.reset()

    assert scene.parameters == {"prize": 2, "max speed": 3, **SAMPLERS}
    assert traced("parameter") == [["prize", 2], ["max speed", 3]]
    assert len(traced("sampler")) == 3


def test_one_bad_parameter_leaves_the_others_unchanged():
    with rs.Unity(build(), parameters={"prize": 2})() as scene:
        with pytest.raises(rs.ConfigError, match="'wind' is 'strong'"):
            scene.set_parameters(prize=4, wind="strong")
        scene.reset()

    assert scene.parameters == {"prize": 2}
    assert traced("parameter") == [["prize", 2]]
