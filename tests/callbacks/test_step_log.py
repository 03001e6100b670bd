"""The `step_log` setting."""

import dataclasses

import numpy as np
import pytest
from gymnasium import spaces
from toys import BOX, TWO, Counter, Scripted, Walk, config, lines, same_weights, train, vector, weights_after

import rollscope as rs
from rollscope.batch import RUNNING, TERMINATED
from rollscope.envs.adapters.base import ANY_AGENT, Adapter
from rollscope.spaces import Spaces

EVERY = {"every": 1}


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


class Echo(Counter):
    """Rewrites one array and one info dict in place, and reports the action that it was given."""

    def reset(self, *, seed=None, options=None):
        self.obs, self.info = super().reset(seed=seed)
        return self.obs, self.info

    def step(self, action):
        obs, *outcome, _ = super().step(action)
        self.obs[:] = obs
        self.info.update(t=self.t, got=action)
        return self.obs, *outcome, self.info


@pytest.mark.parametrize("batch_steps", [1, 4, 5, 64])
def test_a_row_holds_the_observation_that_caused_its_action_however_batches_cut(batch_steps):
    train(config(Echo, steps=batch_steps, step_log=EVERY), iterations=-(-5 // batch_steps))

    rows = rs.load_run("run").steps_of("train-0")

    assert columns(rows, "step", "obs", "reward", "next_obs") == [(t, [t], t + 1, [t + 1]) for t in range(5)]
    assert [row["info"] for row in rows] == [{"t": t + 1, "got": row["action"]} for t, row in enumerate(rows)]
    assert columns(rows, "terminated", "truncated") == [(False, False)] * 4 + [(True, False)]
    assert [row["iteration"] for row in rows] == [t // batch_steps + 1 for t in range(5)]


def test_nothing_is_logged_unless_asked_for():
    train(config(Counter))

    assert rs.load_run("run").steps == []
    with pytest.raises(rs.ConfigError, match=r"step_log\.every"):
        rs.load_run("run").steps_of("train-0")


@pytest.mark.slow
def test_every_nth_episode_is_logged_whole_and_the_same_with_workers():
    for workers in (0, 2):
        settings = {"step_log": {"every": 3}, "evaluation": {"every": 2, "episodes": 4, "baselines": {"r": "random"}}}
        train(config(Walk, envs=4, steps=48, rollout={"workers": workers}, run_dir=f"run{workers}", **settings), 2)
    alone, shared = rs.load_run("run0"), rs.load_run("run2")

    logged = {row["episode"] for row in alone.steps}

    assert logged == {*(f"train-{number}" for number in range(0, 16, 3)), "eval-2-0", "eval-2-3"}
    assert len(shared.steps) == len(alone.steps) == 6 * len(logged)
    for episode in (each for each in alone.episodes if each["id"] in logged):
        rows = alone.steps_of(episode["id"])
        assert sum(row["reward"] for row in rows) == pytest.approx(episode["return"])
        assert {row["evaluation"] for row in rows} == {episode["evaluation"]}
        assert rows == shared.steps_of(episode["id"])


@dataclasses.dataclass
class Plane:
    fuel: int = 9


class Odd(Counter):
    def __init__(self):
        super().__init__(length=2)
        self.plane = Plane()

    def step(self, action):
        self.plane.fuel -= 1
        info = {(0, 1): np.float32(0.5), tuple(np.arange(2, 4)): np.bool_(True), 7: {np.int64(3)}, "plane": self.plane}
        info |= {"nan": float("nan"), "grid": np.array([[1, np.inf]]), "iteration": 99, "text": "é\n\u2028"}
        return *super().step(action)[:4], info


def test_any_info_becomes_strict_json_as_it_was_at_its_step():
    train(config(Odd, steps=2, step_log=EVERY))

    first, second = (row["info"] for row in lines("run/steps.jsonl"))

    assert first == {
        **{"(0, 1)": 0.5, "(2, 3)": True, "7": [3], "plane": "Plane(fuel=8)"},
        **{"nan": None, "grid": [[1, None]], "iteration": 99, "text": "é\n\u2028"},
    }
    assert second["plane"] == "Plane(fuel=7)"


def test_turn_based_agents_get_their_own_rows_in_the_order_of_play():
    script = [("A", {}, (), ()), ("B", {}, (), ()), ("A", {"A": 0.5}, (), ()), ("", {"A": 1, "B": -1}, ["__all__"], ())]
    train(config(Scripted, steps=3, env_config={"script": script}, step_log=EVERY))

    rows = rs.load_run("run").steps_of("train-0")

    assert columns(rows, "agent", "step", "episode_step", "obs", "reward", "terminated") == [
        ("A", 0, 0, [0], 0.5, False),
        ("B", 0, 1, [1], -1, True),
        ("A", 1, 2, [2], 1, True),
    ]


def test_an_agent_that_comes_back_starts_again_at_step_0():
    script = [("AB", {}, (), ()), ("AB", {"A": 1}, "A", ()), ("AB", {}, (), ()), ("AB", {"A": 2}, (), ["__all__"])]
    train(config(Scripted, steps=3, env_config={"script": script}, step_log=EVERY))

    rows = [row for row in rs.load_run("run").steps_of("train-0") if row["agent"] == "A"]

    assert columns(rows, "step", "episode_step", "obs", "reward", "terminated", "truncated") == [
        (0, 0, [0], 1, True, False),
        (0, 2, [2], 2, False, True),
    ]


class Tower(Scripted):
    def step(self, actions):
        return *super().step(actions)[:4], {"A": {"own": self.t}, "wind": 10 * self.t}


def test_info_that_belongs_to_no_agent_has_its_own_column():
    script = [("A", {}, (), ()), ("A", {}, (), ()), ("A", {}, ["__all__"], ())]
    train(config(Tower, steps=2, env_config={"script": script}, step_log=EVERY))

    assert columns(lines("run/steps.jsonl"), "info", "shared_info") == [({"own": t}, {"wind": 10 * t}) for t in (1, 2)]


class Scene(Adapter):
    """Never ends. Its one agent lives for two steps, and is born again in the step in which it dies."""

    reports_lives = True

    def __init__(self):
        super().__init__(self)

    def __rollscope_adapter__(self):
        return self

    def declared_spaces(self):
        return {ANY_AGENT: Spaces(BOX, TWO)}

    def spaces(self, agent):
        return Spaces(BOX, TWO)

    def reset(self, seed):
        self.t = 0
        return [("ball", vector(0), 0.0, {}, RUNNING)], RUNNING, None

    def step(self, actions):
        self.t += 1
        if self.t % 2:
            return [("ball", vector(self.t), 1.0, {}, RUNNING)], RUNNING, None
        return [("ball", vector(-1), 2.0, {}, TERMINATED), ("ball", vector(self.t), 0.0, {}, RUNNING)], RUNNING, None

    def close(self):
        pass


def test_in_a_scene_that_never_ends_every_nth_life_is_logged_under_its_record_id():
    train(config(Scene, steps=3, step_log={"every": 2}), 4)
    run = rs.load_run("run")

    ids = [episode["id"] for episode in run.episodes]

    assert len(ids) == 6
    assert columns(run.steps, "episode", "obs", "next_obs") == [
        row
        for life in (0, 2, 4)
        for row in [(ids[life], [2 * life], [2 * life + 1]), (ids[life], [2 * life + 1], [-1])]
    ]


def test_outputs_are_those_that_chose_the_action():
    train(config(Walk, steps=12, step_log={"every": 1, "outputs": True}), 3)
    train(config(Walk, steps=12, step_log=EVERY, run_dir="plain"))

    rows = rs.load_run("run").steps

    assert len(rows) == 36
    for row in rows:
        logits = np.array(row["dist_inputs"])
        assert row["log_prob"] == pytest.approx(logits[row["action"]] - np.log(np.exp(logits).sum()), abs=1e-6)
        assert isinstance(row["value"], float)
    assert rows[0].keys() - rs.load_run("plain").steps[0].keys() == {"value", "log_prob", "dist_inputs"}


def test_a_reward_that_a_hook_edits_is_logged_beside_the_envs():
    class Bonus(rs.Callback):
        def on_trajectory(self, trajectory):
            trajectory.rewards[0] += 100

    train(config(Counter, Bonus(), steps=2, step_log=EVERY))

    assert [(row["reward"], row.get("edited_reward")) for row in lines("run/steps.jsonl")] == [(1, 101), (2, None)]


def test_logging_steps_does_not_change_what_is_learned():
    logged = weights_after(config(Walk, envs=2, steps=20, step_log={"every": 2, "outputs": True}))

    assert same_weights(logged, weights_after(config(Walk, envs=2, steps=20, run_dir="plain")))


def test_a_resume_drops_the_steps_after_its_checkpoint_whatever_info_calls_an_iteration():
    train(config(Odd, steps=2, step_log=EVERY, checkpoint={"every": 2, "at_end": False}), 3)

    with rs.Trainer.resume("run") as trainer:
        trainer.train()
        trainer.evaluate(episodes=1)

    rows = lines("run/steps.jsonl")
    assert columns(rows, "iteration", "evaluation")[::2] == [(1, False), (2, False), (3, False), (3, True)]


class Pictures(Counter):
    observation_space = spaces.Box(-1, 1, (20_000,), np.float32)

    def reset(self, *, seed=None, options=None):
        return np.zeros(20_000, np.float32), super().reset(seed=seed)[1]

    def step(self, action):
        return np.zeros(20_000, np.float32), *super().step(action)[1:]


@pytest.mark.slow
def test_bulky_rows_get_one_warning_with_their_size():
    with pytest.warns(rs.RollscopeWarning, match="about 160 kB") as caught:
        train(config(Pictures, steps=2, step_log=EVERY), 2)

    assert len(caught) == 1


@pytest.mark.slow
def test_a_life_long_enough_to_go_to_disk_is_logged_whole():
    train(config(Counter, steps=600, env_config={"length": 2500}, step_log=EVERY), 5)

    rows = rs.load_run("run").steps_of("train-0")

    assert columns(rows, "step", "obs", "info") == [(t, [t], {"t": t + 1}) for t in range(2500)]
