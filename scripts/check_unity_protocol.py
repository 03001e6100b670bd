#!/usr/bin/env python3
"""Check the stand-in player, and so rollscope's reading of the protocol, against the real mlagents-envs 1.1.0.

    python scripts/check_unity_protocol.py --venv ~/mlagents-venv

One script of actions and side-channel messages drives the stand-in three times: under the real library, under
rollscope's `mlagents_envs`, and as an `rs.Unity` scene. All that Python sees and all that the player receives must
agree. The real library needs an old protobuf, so it gets a venv of its own, which is made if it is absent (Python 3.10
or 3.11). It listens on every interface, so the games are played in a private network namespace, which needs Linux.
"""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import numpy as np

PLAYER = Path(__file__).resolve().parents[1] / "tests/unity/stand_in/player.py"
MIRROR = uuid.UUID("0b9c6f1e-3a52-4d7e-9c41-5f2e8a7d6b10")
SEED, STEPS, RESET_AT, WIND_AT = 7, 300, 200, 50
CASES = {"seek": [], "zoo": ["--game", "zoo"], "seek, API 1.0": ["--api", "1.0.0"]}
AGGREGATIONS = ("mean", "last", "sum", "histogram")


def choose(step, id, continuous, branches, forbidden):
    """Return a legal action that depends only on the step and the agent."""
    rng = np.random.default_rng([step, id])
    masks = np.split(np.asarray(forbidden, bool), np.cumsum(branches)[:-1]) if branches else []
    choices = [rng.choice(np.flatnonzero(~mask)) for mask in masks]
    return rng.uniform(-1, 1, continuous).astype(np.float32), np.array(choices, np.int32)


def describe(steps, done):
    for id in steps:
        one = steps[id]
        mask = [] if done or one.action_mask is None else np.concatenate(one.action_mask).tolist()
        yield {
            "id": int(id),
            "obs": [each.tolist() for each in one.obs],
            "reward": float(one.reward),
            "group": [int(one.group_id), float(one.group_reward)],
            "end": ("interrupted" if one.interrupted else "done") if done else None,
            "forbidden": mask,
        }


def play_library(build, flags):
    """Play through whichever `mlagents_envs` this interpreter has."""
    from mlagents_envs.base_env import ActionTuple
    from mlagents_envs.environment import UnityEnvironment
    from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
    from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
    from mlagents_envs.side_channel.raw_bytes_channel import RawBytesChannel
    from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel

    stats, engine, parameters = StatsSideChannel(), EngineConfigurationChannel(), EnvironmentParametersChannel()
    mirror, seen = RawBytesChannel(MIRROR), []
    engine.set_configuration_parameters(84, 60, 2, 20.0, -1, 60)
    parameters.set_float_parameter("prize", 2.0)
    parameters.set_uniform_sampler_parameters("mass", 1, 2, seed=5)
    parameters.set_gaussian_sampler_parameters("drag", 3, 0.5, seed=5)
    parameters.set_multirangeuniform_sampler_parameters("size", [(1, 2), (4, 8)], seed=5)
    channels = [stats, engine, parameters, mirror]
    env = UnityEnvironment(
        build, seed=SEED, no_graphics=True, additional_args=flags, side_channels=channels, num_areas=3
    )
    for step in range(STEPS):
        if step == WIND_AT:
            parameters.set_float_parameter("wind", 0.75)
            mirror.send_raw_data(b"stressed")
        env.reset() if step in (0, RESET_AT) else env.step()
        agents, specs = {}, {}
        for name, (sensors, actions) in env.behavior_specs.items():
            deciding, ended = env.get_steps(name)
            agents[name] = [*describe(ended, True), *describe(deciding, False)]
            sensors = [
                [s.name, s.shape, list(map(int, s.dimension_property)), s.observation_type.name] for s in sensors
            ]
            specs[name] = [sensors, actions.continuous_size, actions.discrete_branches]
            for agent in agents[name][len(ended) :]:
                amounts, choices = choose(step, agent["id"], *actions, agent["forbidden"])
                env.set_action_for_agent(name, agent["id"], ActionTuple(amounts[None], choices[None]))
        drained = {
            key: [[v, AGGREGATIONS[how.value]] for v, how in each] for key, each in stats.get_and_reset_stats().items()
        }
        echoes = [each.decode() for each in mirror.get_and_clear_received_messages()]
        seen.append({"agents": agents, "specs": specs, "statistics": drained, "echoes": echoes})
    env.close()
    return seen


def play_scene(build, flags):
    """Play through `rs.Unity`, and return what `as_scene` expects."""
    import rollscope as rs
    from rollscope.envs.adapters.base import Context
    from rollscope.rllib.envs.unity.channels import RawBytesChannel
    from rollscope.spaces import leaves

    samplers = {"mass": {"uniform": [1, 2]}, "drag": {"gaussian": [3, 0.5]}, "size": {"ranges": [[1, 2], [4, 8]]}}
    engine = {"resolution": (84, 60), "quality_level": 2, "target_frame_rate": -1}
    mirror, seen, actions = RawBytesChannel(MIRROR), [], {}
    game = rs.Unity(build, no_graphics=True, additional_args=flags, side_channels=[mirror], num_areas=3, **engine)
    with game(Context(seed=SEED), parameters={"prize": 2.0, **samplers}) as scene:
        for step in range(STEPS):
            if step == WIND_AT:
                scene.set_parameters(wind=0.75)
                mirror.send_raw_data(b"stressed")
            reports = scene.reset() if step in (0, RESET_AT) else scene.step(actions)
            agents, statistics = {}, {}
            for report in reports:
                parts = [leaf for _, leaf in leaves(scene.spaces(report.agent).action)]
                continuous = sum(leaf.shape[0] for leaf in parts if not hasattr(leaf, "nvec"))
                branches = list(getattr(parts[-1], "nvec", ()))
                forbidden = ~report.info.get("action_mask", np.ones(sum(branches), bool))
                action = choose(step, int(report.agent.rpartition("_")[2]), continuous, branches, forbidden)
                actions[report.agent] = action if len(parts) == 2 else action[bool(branches)]
                obs = [each.tolist() for each in (report.obs if isinstance(report.obs, tuple) else [report.obs])]
                end = "interrupted" if report.truncated else "done" if report.terminated else None
                agents[f"{report.agent} {end}"] = [obs, report.reward, [] if end else forbidden.tolist()]
            for key, value, how in scene.statistics:
                statistics.setdefault(key, []).append([value, how])
            seen.append([agents, statistics, [each.decode() for each in mirror.get_and_clear_received_messages()]])
    return seen


