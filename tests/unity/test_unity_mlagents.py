"""The `mlagents_envs` that RLlib programs get. scripts/check_unity_protocol.py holds it to the real one."""

import pickle
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest
from unity.support import AVERAGE, MIRROR, SUM, build, free_ports, still_running, traced, traces

from rollscope.rllib.envs.unity import channels, exceptions
from rollscope.rllib.envs.unity.environment import UnityEnvironment
from rollscope.rllib.envs.unity.steps import ActionTuple

PILOT = {"behaviour": "Pilot?team=0", "actions": {"continuous": 1, "branches": [2, 3]}}


def launch(*flags, script=None, **settings):
    return UnityEnvironment(build(*flags, script=script), base_port=free_ports(), **settings)


def python(program):
    program = f"from rollscope.rllib.envs.unity.mlagents_finder import install\n{program}"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def write_package(environment):
    Path("mlagents_envs").mkdir()
    Path("mlagents_envs/__init__.py").write_text("")
    Path("mlagents_envs/environment.py").write_text(environment)


@pytest.mark.slow
def test_install_loads_nothing_until_the_usual_paths_are_imported():
    printed = python("""
import sys
install(), install()
print("mlagents_envs" in sys.modules)
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.side_channel import SideChannel, IncomingMessage, OutgoingMessage
from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.base_env import ActionTuple
import mlagents_envs
print(mlagents_envs.exception.UnityWorkerInUseException.__name__, isinstance(StatsSideChannel(), SideChannel))
print("grpc" in sys.modules)
try:
    import mlagents_envs.registry
except ModuleNotFoundError as error:
    print(error.name)
""")

    assert printed == ["False", "UnityWorkerInUseException", "True", "False", "mlagents_envs.registry"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "owner"),
    [("class UnityEnvironment: ...", "mlagents_envs"), ("raise TypeError('Descriptors cannot be')", "rollscope")],
)
def test_an_installed_library_is_kept_if_it_imports_and_replaced_if_not(source, owner):
    write_package(source)

    [module] = python("install()\nfrom mlagents_envs.environment import UnityEnvironment as U\nprint(U.__module__)")

    assert module.partition(".")[0] == owner


def test_steps_are_split_into_decisions_and_endings_with_masks_by_branch():
    ended = PILOT | {"id": 7, "done": True, "interrupted": True, "reward": 2.0, "group_id": 1, "group_reward": 0.5}
    script = [
        {},
        {"agents": [ended, PILOT | {"id": 7, "forbidden": [1, 0, 0, 0, 1]}, PILOT | {"id": 3, "reward": 1.0}]},
    ]

    with launch(script=script) as env:
        assert not env.behavior_specs
        env.step()
        assert list(env.behavior_specs) == ["Actor?team=0"]
        env.step()
        (deciding, terminal), idle = env.get_steps("Pilot?team=0"), env.get_steps("Actor?team=0")

    assert env.behavior_specs["Pilot?team=0"].action_spec == (1, (2, 3))
    assert (list(deciding), deciding.reward.tolist(), deciding.obs[0].shape) == ([7, 3], [0, 1], (2, 1))
    assert [mask.tolist() for mask in deciding.action_mask] == [[[1, 0], [0, 0]], [[0, 0, 1], [0, 0, 0]]]
    assert terminal[7][1:] == (2.0, True, 7, 1, 0.5) and 3 not in terminal
    assert [(len(each), each.obs[0].shape) for each in idle] == [(0, (0, 1))] * 2


def test_actions_that_are_not_set_are_zeros_and_wrong_ones_are_refused():
    with launch(script=[{"agents": [PILOT | {"id": 7}, PILOT | {"id": 3}]}]) as env:
        env.reset()
        env.set_actions("Pilot?team=0", ActionTuple(np.array([[0.5], [1]]), np.array([[1, 2], [0, 1]])))
        env.step()
        env.set_action_for_agent("Pilot?team=0", 3, ActionTuple([[-1]], [[1, 1]]))
        with pytest.raises(exceptions.UnityActionException, match=r"discrete part has shape \(2, 2\).*got \(2, 0\)"):
            env.set_actions("Pilot?team=0", ActionTuple(continuous=np.ones((2, 1))))
        with pytest.raises(exceptions.UnityActionException, match=r"choices are: Pilot\?team=0"):
            env.get_steps("Pilot")
        with pytest.raises(IndexError, match="Agent 4"):
            env.set_action_for_agent("Pilot?team=0", 4, ActionTuple([[-1]], [[1, 1]]))
        env.step()
        env.set_actions("Pilot?team=0", env.behavior_specs["Pilot?team=0"].action_spec.random_action(2))
        env.step()

    first, second, _ = (each["Pilot?team=0"] for each in traced("actions"))
    assert first == {"7": [[0.5], [1, 2]], "3": [[1], [0, 1]]}
    assert second == {"7": [[0], [0, 0]], "3": [[-1], [1, 1]]}


