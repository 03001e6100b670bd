#!/usr/bin/env python3
"""Check the stand-in player, and so rollscope's reading of the protocol, against the real mlagents-envs 1.1.0.

    python scripts/check_unity_protocol.py --venv ~/mlagents-venv

One script of actions and side-channel messages drives the stand-in three times: under the real library, under
rollscope's `mlagents_envs`, and as an `rs.Unity` scene. All that Python sees and all that the player receives must
agree. The real library needs an old protobuf, so it gets a venv of its own, which is made if it is absent (Python 3.10
or 3.11). It listens on every interface, so the games are played in a private network namespace, which needs Linux.
"""

# This file also runs in the real library's venv, which has no rollscope. So both are imported inside functions.

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path
from typing import NamedTuple

import numpy as np

PLAYER = Path(__file__).resolve().parents[1] / "tests/unity/stand_in/player.py"
# The stand-in's own side channel, which answers each message with its bytes reversed.
REVERSER = uuid.UUID("0b9c6f1e-3a52-4d7e-9c41-5f2e8a7d6b10")
SEED = 7
SAMPLER_SEED = 5
STEPS = 300
RESET_AT = 200
SEND_MESSAGES_AT = 50
TOLERANCE = 1e-6
# The stand-in's flags for each case.
CASES = {"seek": [], "zoo": ["--game", "zoo"], "seek, API 1.0": ["--api", "1.0.0"]}
AGGREGATIONS = ("mean", "last", "sum", "histogram")

# The three ways to drive the stand-in.
REAL_LIBRARY = "mlagents-envs"
OUR_LIBRARY = "rollscope's mlagents_envs"
SCENE = "rs.Unity"


def choose_action(step, agent_id, continuous, branches, forbidden):
    """Return the continuous and discrete parts of a legal action that depends only on the step and the agent."""
    rng = np.random.default_rng([step, agent_id])
    choices = []
    start = 0
    for size in branches:
        legal = [choice for choice in range(size) if not forbidden[start + choice]]
        choices.append(rng.choice(legal))
        start += size
    values = rng.uniform(-1, 1, continuous)
    return values.astype(np.float32), np.array(choices, np.int32)


def ending(done, interrupted):
    if not done:
        return None
    return "interrupted" if interrupted else "done"


# Playing through `mlagents_envs`.


def play_library(build, flags):
    """Play through whichever `mlagents_envs` this interpreter has, and return what each step showed."""
    from mlagents_envs.environment import UnityEnvironment
    from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
    from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
    from mlagents_envs.side_channel.raw_bytes_channel import RawBytesChannel
    from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel

    stats = StatsSideChannel()
    reverser = RawBytesChannel(REVERSER)
    engine = EngineConfigurationChannel()
    engine.set_configuration_parameters(
        width=84, height=60, quality_level=2, time_scale=20.0, target_frame_rate=-1, capture_frame_rate=60
    )
    parameters = EnvironmentParametersChannel()
    parameters.set_float_parameter("prize", 2.0)
    parameters.set_uniform_sampler_parameters("mass", 1, 2, seed=SAMPLER_SEED)
    parameters.set_gaussian_sampler_parameters("drag", 3, 0.5, seed=SAMPLER_SEED)
    parameters.set_multirangeuniform_sampler_parameters("size", [(1, 2), (4, 8)], seed=SAMPLER_SEED)
    channels = [stats, engine, parameters, reverser]
    env = UnityEnvironment(
        build, seed=SEED, no_graphics=True, additional_args=flags, side_channels=channels, num_areas=3
    )

    steps = []
    for step in range(STEPS):
        if step == SEND_MESSAGES_AT:
            parameters.set_float_parameter("wind", 0.75)
            reverser.send_raw_data(b"stressed")
        if step in (0, RESET_AT):
            env.reset()
        else:
            env.step()
        steps.append(describe_library_step(env, stats, reverser))
        set_library_actions(env, step)
    env.close()
    return steps


