"""Envs that remember earlier episodes, seed themselves, are costly to make, or can exist only once."""

from pathlib import Path

import numpy as np
import pytest
from evaluation.kit import zero
from toys import Counter, Walk, config, frames, lines, told, train, vector

import rollscope as rs


class TaskList(Counter):
    """Each reset moves on to the next of 25 tasks, which pay their number and look alike."""

    task = -1

    def reset(self, **arguments):
        self.task = (self.task + 1) % 25
        return super().reset(**arguments)

    def step(self, action):
        return vector(0), self.task, True, False, {}


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_list_of_tasks_is_played_from_its_start_by_policy_and_baseline_in_every_evaluation(workers):
    evaluation = {"every": 1, "baselines": {"zero": zero}}

    results = train(config(TaskList, envs=2, evaluation=evaluation, rollout={"workers": workers}), 2)

    for result in results:
        assert result["eval/return/mean"] == np.mean(range(10))
        assert result["eval/vs/zero/return/mean"] == np.mean(range(10))


@pytest.mark.parametrize(
    "seed_from",
    [
        pytest.param(lambda context: 42, id="constant"),
        pytest.param(lambda context: context.seed, id="launch_seed"),
        pytest.param(lambda context: context.env_index, id="env_index"),
        pytest.param(lambda context: np.random.randint(99999), id="global_generator"),
    ],
)
def test_an_env_that_seeds_itself_gives_distinct_episodes_and_the_same_ones_each_time(seed_from):
    class IgnoresResetSeed(Walk):
        def __init__(self, context):
            super().__init__()
            self.rng = np.random.default_rng(seed_from(context))

        def draw(self):
            return self.rng.normal()

    with rs.Trainer(config(IgnoresResetSeed, evaluation={"baselines": {"zero": zero}})) as trainer:
        first = trainer.evaluate()
        second = trainer.evaluate()

    assert len({record.total_reward for record in first.episodes}) == 10
    assert first["eval/vs/zero/return/count"] == 10
    assert first["eval/vs/zero/paired"] == 1
    assert first == second


def test_a_world_that_is_drawn_when_the_env_is_made_differs_between_episodes():
    class World(Walk):
        def __init__(self, context):
            super().__init__(length=2 + context.seed % 5)

    (result,) = train(config(World, evaluation={"every": 1}))

    assert result["eval/length/mean"] == np.mean([2, 3, 4, 5, 6])


@pytest.mark.slow
def test_a_costly_simulator_is_built_twice_and_a_fixed_baseline_plays_each_episode_once():
    in_evaluation = {"builds": 0, "steps": 0}

    class Costly(Walk):
        def __init__(self, context):
            super().__init__(length=100)
            self.is_evaluation = context.evaluation
            if self.is_evaluation:
                in_evaluation["builds"] += 1

        def step(self, action):
            if self.is_evaluation:
                in_evaluation["steps"] += 1
            return super().step(action)

    results = train(config(Costly, evaluation={"every": 1, "baselines": {"zero": zero}}), 5)

    # Five times ten episodes, the baseline's ten, and the probe's three with its three single steps.
    expected_steps = (5 * 10 + 10 + 3) * 100 + 3
    assert in_evaluation == {"builds": 2, "steps": expected_steps}
    assert results[-1]["eval_env_steps"] == expected_steps
    assert len({result["eval/vs/zero/return/mean"] for result in results}) == 1


SIMULATOR = {"clock": 0}


class OnePerProcess(Counter):
    """Its state is the module's, as with libsumo."""

    def reset(self, **arguments):
        SIMULATOR["clock"] = 0
        return super().reset(**arguments)

    def step(self, action):
        SIMULATOR["clock"] += 1
        return vector(SIMULATOR["clock"]), 1.0, SIMULATOR["clock"] >= 8, False, {}


def test_a_simulator_that_a_process_has_once_is_refused_with_two_cures():
    with pytest.raises(rs.ConfigError, match=r"rollout\.remote_envs.*evaluation\.envs = 'training'"):
        train(config(OnePerProcess, evaluation={"every": 1}))


@pytest.mark.parametrize(
    "cure",
    [pytest.param({"rollout": {"remote_envs": True}}, marks=pytest.mark.slow), {"evaluation": {"envs": "training"}}],
    ids=str,
)
def test_either_cure_keeps_the_episodes_of_such_a_simulator_whole(cure):
    train(config(OnePerProcess, evaluation={"every": 1}).replace(**cure), 3)

    assert {line["length"] for line in lines("run/episodes.jsonl")} == {8}


class OnlyOne(Walk):
    """Only one can be open, in any process."""

    def __init__(self):
        super().__init__()
        Path("in_use").touch(exist_ok=False)

    def close(self):
        Path("in_use").unlink()


@pytest.mark.slow
@pytest.mark.parametrize("rollout", [{}, {"workers": 1}, {"remote_envs": True}], ids=str)
def test_a_lone_env_is_evaluated_in_the_training_one_with_baselines_and_video(rollout):
    evaluation = {"every": 1, "episodes": 2, "envs": "training", "baselines": {"zero": zero}}

    results = train(config(OnlyOne, evaluation=evaluation, video={"every": 2}, rollout=rollout), 3)

    assert [result["env_steps"] for result in results] == [10, 20, 30]
    assert [result["eval/vs/zero/paired"] for result in results] == [1, 1, 1]
    assert {line["length"] for line in lines("run/episodes.jsonl")} == {6}
    assert len(frames(results[1].media[0].path)) == 7
    assert rs.evaluate("run")["eval/return/mean"] == results[-1]["eval/return/mean"]


def test_a_second_copy_that_cannot_be_made_names_the_cure():
    with pytest.raises(FileExistsError) as caught:
        train(config(OnlyOne, evaluation={"every": 1}))

    assert "evaluation.envs = 'training'" in told(caught.value)
