"""How the lives of agents in a scene that goes on become episodes, rows and scores."""

from typing import NamedTuple

import pytest
from unity.support import AVERAGE, build, traced, trainer

import rollscope as rs

pytestmark = pytest.mark.slow

# Agent 0 lives for two steps and earns 3, then for one and earns 4. Agent 1 never ends.
LIVES = [
    {"agents": [{"id": 0, "reward": 100.0}, {"id": 1}]},
    {"agents": [{"id": 0, "reward": 1.0}, {"id": 1, "reward": 0.5}]},
    {"agents": [{"id": 0, "reward": 2.0, "done": True}, {"id": 0}]},
    {"agents": [{"id": 0, "reward": 3.0, "group_reward": 1.0, "done": True, "interrupted": True}, {"id": 0}]},
    {"agents": [{"id": 1, "reward": 0.25}]},
]


class Life(NamedTuple):
    reward: float
    length: int
    terminated: bool


def lives(result):
    return [Life(record.total_reward, record.length, record.terminated) for record in result.episodes]


def test_returns_are_reported_per_life_while_the_scene_goes_on():
    with trainer(rs.Unity(build(script=LIVES)), steps=2) as run:
        first = run.train()
        second = run.train()

    assert lives(first) == [Life(reward=3, length=2, terminated=True)]
    assert lives(second) == [Life(reward=4, length=1, terminated=False)]
    assert second["train/policy/Actor/return/mean"] == 4
    assert traced("reset") == [True]


def test_an_interrupted_life_bootstraps_from_its_last_observation_and_a_finished_one_does_not():
    rows = []

    class KeepRows(rs.Callback):
        def on_learn_start(self, batch):
            rows.extend(zip(batch.rewards.tolist(), batch.terminated.tolist(), batch.truncated.tolist(), strict=True))

    with trainer(rs.Unity(build(script=LIVES)), steps=3, callbacks=[KeepRows()]) as run:
        run.train()

    assert sorted(rows) == [(0.5, False, False), (1, False, False), (2, True, False), (4, False, True)]


def test_the_horizon_truncates_open_lives_and_resets_the_scene():
    with trainer(rs.Unity(build(script=LIVES), episode_horizon=3), steps=6) as run:
        result = run.train()

    # The life that agent 0 begins in the last step never acts, and is no episode.
    lives_of_one_scene = [
        Life(reward=3, length=2, terminated=True),
        Life(reward=4, length=1, terminated=False),
        Life(reward=0.5, length=2, terminated=False),
    ]
    assert lives(result) == lives_of_one_scene * 2
    assert len(traced("reset")) == 2


def test_the_horizon_ends_the_episode_for_hooks():
    class LogLength(rs.Callback):
        def on_episode_end(self, episode):
            episode.log("scene_steps", episode.length)

    with trainer(rs.Unity(build(script=LIVES), episode_horizon=3), steps=6, callbacks=[LogLength()]) as run:
        result = run.train()

    assert result["train/scene_steps/mean"] == 3
    assert result["train/scene_steps/count"] == 2


def test_logging_to_an_episode_that_never_ends_gives_a_warning():
    class LogToEpisode(rs.Callback):
        def on_episode_step(self, episode):
            episode.log("height", 1)

    with trainer(rs.Unity(build()), callbacks=[LogToEpisode()]) as run, pytest.warns(match=r"Use metrics\.log"):
        result = run.train()

    assert "train/height/mean" not in result


def test_a_scene_that_never_ends_logs_info_keys():
    with trainer(rs.Unity(build()), steps=200, metrics={"info_keys": ["action_mask"]}) as run:
        result = run.train()

    assert result["train/action_mask/count"] > 200


def test_a_scene_that_never_ends_numbers_its_lives_in_decimal():
    with trainer(rs.Unity(build()), steps=40) as run:
        result = run.train()

    numbers = [int(record.id.removeprefix("train-0-")) for record in result.episodes]
    assert len(numbers) > 10
    assert len(set(numbers)) == len(numbers)


def test_a_life_cannot_be_replayed():
    with trainer(rs.Unity(build(script=LIVES)), steps=2) as run:
        [record] = run.train().episodes

    with pytest.raises(rs.ConfigError, match="one agent's life"):
        rs.replay("run", record.id)


def test_a_scene_that_never_ends_forgets_agents_whose_ids_never_return():
    script = [{"agents": [{"id": tick - 1, "done": True, "reward": 1.0}, {"id": tick}]} for tick in range(101)]

    class CountAgents(rs.Callback):
        def on_episode_step(self, episode, metrics):
            metrics.log("known", len(episode.agents))

    with trainer(rs.Unity(build(script=script)), steps=10, callbacks=[CountAgents()]) as run:
        results = [run.train() for _ in range(10)]

    episode_ids = set()
    for result in results:
        assert result["train/known/max"] == 11
        assert result["train/return/sum"] == 10
        episode_ids.update(record.id for record in result.episodes)
    assert len(episode_ids) == 100


def test_evaluation_scores_each_agents_first_life_and_ends_with_the_last_of_them():
    script = [*LIVES, {"agents": [{"id": 1, "reward": 0.25, "done": True}], "stats": [["Speed", 7, AVERAGE]]}]

    with trainer(rs.Unity(build(script=script))) as run:
        result = run.evaluate(episodes=1)

    assert result["eval/return/mean"] == (3 + 1) / 2
    assert result["eval/length/mean"] == 5
    assert result["eval/policy/Actor/return/count"] == 2
    assert result["eval/Speed"] == 7
