"""Training on the stand-in player, from the command line and from Python."""

import json
import statistics
import tomllib
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from unity.support import (
    AVERAGE,
    HISTOGRAM,
    MOST_RECENT,
    SUM,
    build,
    command,
    free_ports,
    press_play,
    still_running,
    traced,
    traces,
    trainer,
)

import rollscope as rs
from rollscope.video.codec import decode


def sent_in_iteration(trace, key, iteration, steps):
    """Return a statistic's values by the player's own account. Its first message answers the reset."""
    messages = traced("statistics", trace)[1 + (iteration - 1) * steps : 1 + iteration * steps]
    return [value for message in messages for name, value, _ in message if name == key]


def test_the_command_learns_with_two_workers_and_tensorboard_has_every_kind_of_statistic():
    flags = "--rollout.workers 2 --rollout.envs 2 --rollout.batch-steps 256 --stop.iterations 8 --run-dir run"
    done = command("train", f"unity:{build()}", *flags.split())

    assert done.returncode == 0, done.stderr
    board = EventAccumulator("run/tensorboard", {"histograms": 0}).Reload()
    returns = [event.value for event in board.Scalars("train/return/mean")]
    assert returns[0] < 0.1 and returns[-1] > 0.75
    players = list(traces().values())
    assert len(players) == 2 and not still_running()
    for index in range(8):
        distance, latest, goals, steps = (
            [sent_in_iteration(trace, f"Seeker/{key}", index + 1, 128) for trace in players]
            for key in ("Distance", "Goals so far", "Goals", "Steps")
        )
        logged = {key: board.Scalars(f"train/Seeker/{key}")[index] for key in ("Distance", "Goals so far", "Goals")}
        assert {event.step for event in logged.values()} == {256 * (index + 1)}
        assert logged["Distance"].value == pytest.approx(statistics.fmean(distance[0] + distance[1]))
        assert logged["Goals"].value == sum(goals[0] + goals[1])
        assert logged["Goals so far"].value in (latest[0][-1], latest[1][-1])
        lengths, histogram = steps[0] + steps[1], board.Histograms("train/Seeker/Steps_hist")[index].histogram_value
        assert (histogram.num, histogram.sum) == (len(lengths), sum(lengths))
        assert (histogram.min, histogram.max, sum(histogram.bucket)) == (min(lengths), max(lengths), len(lengths))
        assert board.Scalars("train/Seeker/Steps")[index].value == pytest.approx(statistics.fmean(lengths))


def test_statistics_are_drained_so_each_iteration_has_only_its_own():
    script = [{}, {"stats": [["Speed", 1, AVERAGE]]}, {"stats": [["Speed", 3, AVERAGE]]}]
    script += [{"stats": [["Speed", 10, AVERAGE]]}, {}, {}, {}]

    with trainer(rs.Unity(build(script=script)), steps=2) as run:
        results = [run.train() for _ in range(3)]

    assert [result.get("train/Speed") for result in results] == [2, 10, None]


def coins_by_copy(context):
    recorded = [["Coins", [2, 3, 20, 30][context.env_index], SUM], ["Level", context.env_index, MOST_RECENT]]
    name = f"Game{context.env_index}.x86_64"
    return rs.Unity(build(script=[{}, {"stats": recorded}], name=name))(context)


@pytest.mark.parametrize(("envs", "workers", "total"), [(2, 2, 5), (4, 2, 55), (2, 0, 5)])
def test_a_sum_covers_every_copy_on_every_worker(envs, workers, total):
    with trainer(coins_by_copy, envs=envs, steps=envs, rollout={"workers": workers}) as run:
        result = run.train()

    assert (result["train/Coins"], result["train/Coins/count"]) == (total, envs)
    assert result["train/Level"] == envs - 1