def as_scene(library_steps):
    """Restate the real library's steps by the documented rules of `rs.Unity`."""
    seen, live = [], set()
    for number, step in enumerate(library_steps):
        live, agents = set() if number == RESET_AT else live, {}
        for name, listed in step["agents"].items():
            for agent in listed:
                id = f"{name}_{agent['id']}"
                obs = [np.array(each) for each in agent["obs"]]
                obs = [np.rint(each.transpose(1, 2, 0) * 255) if each.ndim == 3 else each for each in obs]
                reward = agent["reward"] + agent["group"][1] if id in live else 0.0
                agents[f"{id} {agent['end']}"] = [[each.tolist() for each in obs], reward, agent["forbidden"]]
                live = live - {id} if agent["end"] else live | {id}
        seen.append([agents, step["statistics"], step["echoes"]])
    return seen


def compare(ours, theirs, where):
    """Return how many numbers were compared and the largest gap, or exit at the first true difference."""
    if isinstance(theirs, dict) and isinstance(ours, dict) and ours.keys() == theirs.keys():
        parts = [compare(ours[key], theirs[key], f"{where}[{key!r}]") for key in theirs]
    elif isinstance(theirs, list | tuple) and isinstance(ours, list | tuple) and len(ours) == len(theirs):
        parts = [compare(*pair, f"{where}[{index}]") for index, pair in enumerate(zip(ours, theirs, strict=True))]
    elif isinstance(theirs, float) and isinstance(ours, int | float) and abs(ours - theirs) <= 1e-6:
        return 1, abs(ours - theirs)
    elif ours == theirs:
        return int(isinstance(ours, int)), 0.0
    else:
        sys.exit(f"DIFFERENT at {where}: rollscope has {ours!r:.200}, and mlagents-envs has {theirs!r:.200}")
    return sum(count for count, _ in parts), max((gap for _, gap in parts), default=0.0)


def record(who, python, folder, build, flags):
    """Play in a new process, and return what Python saw and what the player received."""
    trace, output = Path(tempfile.mkdtemp(dir=folder)), folder / "seen.pickle"
    job = json.dumps([who, str(output), str(build), [*flags, "--trace", str(trace)]])
    subprocess.run([python, __file__, "--play", job], check=True)
    [file] = trace.iterdir()
    entries = [json.loads(line) for line in file.read_text().splitlines()]
    # Ports and trace folders differ by design, and a scene makes its own seeds for samplers.
    entries[0] = {"flags": entries[0]["flags"][:3]}
    if who == "scene":
        entries = [entry | {"sampler_seed": 5} if "sampler" in entry else entry for entry in entries]
    return pickle.loads(output.read_bytes()), entries


def check(real_python):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        build = folder / "StandIn.x86_64"
        build.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{PLAYER}" "$@"\n')
        build.chmod(0o755)
        for case, flags in CASES.items():
            # The real library stops its server as it says goodbye, which now and then loses that last message.
            for _ in range(5):
                seen, received = record("real", real_python, folder, build, flags)
                if "goodbye" in received[-1]:
                    break
            for who, expected in ("library", seen), ("scene", as_scene(seen)):
                count, gap = compare(record(who, sys.executable, folder, build, flags), (expected, received), who)
                label = "rs.Unity" if who == "scene" else "rollscope's mlagents_envs"
                print(f"{case:<14} {label:<26} same: {STEPS} steps, {count:,} numbers, largest gap {gap:.1e}")


def play(who, output, build, flags):
    if who == "real":
        import mlagents_envs

        if mlagents_envs.__version__ != "1.1.0":
            sys.exit(f"The venv has mlagents-envs {mlagents_envs.__version__}, not 1.1.0.")
    elif who == "library":
        from rollscope.rllib.envs.unity import mlagents_finder

        mlagents_finder.install()
    Path(output).write_bytes(pickle.dumps((play_scene if who == "scene" else play_library)(build, flags)))


def make_venv(venv):
    if sys.version_info >= (3, 12):
        sys.exit("mlagents-envs 1.1.0 needs distutils. Run this once under Python 3.11, to make its venv.")
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    install = [venv / "bin/python", "-m", "pip", "install", "--quiet"]
    subprocess.run([*install, "protobuf==3.20.3", "grpcio", "numpy", "pillow"], check=True)
    subprocess.run([*install, "--no-deps", "--ignore-requires-python", "mlagents-envs==1.1.0"], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--venv", type=Path, required=True, help="where the real library is, or is to be, installed")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.isolated:
        check(args.venv / "bin/python")
    else:
        if not args.venv.exists():
            make_venv(args.venv)
        unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
        sys.exit(subprocess.run([*unshare, sys.executable, __file__, "--isolated", "--venv", args.venv]).returncode)


if __name__ == "__main__":
    play(*json.loads(sys.argv[2])) if sys.argv[1:2] == ["--play"] else main()
