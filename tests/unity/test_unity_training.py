"""Runs on the stand-in player: their policies, copies, videos and stored settings."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
from unity.support import build, command, free_ports, still_running, traced, traces, trainer

import rollscope as rs
from rollscope.video.codec import decode

pytestmark = pytest.mark.slow


def trained_policies(result):
    return {key.split("/")[1] for key in result if key.startswith("learn/")}


def test_each_behaviour_trains_its_own_policy_even_one_that_appears_mid_run():
    with trainer(rs.Unity(build("--game", "zoo")), steps=3) as run:
        first = run.train()
        later = run.train() | run.train()

    assert trained_policies(first) == {"Pusher", "Gunner"}
    assert trained_policies(later) == {"Pusher", "Gunner", "Night Watcher"}
    watcher = rs.load_policy("run", "Night Watcher")
    assert [space.shape for space in watcher.observation_space] == [(8, 10, 3), (8, 10, 2), (8, 10, 5), (3,)]


def test_unitys_teams_of_one_behaviour_share_a_policy():
    policies = {}

    class NotePolicies(rs.Callback):
        def on_episode_step(self, episode):
            for agent in episode.live_agents:
                behaviour, _, _ = agent.rpartition("_")
                policies[behaviour] = episode.policy_for(agent)

    with trainer(rs.Unity(build("--game", "zoo")), steps=3, callbacks=[NotePolicies()]) as run:
        run.train()

    assert policies["Gunner?team=0"] == policies["Gunner?team=1"] == "Gunner"


def test_a_video_follows_one_agents_camera():
    script = [{"agents": [{"id": 0, "camera": 40 * tick}, {"id": 1, "camera": 255}]} for tick in range(4)]

    with trainer(rs.Unity(build(script=script), episode_horizon=3)) as run:
        [video] = run.evaluate(episodes=1, video=True).media

    brightness = [np.mean(frame) for frame in decode(video.path.read_bytes())]
    assert brightness == pytest.approx([0, 40, 80, 120], abs=3)


def test_a_scene_with_no_camera_says_why_it_has_no_video():
    with trainer(rs.Unity(build())) as run, pytest.warns(rs.RollscopeWarning, match="PNG camera sensor"):
        result = run.evaluate(episodes=1, video=True)

    assert result.media == []


class Curriculum(rs.Callback):
    prize = 1.0

    def on_env_created(self, env):
        env.set_parameters(prize=self.prize)

    def on_train_result(self, trainer):
        self.prize *= 10
        prize = self.prize
        trainer.for_each_env(lambda env: env.set_parameters(prize=prize))


def prizes_received(trace):
    return [value for _, value in traced("parameter", trace)]


@pytest.mark.parametrize("rollout", [{"workers": 2}, {"remote_envs": True}])
def test_a_callback_changes_a_parameter_in_every_copy_and_in_later_ones(rollout):
    with trainer(rs.Unity(build()), envs=2, steps=40, rollout=rollout, callbacks=[Curriculum()]) as run:
        first = run.train()
        second = run.train()
        run.evaluate(episodes=1)

    assert 0 < first["train/return/max"] < 1
    assert 9 < second["train/return/max"] < 10
    assert sorted(map(prizes_received, traces().values())) == [[1, 10], [1, 10], [100]]


@pytest.mark.parametrize(("workers", "envs", "has_base_port"), [(0, 2, False), (3, 6, True)])
def test_every_copy_has_its_own_port_and_seed_and_is_told_once_to_quit(workers, envs, has_base_port):
    evaluation_episodes = 2
    copies = envs + evaluation_episodes
    base_port = free_ports(copies) if has_base_port else None

    with trainer(rs.Unity(build(), base_port=base_port), envs=envs, steps=envs, rollout={"workers": workers}) as run:
        run.train()
        training_ports = run.for_each_env(lambda env: env.port)
        training_pids = run.for_each_env(lambda env: env.pid)
        run.evaluate(episodes=evaluation_episodes)
        assert sorted(still_running()) == sorted(training_pids)

    players = traces().values()
    ports = sorted(traced("port", trace)[0] for trace in players)
    seeds = {traced("seed", trace)[0] for trace in players}
    assert len(players) == len(seeds) == copies
    assert len(set(training_ports)) == envs
    assert all(ports.count(port) == 1 for port in training_ports)
    if has_base_port:
        assert ports == list(range(base_port, base_port + copies))
    assert [traced("goodbye", trace) for trace in players] == [[True]] * copies
    assert not still_running()


def test_by_default_there_is_one_player_a_worker():
    with rs.Trainer(rs.Config(env=f"unity:{build()}", progress=False)) as run:
        assert len(run.for_each_env(lambda env: env.port)) == 1


def test_a_baseline_is_paired_by_seeding_a_fresh_player():
    with trainer(rs.Unity(build())) as run:
        result = run.evaluate(episodes=1, baselines={"random": "random"})

    assert result["eval/vs/random/paired"] == 1


def test_a_run_with_options_resumes_and_evaluates_from_another_folder():
    build()
    game = rs.Unity("Game", no_graphics=True, time_scale=5, parameters={"prize": 50, "mass": {"uniform": (1, 2)}})
    with trainer(game, stop={"iterations": 1}) as run:
        run.fit()
    Path("elsewhere").mkdir()

    resumed = command("resume", "../run", "--stop.iterations", "2", cwd="elsewhere")
    evaluated = command("evaluate", "../run", "--episodes", "1", "--json", cwd="elsewhere")

    assert resumed.returncode == 0, resumed.stderr
    assert evaluated.returncode == 0, evaluated.stderr
    assert json.loads(evaluated.stdout)["iteration"] == 2
    assert len(traces()) == 3
    for trace in traces().values():
        [flags] = traced("flags", trace)
        assert flags.count("-nographics") == 1
        assert ["time_scale", 5] in traced("engine", trace)
        assert traced("parameter", trace) == [["prize", 50]]
        assert traced("sampler", trace) == [["mass", 0, [1, 2]]]


def test_the_run_folder_is_named_after_the_build():
    with rs.Trainer(rs.Config(env=f"unity:{build()}", progress=False)) as run:
        assert run.run_dir.name.startswith("Game-")


def test_a_relative_path_is_recorded_in_full():
    build()

    with trainer("unity:Game") as run:
        assert f'env = "unity:{Path("Game").absolute()}"' in (run.run_dir / "config.toml").read_text()


def test_a_bare_no_graphics_flag_and_a_relative_build_are_recorded_as_meant():
    moved = build(name="Moved.x86_64")
    flags = "--env-config.no-graphics --env-config.file-name Moved.x86_64 --rollout.batch-steps 20 --stop.iterations 1"

    done = command("train", f"unity:{build()}", "--run-dir", "run", *flags.split())

    assert done.returncode == 0, done.stderr
    recorded = tomllib.loads(Path("run/config.toml").read_text())
    assert recorded["env_config"] == {"no_graphics": True, "file_name": moved}