def test_values_under_one_key_in_one_step_all_count_and_none_replaces_a_return():
    recorded = [["Hits", value, HISTOGRAM] for value in (4, 8, 0)] + [["return", 99, AVERAGE]]
    script = [{"stats": recorded}, {"agents": [{"id": 0, "done": True, "reward": 1.0}]}]

    with trainer(rs.Unity(build(script=script)), steps=1) as run:
        result = run.train()

    assert [result[f"train/Hits{figure}"] for figure in ("", "/sum", "/max", "/count")] == [4, 12, 8, 3]
    assert (result["train/return/mean"], result["train/unity/return"]) == (1, 99)


# Agent 0 lives for two steps and earns 3, then for one and earns 4. Agent 1 never ends.
LIVES = [
    {"agents": [{"id": 0, "reward": 100.0}, {"id": 1}]},
    {"agents": [{"id": 0, "reward": 1.0}, {"id": 1, "reward": 0.5}]},
    {"agents": [{"id": 0, "reward": 2.0, "done": True}, {"id": 0}]},
    {"agents": [{"id": 0, "reward": 3.0, "group_reward": 1.0, "done": True, "interrupted": True}, {"id": 0}]},
    {"agents": [{"id": 1, "reward": 0.25}]},
]


def lives(result):
    return [(record.total_reward, record.length, record.terminated) for record in result.episodes]


def test_returns_are_reported_per_life_while_the_scene_goes_on():
    with trainer(rs.Unity(build(script=LIVES)), steps=2) as run:
        first, second = run.train(), run.train()

    assert (lives(first), lives(second)) == ([(3, 2, True)], [(4, 1, False)])
    assert second["train/policy/Actor/return/mean"] == 4
    assert traced("reset") == [True]


def test_an_interrupted_life_bootstraps_from_its_last_observation_and_a_finished_one_does_not():
    seen = []

    class Watch(rs.Callback):
        def on_learn_start(self, batch):
            seen.extend(zip(batch.rewards.tolist(), batch.terminated.tolist(), batch.truncated.tolist(), strict=True))

    with trainer(rs.Unity(build(script=LIVES)), steps=3, callbacks=[Watch()]) as run:
        run.train()

    assert sorted(seen) == [(0.5, False, False), (1, False, False), (2, True, False), (4, False, True)]


def test_the_horizon_truncates_open_lives_resets_the_scene_and_ends_the_episode_for_hooks():
    class Count(rs.Callback):
        def on_episode_end(self, episode):
            episode.log("scene_steps", episode.length)

    with trainer(rs.Unity(build(script=LIVES), episode_horizon=3), steps=6, callbacks=[Count()]) as run:
        result = run.train()

    # The life that agent 0 begins in the last step never acts, and is no episode.
    assert lives(result) == [(3, 2, True), (4, 1, False), (0.5, 2, False)] * 2
    assert (result["train/scene_steps/mean"], result["train/scene_steps/count"]) == (3, 2)
    assert len(traced("reset")) == 2


def test_logging_to_an_episode_that_never_ends_gives_a_warning():
    class Waiting(rs.Callback):
        def on_episode_step(self, episode):
            episode.log("height", 1)

    with trainer(rs.Unity(build()), callbacks=[Waiting()]) as run, pytest.warns(match=r"Use metrics\.log"):
        assert "train/height/mean" not in run.train()


def test_evaluation_scores_each_agents_first_life_and_ends_with_the_last_of_them():
    script = [*LIVES, {"agents": [{"id": 1, "reward": 0.25, "done": True}], "stats": [["Speed", 7, AVERAGE]]}]

    with trainer(rs.Unity(build(script=script))) as run:
        result = run.evaluate(episodes=1)

    assert (result["eval/return/mean"], result["eval/length/mean"]) == ((3 + 1) / 2, 5)
    assert (result["eval/policy/Actor/return/count"], result["eval/Speed"]) == (2, 7)


