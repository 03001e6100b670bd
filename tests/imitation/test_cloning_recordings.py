"""`imitate.source` as a run's step log or a Minari data set, and what is said of bad data."""

import json
import shutil
import warnings
from pathlib import Path

import minari
import numpy as np
import pytest
from cloning import ENV, TEACHER, agreement, each_algorithm, imitating, push, sign
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from off_policy import PUSH, PushWalk
from toys import BOX, OneLegal, Walk, lines, vector
from turn_based import Turns

import rollscope as rs


def logged_run(env, function, steps=600, **more):
    """Return a run in which a function has acted, with every step logged."""
    settings = {"policies": {"rule": rs.Scripted(function)}, "step_log": {"every": 1}, **more}
    rollout = {"envs": 2, "batch_steps": steps}
    with rs.Trainer(rs.Config(env=env, run_dir="logged", progress=False, rollout=rollout, **settings)) as trainer:
        trainer.train()
    return "logged"


def edit_step(episode, step, **changes):
    rows = lines("logged/steps.jsonl")
    for row in rows:
        if (row["episode"], row["step"]) == (episode, step):
            row.update(changes)
    Path("logged/steps.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


@each_algorithm
def test_a_step_log_is_cloned(algorithm):
    source = logged_run(ENV[algorithm], TEACHER[algorithm])

    with rs.Trainer(imitating(ENV[algorithm], source, algorithm, steps=None)) as trainer:
        assert agreement(trainer.actor()) > 0.95


def test_a_step_logs_own_returns_are_the_baseline_even_when_it_is_gone():
    source = logged_run(Walk, sign)
    expected = np.mean([line["return"] for line in lines("logged/episodes.jsonl")])
    rs.Trainer(imitating(Walk, source, steps=None)).close()
    shutil.rmtree(source)

    with rs.Trainer.resume("run") as trainer:
        results = [trainer.evaluate(), rs.evaluate("run")]

    for result in results:
        assert result["eval/vs/source/return/mean"] == pytest.approx(expected)
        assert result["eval/vs/source/paired"] == 0


def test_a_turn_based_step_log_is_cloned_for_each_policy():
    policies = {"A": rs.Scripted(lambda obs: 1), "B": rs.Scripted(lambda obs: 0)}
    source = logged_run(Turns, None, policies=policies)

    settings = imitating(Turns, source, steps=None, policies={"A": rs.Learned(), "B": rs.Learned()})
    with rs.Trainer(settings) as trainer:
        assert (trainer.actor("A")(vector(0)), trainer.actor("B")(vector(1))) == (1, 0)


def test_a_step_log_with_masks_in_its_observations_is_cloned():
    source = logged_run(OneLegal, lambda obs: int(np.argmax(obs["action_mask"])))

    with rs.Trainer(imitating(OneLegal, source, "dqn", steps=None)) as trainer:
        assert trainer.train()["learn/default/buffer_rows"] > 600


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"obs": [None]}, "NaN"),
        ({"obs": [1.0, 2.0]}, "shape"),
        ({"action": [2.5]}, "outside"),
        ({"action": [None]}, "NaN|nan"),
        ({"reward": None}, "reward is NaN"),
    ],
)
def test_a_bad_step_of_a_log_is_named(changes, problem):
    source = logged_run(PushWalk, push, steps=60)
    edit_step("train-3", 4, **changes)

    with pytest.raises(rs.ConfigError, match=rf"episode train-3 of .* at step 4: .*({problem})"):
        rs.Trainer(imitating(PushWalk, source))
    assert not Path("run").exists()


