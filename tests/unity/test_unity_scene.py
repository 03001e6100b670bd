"""One scene, stepped by hand."""

import gymnasium
import numpy as np
import psutil
import pytest
from unity.stand_in import wire
from unity.support import MIRROR, build, traced, traces

import rollscope as rs
from rollscope.unity import OutgoingMessage, SideChannel


def play(script, steps, **options):
    """Return each step's (agent, reward, terminated, truncated), with the reset first."""
    with rs.Unity(build(script=script), **options)() as scene:
        seen = [scene.reset()]
        for _ in range(steps):
            seen.append(scene.step({report.agent: [0] for report in seen[-1] if not report.ended}))
    return [[(r.agent[-1], r.reward, r.terminated, r.truncated) for r in reports] for reports in seen]


def test_an_ending_comes_before_the_same_agents_next_decision_whatever_the_order_on_the_wire():
    script = [{}, {"agents": [{"id": 0, "reward": 5.0}, {"id": 0, "done": True, "reward": 1.0}]}]

    assert play(script, 1)[1] == [("0", 1, True, False), ("0", 0, False, False)]


def test_an_agent_that_ends_before_deciding_has_no_life_and_a_step_may_need_no_actions():
    done = {"id": 4, "done": True, "interrupted": True, "reward": 2.0}
    script = [{"agents": [done]}, {"agents": [{"id": 4}]}, {"agents": [done, done]}, {"agents": [{"id": 5}]}]

    assert play(script, 3) == [[], [("4", 0, False, False)], [("4", 2, False, True)], [("5", 0, False, False)]]


def test_actions_reach_the_agents_that_asked_in_the_order_in_which_they_asked():
    hybrid = {"behaviour": "Pilot?team=1", "actions": {"continuous": 2, "branches": [2, 3]}}
    smooth = {"behaviour": "Car?team=0", "actions": {"continuous": 1}}
    script = [{"agents": [{"id": 9}, {"id": 3, **hybrid}, {"id": -2}, {"id": 5, **smooth}]}]
    actions = {
        "Actor?team=0_-2": 1,
        "Actor?team=0_9": [0],
        "Pilot?team=1_3": ([0.5, -1], [1, 2]),
        "Car?team=0_5": [0.25],
    }

    with rs.Unity(build(script=script))() as scene:
        policies = {report.agent: report.policy for report in scene.reset()}
        spaces = {policy: scene.spaces(agent).action for agent, policy in policies.items()}
        scene.step(actions)

    box, choices = gymnasium.spaces.Box, gymnasium.spaces.MultiDiscrete
    pair = gymnasium.spaces.Tuple([box(-1, 1, (2,)), choices([2, 3])])
    assert spaces == {"Actor": choices([2]), "Pilot": pair, "Car": box(-1, 1, (1,))}
    assert traced("actions")[-1] == {
        "Actor?team=0": {"9": [[], [0]], "-2": [[], [1]]},
        "Pilot?team=1": {"3": [[0.5, -1], [1, 2]]},
        "Car?team=0": {"5": [[0.25], []]},
    }


def test_a_wrong_action_is_refused_before_it_is_sent_and_the_scene_goes_on():
    with rs.Unity(build(script=[{}]))() as scene:
        with pytest.raises(rs.EnvError, match=r"Call reset\(\) before"):
            scene.step({})
        [report] = scene.reset()
        with pytest.raises(rs.EnvError, match=r"got none: Actor\?team=0_0"):
            scene.step({})
        for action in ([2], [-1], [0, 1], [0.5], "left", None, [float("nan")]):
            with pytest.raises(rs.EnvError, match=r"does not fit MultiDiscrete\(\[2\]\)"):
                scene.step({report.agent: action})

        assert len(scene.step({report.agent: [1]})) == 1


def test_masks_say_what_is_legal_and_group_rewards_are_added_and_shown():
    agent = {"id": 0, "actions": {"branches": [2, 3]}}
    masked = agent | {"forbidden": [0, 1, 1, 0, 0], "reward": 1.0, "group_id": 2, "group_reward": 0.5}

    with rs.Unity(build(script=[{"agents": [agent | {"forbidden": [0] * 5}]}, {"agents": [masked]}]))() as scene:
        [first] = scene.reset()
        [second] = scene.step({first.agent: [0, 0]})

    assert first.info == {}
    assert second.info.pop("action_mask").tolist() == [True, False, False, True, True]
    assert (second.reward, second.info) == (1.5, {"group_id": 2, "group_reward": 0.5})