def test_each_behaviour_trains_its_own_policy_even_one_that_appears_mid_run():
    class Teams(rs.Callback):
        def on_episode_step(self, episode, metrics):
            for agent in episode.live_agents:
                metrics.log(f"{agent.rpartition('_')[0]} as {episode.policy_for(agent)}", 1)

    with trainer(rs.Unity(build("--game", "zoo")), steps=3, callbacks=[Teams()]) as run:
        first, later = run.train(), run.train() | run.train()

    assert {key.split("/")[1] for key in first if key.startswith("learn/")} == {"Pusher", "Gunner"}
    assert {key.split("/")[1] for key in later if key.startswith("learn/")} == {"Pusher", "Gunner", "Night Watcher"}
    assert {"train/Gunner?team=0 as Gunner/count", "train/Gunner?team=1 as Gunner/count"} <= later.keys()
    watcher = rs.load_policy("run", "Night Watcher")
    assert [space.shape for space in watcher.observation_space] == [(8, 10, 3), (8, 10, 2), (8, 10, 5), (3,)]


def test_a_scene_that_never_ends_forgets_agents_whose_ids_never_return():
    script = [{"agents": [{"id": tick - 1, "done": True, "reward": 1.0}, {"id": tick}]} for tick in range(101)]

    class Census(rs.Callback):
        def on_episode_step(self, episode, metrics):
            metrics.log("known", len(episode.agents))

    with trainer(rs.Unity(build(script=script)), steps=10, callbacks=[Census()]) as run:
        results = [run.train() for _ in range(10)]

    assert {(result["train/known/max"], result["train/return/sum"]) for result in results} == {(11, 10)}
    assert len({record.id for result in results for record in result.episodes}) == 100


def test_a_video_follows_one_agents_camera():
    script = [{"agents": [{"id": 0, "camera": 40 * tick}, {"id": 1, "camera": 255}]} for tick in range(4)]

    with trainer(rs.Unity(build(script=script), episode_horizon=3)) as run:
        [video] = run.evaluate(episodes=1, video=True).media

    assert [np.mean(frame) for frame in decode(video.path.read_bytes())] == pytest.approx([0, 40, 80, 120], abs=3)


def test_a_scene_with_no_camera_says_why_it_has_no_video():
    with trainer(rs.Unity(build())) as run, pytest.warns(rs.RollscopeWarning, match="PNG camera sensor"):
        assert run.evaluate(episodes=1, video=True).media == []


class Curriculum(rs.Callback):
    prize = 1.0

    def on_env_created(self, env):
        env.set_parameters(prize=self.prize)

    def on_train_result(self, trainer):
        prize = self.prize = self.prize * 10
        trainer.for_each_env(lambda env: env.set_parameters(prize=prize))


@pytest.mark.parametrize("rollout", [{"workers": 2}, {"remote_envs": True}])
def test_a_callback_changes_a_parameter_in_every_copy_and_in_later_ones(rollout):
    with trainer(rs.Unity(build()), envs=2, steps=40, rollout=rollout, callbacks=[Curriculum()]) as run:
        best = [run.train()["train/return/max"] for _ in range(2)]
        run.evaluate(episodes=1)

    assert 0 < best[0] < 1 and 9 < best[1] < 10
    heard = sorted([value for _, value in traced("parameter", trace)] for trace in traces().values())
    assert heard == [[1, 10], [1, 10], [100]]


@pytest.mark.parametrize("fixed", [False, True])
def test_every_copy_has_its_own_port_and_seed_and_is_told_once_to_quit(fixed):
    workers, envs, base = (3, 6, free_ports(8)) if fixed else (0, 2, None)

    with trainer(rs.Unity(build(), base_port=base), envs=envs, steps=envs, rollout={"workers": workers}) as run:
        run.train()
        training = run.for_each_env(lambda env: (env.port, env.pid))
        run.evaluate(episodes=2)
        assert sorted(still_running()) == sorted(pid for _, pid in training)

    players = traces().values()
    ports = sorted(traced("port", trace)[0] for trace in players)
    assert len(players) == len({traced("seed", trace)[0] for trace in players}) == envs + 2
    assert len({port for port, _ in training}) == envs
    assert all(ports.count(port) == 1 for port, _ in training)
    assert not fixed or ports == list(range(base, base + 8))
    assert [traced("goodbye", trace) for trace in players] == [[True]] * (envs + 2)
    assert not still_running()