def test_a_torn_step_log_is_named():
    log = Path(logged_run(Walk, sign, steps=60), "steps.jsonl")
    last = lines(log)[-1]
    log.write_bytes(log.read_bytes()[:-30])

    with pytest.raises(rs.ConfigError, match=f"cut off .* in episode {last['episode']} at step {last['step']}"):
        rs.Trainer(imitating(Walk, "logged"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_step_log_that_a_windows_editor_has_saved_gives_the_same_clone(encoding):
    log = Path(logged_run(Walk, sign), "steps.jsonl")
    log.write_text(log.read_text() + "\n", encoding=encoding, newline="\r\n")

    with rs.Trainer(imitating(Walk, log)) as trainer:
        assert agreement(trainer.actor()) > 0.95


def test_a_run_with_no_step_log_is_refused_with_both_ways_forward():
    source = logged_run(Walk, sign, steps=12, step_log={})

    with pytest.raises(rs.ConfigError, match=r"step_log\.every = 1.*init_from"):
        rs.Trainer(imitating(Walk, source))


# Minari.


@pytest.fixture(autouse=True)
def own_minari_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def dataset(spoil=None, data_format="hdf5", action_space=PUSH):
    """Return 60 episodes of 6 steps. Episode i has a return of 6i, and only the first 30 go the wrong way."""
    rng = np.random.default_rng(0)
    episodes = []
    for index in range(60):
        obs = rng.normal(size=(7, 1)).astype(np.float32)
        actions = np.sign(obs[:-1]) * (-1 if index < 30 else 1)
        columns = {"observations": obs, "actions": actions, "rewards": np.full(6, float(index))}
        if spoil and index == 41:
            columns[spoil[0]][2] = spoil[1]
        ends = {"terminations": [False] * 5 + [True], "truncations": [False] * 6}
        episodes.append(EpisodeBuffer(id=index, infos={}, **columns, **ends))
    # Minari asks for an author, a link and so on.
    with warnings.catch_warnings(action="ignore"):
        return minari.create_dataset_from_buffers(
            "toy/walk-v0", episodes, observation_space=BOX, action_space=action_space, data_format=data_format
        )


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
@pytest.mark.parametrize("source", ["toy/walk-v0", "minari/toy/walk-v0"])
def test_the_last_steps_of_a_data_set_are_cloned_by_its_id_or_folder(source, data_format):
    dataset(data_format=data_format)

    with rs.Trainer(imitating(PushWalk, source, "sac", steps=180)) as trainer:
        assert agreement(trainer.actor()) > 0.95
        assert trainer.evaluate()["eval/vs/source/return/mean"] == 6 * np.mean(range(30, 60))


def test_a_filtered_data_set_gives_only_its_own_episodes():
    wrong_way = dataset().filter_episodes(lambda episode: episode.id < 30)

    with rs.Trainer(imitating(PushWalk, wrong_way, steps=None)) as trainer:
        assert agreement(trainer.actor()) < 0.05


@pytest.mark.parametrize(
    "spoil", [("observations", np.nan), ("actions", 9.0), ("actions", np.nan), ("rewards", np.inf)]
)
def test_a_bad_step_of_a_data_set_is_named(spoil):
    with pytest.raises(rs.ConfigError, match=r"episode 41 of .* at step 2: "):
        rs.Trainer(imitating(PushWalk, dataset(spoil)))


def test_a_data_set_whose_actions_have_other_bounds_is_refused():
    source = dataset(action_space=spaces.Box(-1, 1, (1,), np.float32))

    with pytest.raises(rs.ConfigError, match="wrappers that the data set was recorded with"):
        rs.Trainer(imitating(PushWalk, source))


def test_a_data_set_of_another_env_is_refused():
    with pytest.raises(rs.ConfigError, match=r"episode 59 of .* at step 0: "):
        rs.Trainer(imitating("Pendulum-v1", dataset()))


def test_a_torn_data_set_is_named():
    dataset()
    (file,) = Path("minari").rglob("*.hdf5")
    file.write_bytes(file.read_bytes()[:50_000])

    with pytest.raises(rs.ConfigError, match="cut off or damaged"):
        rs.Trainer(imitating(PushWalk, "toy/walk-v0"))


def test_an_id_that_is_not_on_this_machine_is_not_downloaded():
    with pytest.raises(rs.ConfigError, match="minari download mujoco/hopper/expert-v0"):
        rs.Trainer(imitating(PushWalk, "mujoco/hopper/expert-v0"))