@pytest.mark.parametrize("flags", [[], ["--channels-last"]])
def test_cameras_arrive_as_uint8_with_channels_last_from_either_layout(flags):
    with rs.Unity(build("--game", "zoo", *flags))() as scene:
        reports = scene.reset()
        while not (watchers := [report for report in reports if report.policy == "Night Watcher"]):
            spaces = {report.agent: scene.spaces(report.agent).action for report in reports}
            reports = scene.step({a: (s[0].low, [0, 0]) if "Gunner" in a else s.low for a, s in spaces.items()})
        assert scene.spaces(watchers[0].agent).observation.contains(watchers[0].obs)

    colour, grey, grid, _ = watchers[0].obs
    y, x, c = np.ogrid[:8, :10, :3]
    drawn = [(20 * y + 7 * x + 50 * c + extra) % 256 for extra in range(5)]
    assert colour.dtype == np.uint8 and (colour == drawn[0]).all()
    assert (grey == np.rint(np.stack([drawn[1].mean(axis=2), drawn[2].mean(axis=2)], axis=2))).all()
    assert (grid == np.concatenate([drawn[3], drawn[4][:, :, :2]], axis=2)).all()


def test_a_player_from_before_hybrid_actions_gets_them_in_its_own_form():
    with rs.Unity(build("--api", "1.0.0"))() as scene:
        scene.step({report.agent: [1] for report in scene.reset()})

    assert traced("actions") == [{"Seeker?team=0": {str(id): [[], [1]] for id in range(8)}}]


def test_a_behaviour_with_nothing_to_learn_is_named():
    script = [{"agents": [{"id": 0, "behaviour": "Statue?team=0", "actions": {}}]}]

    with pytest.raises(rs.EnvError, match=r"'Statue\?team=0' has no actions.*Heuristic Only"):
        play(script, 0)


def test_options_reach_the_command_line_the_handshake_and_the_engine():
    options = {"resolution": (640, 480), "quality_level": 0, "target_frame_rate": -1, "num_areas": 4}

    with rs.Unity(build(), no_graphics=True, log_dir="logs", additional_args=["--at", 9], **options)() as scene:
        scene.reset()
        scene.engine.send(time_scale=1)
        scene.reset()
        listening = [each.laddr for each in psutil.Process().net_connections() if each.status == "LISTEN"]

    *_, flag, log, at, nine = flags = traced("flags")[0]
    assert flags[2:6] == ["-nographics", "-batchmode", "--mlagents-port", str(scene.port)]
    assert (flag, log.endswith("/logs/Player-0.log"), at, nine) == ("-logFile", True, "--at", "9")
    assert traced("areas") == [4]
    assert traced("engine") == [
        *(["resolution", 640, 480], ["quality_level", 0], ["time_scale", 20]),
        *(["target_frame_rate", -1], ["capture_frame_rate", 60], ["time_scale", 1]),
    ]
    assert [ip.removeprefix("::ffff:") for ip, port in listening if port == scene.port] == ["127.0.0.1"]


def test_parameters_and_samplers_are_sent_once_and_env_config_adds_to_them():
    samplers = {"a": {"uniform": [1, 2]}, "b": {"gaussian": [3, 0.5]}, "c": {"ranges": [[0, 1], [5, 6]]}}

    with rs.Unity(build(), parameters={"prize": 1, **samplers})(parameters={"prize": 2}) as scene:
        scene.reset()
        scene.set_parameters({"prize": 2, "max speed": 3}, **samplers)
        with pytest.raises(rs.ConfigError, match="'wind' is 'strong'"):
            scene.set_parameters(prize=4, wind="strong")
        scene.reset()

    assert scene.parameters == {"prize": 2, "max speed": 3, **samplers}
    assert traced("parameter") == [["prize", 2], ["max speed", 3]]
    assert traced("sampler") == [["a", 0, [1, 2]], ["b", 1, [3, 0.5]], ["c", 2, [0, 1, 5, 6]]]
    assert len(set(traced("sampler_seed"))) == 3


class Mirror(SideChannel):
    def __init__(self):
        super().__init__(MIRROR)
        self.heard = []

    def say(self, data):
        message = OutgoingMessage()
        message.set_raw_bytes(data)
        self.queue_message_to_send(message)

    def on_message_received(self, msg):
        self.heard.append(bytes(msg.get_raw_bytes()))


def test_a_channel_class_gives_each_copy_its_own_channel():
    game = rs.Unity(build(), side_channels=[Mirror])

    with game() as one, game() as two:
        one.side_channels[0].say(b"live")
        one.reset(), two.reset()

    assert (one.side_channels[0].heard, two.side_channels[0].heard) == ([b"evil"], [])


def test_a_channel_object_speaks_to_every_copy_and_its_first_words_reach_later_ones():
    mirror = Mirror()
    mirror.say(b"\x01")
    game = rs.Unity(build(), side_channels=[mirror])

    with game() as one, game() as two:
        mirror.say(b"\x02")
        one.reset(), two.reset()
    with game() as three:
        three.reset()

    heard = [traced("mirror", traces()[scene.pid]) for scene in (one, two, three)]
    assert heard == [["01", "02"], ["01", "02"], ["01"]]


def test_a_channel_that_nothing_reads_gives_one_warning():
    script = [{"side": wire.side_message(MIRROR, b"hello").hex()}]

    with pytest.warns(rs.RollscopeWarning, match=f"side channel {MIRROR}, which nothing reads") as caught:
        play(script, 3)

    assert len(caught) == 1