def test_a_run_with_options_resumes_and_evaluates_from_another_folder():
    build()
    game = rs.Unity("Game", no_graphics=True, time_scale=5, parameters={"prize": 50, "mass": {"uniform": (1, 2)}})
    with trainer(game, stop={"iterations": 1}) as run:
        run.fit()
    Path("elsewhere").mkdir()

    resumed = command("resume", "../run", "--stop.iterations", "2", cwd="elsewhere")
    scored = command("evaluate", "../run", "--episodes", "1", "--json", cwd="elsewhere")

    assert (resumed.returncode, scored.returncode) == (0, 0), resumed.stderr + scored.stderr
    assert json.loads(scored.stdout)["iteration"] == 2
    assert len(traces()) == 3
    for trace in traces().values():
        assert traced("flags", trace)[0].count("-nographics") == 1
        assert ["time_scale", 5] in traced("engine", trace)
        assert (traced("parameter", trace), traced("sampler", trace)) == ([["prize", 50]], [["mass", 0, [1, 2]]])


def test_a_baseline_is_paired_by_seeding_a_fresh_player():
    with trainer(rs.Unity(build())) as run:
        result = run.evaluate(episodes=1, baselines={"random": "random"})

    assert result["eval/vs/random/paired"] == 1


def test_the_editor_is_waited_for_and_told_to_stop(capfd):
    port = free_ports()
    with trainer("unity:editor", env_config={"base_port": port}) as run:
        editor = press_play(port)
        result = run.train()

    assert result["agent_steps"] == 20 * 8
    assert editor.wait() == 0
    assert f"Listening on port {port}. Press Play" in capfd.readouterr().err


def test_while_the_editor_trains_evaluation_needs_a_build():
    with trainer(rs.Unity(base_port=free_ports())) as run:
        on_build = run.evaluate(episodes=1, env_config={"file_name": build(), "base_port": None})
        with pytest.raises(rs.ConfigError, match=r"set evaluation\.env_config\.file_name to a build"):
            run.evaluate(episodes=1)

    assert on_build["eval/policy/Seeker/return/count"] == 8


def test_the_editor_cannot_be_several_copies():
    with pytest.raises(rs.ConfigError, match=r"Editor plays one scene\. Set rollout\.envs to 1"):
        trainer(rs.Unity(base_port=free_ports()), envs=2)


def test_by_default_there_is_one_player_a_worker_and_a_relative_path_is_recorded_in_full():
    build()

    with rs.Trainer(rs.Config(env="unity:Game", progress=False)) as run:
        assert len(run.for_each_env(lambda env: env.port)) == 1
        assert run.run_dir.name.startswith("Game-")
        assert f'env = "unity:{Path("Game").absolute()}"' in (run.run_dir / "config.toml").read_text()


def test_a_bare_no_graphics_flag_and_a_relative_build_are_recorded_as_meant():
    build(name="Moved.x86_64")
    flags = "--env-config.no-graphics --env-config.file-name Moved.x86_64 --rollout.batch-steps 20 --stop.iterations 1"
    done = command("train", f"unity:{build()}", "--run-dir", "run", *flags.split())

    assert done.returncode == 0, done.stderr
    recorded = tomllib.loads(Path("run/config.toml").read_text())["env_config"]
    assert recorded == {"no_graphics": True, "file_name": str(Path("Moved.x86_64").absolute())}


def test_a_scene_that_never_ends_logs_info_keys_and_numbers_its_lives_in_decimal():
    with trainer(rs.Unity(build()), steps=200, metrics={"info_keys": ["action_mask"]}) as run:
        result = run.train()

    assert result["train/action_mask/count"] > 200
    numbers = [int(record.id.removeprefix("train-0-")) for record in result.episodes]
    assert len(numbers) > 10 and len(set(numbers)) == len(numbers)
    with pytest.raises(rs.ConfigError, match="one agent's life"):
        rs.replay("run", result.episodes[0].id)