def describe_library_step(env, stats, reverser):
    agents = {}
    specs = {}
    for name, spec in env.behavior_specs.items():
        deciding, ended = env.get_steps(name)
        agents[name] = describe_agents(ended, done=True) + describe_agents(deciding, done=False)
        specs[name] = {
            "sensors": [describe_sensor(sensor) for sensor in spec.observation_specs],
            "continuous": spec.action_spec.continuous_size,
            "branches": spec.action_spec.discrete_branches,
        }
    statistics = {}
    for key, recorded in stats.get_and_reset_stats().items():
        statistics[key] = [[value, AGGREGATIONS[method.value]] for value, method in recorded]
    return {"agents": agents, "specs": specs, "statistics": statistics, "replies": read_replies(reverser)}


def describe_sensor(sensor):
    dimensions = [int(dimension) for dimension in sensor.dimension_property]
    return [sensor.name, sensor.shape, dimensions, sensor.observation_type.name]


def describe_agents(steps, done):
    """Describe each agent of a `TerminalSteps`, if `done`, or else of a `DecisionSteps`."""
    described = []
    for agent_id in steps:
        agent = steps[agent_id]
        described.append(
            {
                "id": int(agent_id),
                "obs": [array.tolist() for array in agent.obs],
                "reward": float(agent.reward),
                "group_id": int(agent.group_id),
                "group_reward": float(agent.group_reward),
                "end": ending(done, interrupted=done and agent.interrupted),
                "forbidden": [] if done else flat_mask(agent),
            }
        )
    return described


def flat_mask(agent):
    return [] if agent.action_mask is None else np.concatenate(agent.action_mask).tolist()


def read_replies(reverser):
    return [message.decode() for message in reverser.get_and_clear_received_messages()]


def set_library_actions(env, step):
    from mlagents_envs.base_env import ActionTuple

    for name, spec in env.behavior_specs.items():
        deciding, _ = env.get_steps(name)
        continuous, branches = spec.action_spec
        for agent_id in deciding:
            values, choices = choose_action(step, int(agent_id), continuous, branches, flat_mask(deciding[agent_id]))
            env.set_action_for_agent(name, agent_id, ActionTuple(values[None], choices[None]))


# Playing through `rs.Unity`.


def play_scene(build, flags):
    """Play through `rs.Unity`, and return what each step showed, in the form that `as_scene_steps` gives."""
    import rollscope as rs
    from rollscope.envs.adapters.base import Context
    from rollscope.rllib.envs.unity.channels import RawBytesChannel

    reverser = RawBytesChannel(REVERSER)
    samplers = {"mass": {"uniform": [1, 2]}, "drag": {"gaussian": [3, 0.5]}, "size": {"ranges": [[1, 2], [4, 8]]}}
    engine = {"resolution": (84, 60), "quality_level": 2, "target_frame_rate": -1}
    game = rs.Unity(build, no_graphics=True, additional_args=flags, side_channels=[reverser], num_areas=3, **engine)

    steps = []
    actions = {}
    with game(Context(seed=SEED), parameters={"prize": 2.0, **samplers}) as scene:
        for step in range(STEPS):
            if step == SEND_MESSAGES_AT:
                scene.set_parameters(wind=0.75)
                reverser.send_raw_data(b"stressed")
            reports = scene.reset() if step in (0, RESET_AT) else scene.step(actions)
            steps.append(describe_scene_step(scene, reports, reverser))
            actions = {report.agent: scene_action(scene, report, step) for report in reports if not report.ended}
    return steps


def describe_scene_step(scene, reports, reverser):
    agents = {}
    for report in reports:
        arrays = report.obs if isinstance(report.obs, tuple) else [report.obs]
        agents[f"{report.agent} {ending(report.ended, report.truncated)}"] = {
            "obs": [array.tolist() for array in arrays],
            "reward": report.reward,
            "forbidden": [] if report.ended else forbidden_choices(scene, report),
        }
    statistics = {}
    for key, value, reduction in scene.statistics:
        statistics.setdefault(key, []).append([value, reduction])
    return {"agents": agents, "statistics": statistics, "replies": read_replies(reverser)}


