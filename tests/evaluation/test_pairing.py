"""The trained policies and each baseline get the same episodes, or the comparison says that they did not."""

import threading

import numpy as np
import pytest
from evaluation.kit import SPREAD, GlobalRandom, zero
from toys import Walk, config, lines, train

import rollscope as rs


class OwnEntropy(Walk):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng()

    def draw(self):
        return self.rng.normal()


class SameStart(OwnEntropy):
    """Every episode starts alike, and then goes its own way."""

    def draw(self):
        noise = self.rng.normal()
        return noise if self.t > 0 else 0.0


class Uncopyable(OwnEntropy):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


class SilentlyWrongCopy(OwnEntropy):
    """Its copies get a generator of their own."""

    def __deepcopy__(self, memo):
        clone = SilentlyWrongCopy()
        clone.t = self.t
        clone.x = self.x
        return clone


@pytest.mark.parametrize(
    "env",
    [
        "CartPole-v1",
        pytest.param("LunarLander-v3", marks=pytest.mark.slow),
        pytest.param("Hopper-v5", marks=pytest.mark.slow),
        pytest.param(SPREAD, marks=pytest.mark.slow),
        GlobalRandom,
        OwnEntropy,
        SameStart,
    ],
)
@pytest.mark.parametrize("sample", [False, True])
def test_a_policy_paired_with_itself_differs_by_exactly_zero(env, sample):
    with rs.Trainer(config(env, steps=64)) as trainer:
        trainer.train()
        result = trainer.evaluate(episodes=4, sample=sample, baselines={"itself": trainer.save()})

    assert result["eval/vs/itself/paired"] == 1
    assert [result[f"eval/vs/itself/return/{stat}"] for stat in ("diff", "ci_low", "ci_high")] == [0, 0, 0]
    assert result["eval/vs/itself/return/win_rate"] == 0.5
    if env != "CartPole-v1":
        assert result["eval/return/std"] > 0


@pytest.mark.parametrize("env", [Uncopyable, SilentlyWrongCopy])
def test_an_env_that_cannot_be_repeated_is_reported_as_unpaired(env):
    with pytest.warns(rs.RollscopeWarning, match="unpaired"):
        (result,) = train(config(env, evaluation={"every": 1, "baselines": {"random": "random"}}))

    assert result["eval/vs/random/paired"] == 0
    assert "eval/vs/random/return/win_rate" not in result
    assert result["eval/vs/random/return/ci_low"] < result["eval/vs/random/return/diff"]


def test_a_baseline_that_draws_from_the_global_generator_does_not_shift_the_env():
    class IgnoresActions(GlobalRandom):
        def step(self, action):
            return super().step(1)

    evaluation = {"every": 1, "baselines": {"coin": lambda obs: np.random.randint(2)}}

    (result,) = train(config(IgnoresActions, evaluation=evaluation))

    assert result["eval/vs/coin/return/ci_high"] == 0


class LogStart(rs.Callback):
    def on_episode_start(self, episode):
        episode.log("start", episode.last_obs()[0])


def starts(records):
    return [record.metrics["start"] for record in records]


@pytest.fixture
def trainer():
    with rs.Trainer(config(Walk, LogStart(), steps=600, evaluation={"baselines": {"zero": zero}})) as trainer:
        yield trainer


def test_every_evaluation_and_baseline_gets_the_same_starts(trainer):
    trainer.train()

    first = trainer.evaluate()
    second = trainer.evaluate()

    assert first == second
    assert starts(first.episodes) == starts(second.episodes) == starts(first.baseline_episodes["zero"])


def test_the_starts_are_distinct_and_training_never_sees_them(trainer):
    training_starts = set(starts(trainer.train().episodes))

    evaluation_starts = set(starts(trainer.evaluate().episodes))

    assert len(evaluation_starts) == 10
    assert not evaluation_starts & training_starts


def test_two_evaluations_of_one_iteration_are_logged_apart(trainer):
    trainer.train()
    trainer.evaluate()
    trainer.evaluate()
    trainer.close()

    ids = {line["id"] for line in lines("run/episodes.jsonl") if line["evaluation"]}
    assert len(ids) == 20
    assert len(lines("run/metrics.jsonl")) == 1
    assert len(lines("run/evaluations.jsonl")) == 2