@pytest.mark.parametrize(("flags", "shape"), [([], (1, 3, 8, 10)), (["--channels-last"], (1, 8, 10, 3))])
def test_pictures_are_floats_in_the_layout_that_the_player_declares(flags, shape):
    with launch("--game", "zoo", *flags) as env:
        while "Night Watcher?team=0" not in env.behavior_specs:
            env.step()
        colour = env.get_steps("Night Watcher?team=0")[0].obs[0]

    assert (colour.shape, colour.dtype) == (shape, np.float32)
    assert colour[(0, 1, 2, 3) if not flags else (0, 2, 3, 1)] == pytest.approx((20 * 2 + 7 * 3 + 50) / 255)


def test_the_programs_stats_channel_keeps_everything_until_the_program_resets_it():
    stats = pickle.loads(pickle.dumps(channels.StatsSideChannel()))
    method = channels.StatsAggregationMethod

    with launch(script=[{"stats": [["A", 1, AVERAGE]]}, {"stats": [["A", 3, SUM]]}], side_channels=[stats]) as env:
        env.reset()
        ours = env.rollscope_statistics.drain()
        env.step()
        gathered = stats.get_and_reset_stats()
        env.step()

    assert ours == [("A", 1, "mean")]
    assert gathered == {"A": [(1, method.AVERAGE), (3, method.SUM)]}
    assert stats.stats == {"A": [(1, method.AVERAGE)]}


@pytest.mark.slow
def test_channels_that_a_script_makes_once_reach_every_player_in_any_process():
    parameters, engine = channels.EnvironmentParametersChannel(), channels.EngineConfigurationChannel()
    parameters.set_float_parameter("prize", 2)
    parameters.set_gaussian_sampler_parameters("drag", 3, 0.5, seed=9)
    engine.set_configuration_parameters(time_scale=4, width=64, height=32)

    for copy in (list, list, lambda given: pickle.loads(pickle.dumps(given))):
        with launch(side_channels=copy([parameters, engine])) as env:
            env.reset()

    assert len(traces()) == 3
    for trace in traces().values():
        assert (traced("parameter", trace), traced("sampler", trace)) == ([["prize", 2]], [["drag", 1, [3, 0.5]]])
        assert traced("engine", trace) == [["resolution", 64, 32], ["time_scale", 4]]


def test_float_properties_and_raw_bytes_travel_both_ways():
    raw, properties = channels.RawBytesChannel(uuid.UUID(MIRROR)), channels.FloatPropertiesChannel(uuid.UUID(MIRROR))
    # The mirror reverses the bytes, into the string "ab" and the float 1.
    raw.send_raw_data(b"\x02\0\0\0ab\0\0\x80\x3f"[::-1])

    with launch(side_channels=[raw, properties]) as env:
        env.reset()

    assert raw.get_and_clear_received_messages() == [b"\x02\0\0\0ab\0\0\x80\x3f"]
    assert (raw.get_and_clear_received_messages(), properties.get_property_dict_copy()) == ([], {"ab": 1.0})


@pytest.mark.parametrize(
    ("flags", "kind"),
    [
        ("--api 2.0.0", "UnityEnvironmentException"),
        ("--fault exit --at 1", "UnityEnvironmentException"),
        ("--fault quit --at 1", "UnityCommunicatorStoppedException"),
        ("--fault garbage --at 1", "UnityCommunicationException"),
    ],
)
def test_faults_come_as_the_exceptions_that_programs_catch(flags, kind):
    with pytest.raises(getattr(exceptions, kind)):
        launch(*flags.split()).reset()

    assert not still_running()


def test_a_busy_port_and_silence_come_as_their_own_exceptions():
    port = free_ports(2)

    with socket.create_server(("127.0.0.1", port + 1)), pytest.raises(exceptions.UnityWorkerInUseException):
        UnityEnvironment(build(), worker_id=1, base_port=port)
    with pytest.raises(exceptions.UnityTimeOutException):
        UnityEnvironment(base_port=port, timeout_wait=0.1)