def action_sizes(scene, agent):
    """Return the number of an agent's continuous actions, and the sizes of its discrete ones."""
    from gymnasium import spaces

    space = scene.spaces(agent).action
    if isinstance(space, spaces.Box):
        return space.shape[0], []
    if isinstance(space, spaces.MultiDiscrete):
        return 0, space.nvec.tolist()
    box, multi_discrete = space
    return box.shape[0], multi_discrete.nvec.tolist()


def forbidden_choices(scene, report):
    if "action_mask" in report.info:
        return (~report.info["action_mask"]).tolist()
    _, branches = action_sizes(scene, report.agent)
    return [False] * sum(branches)


def scene_action(scene, report, step):
    agent_id = int(report.agent.rpartition("_")[2])
    continuous, branches = action_sizes(scene, report.agent)
    values, choices = choose_action(step, agent_id, continuous, branches, forbidden_choices(scene, report))
    if continuous and branches:
        return values, choices
    return values if continuous else choices


def as_scene_steps(library_steps):
    """Restate the real library's steps by the documented rules of `rs.Unity`."""
    steps = []
    live_agents = set()
    for number, step in enumerate(library_steps):
        if number == RESET_AT:
            live_agents.clear()
        agents = {}
        for behaviour, behaviour_agents in step["agents"].items():
            for agent in behaviour_agents:
                name = f"{behaviour}_{agent['id']}"
                # A reward that is paid before a life's first decision is dropped.
                reward = agent["reward"] + agent["group_reward"] if name in live_agents else 0.0
                obs = [as_scene_observation(values) for values in agent["obs"]]
                agents[f"{name} {agent['end']}"] = {"obs": obs, "reward": reward, "forbidden": agent["forbidden"]}
                if agent["end"]:
                    live_agents.discard(name)
                else:
                    live_agents.add(name)
        steps.append({"agents": agents, "statistics": step["statistics"], "replies": step["replies"]})
    return steps


def as_scene_observation(values):
    """The library has pictures from 0 to 1 with the channels first, and a scene from 0 to 255 with them last."""
    array = np.array(values)
    if array.ndim == 3:
        array = np.rint(array.transpose(1, 2, 0) * 255)
    return array.tolist()


# Comparing.


class Comparison:
    """Counts the numbers that agree, and keeps the largest gap between two of them."""

    def __init__(self):
        self.numbers = 0
        self.largest_gap = 0.0

    def require_same(self, ours, theirs, where):
        """Compare nested values, and exit at the first true difference."""
        both_dicts = isinstance(ours, dict) and isinstance(theirs, dict)
        both_lists = isinstance(ours, list | tuple) and isinstance(theirs, list | tuple)
        if both_dicts and ours.keys() == theirs.keys():
            for key in theirs:
                self.require_same(ours[key], theirs[key], f"{where}[{key!r}]")
        elif both_lists and len(ours) == len(theirs):
            for index in range(len(theirs)):
                self.require_same(ours[index], theirs[index], f"{where}[{index}]")
        elif isinstance(theirs, float) and isinstance(ours, int | float) and abs(ours - theirs) <= TOLERANCE:
            self.numbers += 1
            self.largest_gap = max(self.largest_gap, abs(ours - theirs))
        elif ours != theirs:
            sys.exit(f"DIFFERENT at {where}: rollscope has {ours!r:.200}, and mlagents-envs has {theirs!r:.200}")
        elif isinstance(ours, int):
            self.numbers += 1


class Recording(NamedTuple):
    """What Python saw in each step of one game, and the player's trace of what it received."""

    steps: list
    trace: list


def record(driver, python, build, flags):
    """Play one game in a new process."""
    trace_folder = Path(tempfile.mkdtemp(dir=build.parent))
    output = build.parent / "steps.pickle"
    flags = [*flags, "--trace", str(trace_folder)]
    job = {"driver": driver, "output": str(output), "build": str(build), "flags": flags}
    subprocess.run([python, __file__, "--play", json.dumps(job)], check=True)

    [trace_file] = trace_folder.iterdir()
    trace = [json.loads(line) for line in trace_file.read_text().splitlines()]
    # The first entry holds the command line, in which the port and the trace folder differ by design.
    trace[0] = {"flags": trace[0]["flags"][:3]}
    if driver == SCENE:
        # A scene makes its own seeds for samplers.
        for entry in trace:
            if "sampler" in entry:
                entry["sampler_seed"] = SAMPLER_SEED
    return Recording(pickle.loads(output.read_bytes()), trace)


def play(driver, output, build, flags):
    """Do the job that `record` gives to its new process."""
    if driver == REAL_LIBRARY:
        import mlagents_envs

        if mlagents_envs.__version__ != "1.1.0":
            sys.exit(f"The venv has mlagents-envs {mlagents_envs.__version__}, not 1.1.0.")
    elif driver == OUR_LIBRARY:
        from rollscope.rllib.envs.unity import mlagents_finder

        mlagents_finder.install()
    steps = play_scene(build, flags) if driver == SCENE else play_library(build, flags)
    Path(output).write_bytes(pickle.dumps(steps))


def check_case(case, build, real_python):
    # The real library stops its server as it tells the player to quit, which now and then loses that last message.
    for _ in range(5):
        real = record(REAL_LIBRARY, real_python, build, CASES[case])
        if "goodbye" in real.trace[-1]:
            break

    for driver, expected_steps in [(OUR_LIBRARY, real.steps), (SCENE, as_scene_steps(real.steps))]:
        ours = record(driver, sys.executable, build, CASES[case])
        comparison = Comparison()
        comparison.require_same(ours.steps, expected_steps, f"{driver}: steps")
        comparison.require_same(ours.trace, real.trace, f"{driver}: trace")
        print(
            f"{case:<14} {driver:<26} same: {STEPS} steps, {comparison.numbers:,} numbers, "
            f"largest gap {comparison.largest_gap:.1e}"
        )


def check_all_cases(real_python):
    # In a new network namespace even loopback is down.
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        build = Path(folder, "StandIn.x86_64")
        build.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{PLAYER}" "$@"\n')
        build.chmod(0o755)
        for case in CASES:
            check_case(case, build, real_python)


def make_venv(venv):
    if sys.version_info >= (3, 12):
        sys.exit("mlagents-envs 1.1.0 needs distutils. Run this once under Python 3.11, to make its venv.")
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    install = [venv / "bin/python", "-m", "pip", "install", "--quiet"]
    subprocess.run([*install, "protobuf==3.20.3", "grpcio", "numpy", "pillow"], check=True)
    subprocess.run([*install, "--no-deps", "--ignore-requires-python", "mlagents-envs==1.1.0"], check=True)


def run_again_in_private_network(venv):
    """Run this script in a network namespace of its own, and return its exit code."""
    unshare = ["unshare", "--net"]
    if os.geteuid() != 0:
        unshare.append("--map-root-user")
    return subprocess.run([*unshare, sys.executable, __file__, "--isolated", "--venv", venv]).returncode


def main():
    if sys.argv[1:2] == ["--play"]:
        play(**json.loads(sys.argv[2]))
        return
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--venv", type=Path, required=True, help="where the real library is, or is to be, installed")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.isolated:
        check_all_cases(args.venv / "bin/python")
        return
    if not args.venv.exists():
        make_venv(args.venv)
    sys.exit(run_again_in_private_network(args.venv))


if __name__ == "__main__":
    main()
