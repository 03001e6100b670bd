"""`rs.replay`: playing a past episode again from its seed and actions."""

from pathlib import Path

import numpy as np
import pytest
from toys import Counter, Scripted, Walk, config, frames, lines, train

import rollscope as rs


@pytest.mark.slow
@pytest.mark.parametrize(("env", "workers"), [("CartPole-v1", 2), ("Pendulum-v1", 0), (Walk, 0)])
def test_the_worst_the_best_and_a_named_episode_replay_to_their_logged_returns(env, workers):
    rollout = {"workers": workers, "max_episode_steps": 25}
    train(config(env, envs=2, steps=14, rollout=rollout, evaluation={"every": 4, "episodes": 1}), 8)
    returns = [line["return"] for line in lines("run/episodes.jsonl")]

    for name, logged_return in {"worst": min(returns), "best": max(returns), "eval-8-0": returns[-1]}.items():
        replayed = rs.replay("run", name, video={"scale": 0.2})

        assert replayed.total_reward == logged_return
        assert len(frames(replayed.video)) == replayed.length + 1


def test_every_episode_of_a_multi_agent_env_replays_if_all_are_kept():
    class Visible(Scripted):
        def render(self):
            return np.eye(8)

    # Each step is (observed, rewards, terminated, truncated).
    script = [
        (["a", "b"], {}, [], []),
        ([], {"a": 1}, ["b"], []),
        (["b", "c"], {}, [], []),
        (["a"], {}, ["c"], []),
        ([], {"c": 2}, [], ["__all__"]),
    ]
    train(config(Visible, steps=3, env_config={"script": script}, replay={"keep": "all"}), 6)

    returns = [rs.replay("run", line["id"], env=Visible).total_reward for line in lines("run/episodes.jsonl")]

    assert returns == [3, 3, 3, 3]


def test_the_evaluations_env_config_is_merged_table_by_table_and_replays_remember_it():
    def make(sim):
        return Walk(**sim)

    with rs.Trainer(config(make, env_config={"sim": {"length": 3, "centre": 0}})) as trainer:
        (record,) = trainer.evaluate(episodes=1, env_config={"sim": {"centre": 9}}).episodes

    assert record.length == 3
    assert rs.replay("run", record.id, env=make).total_reward == record.total_reward


def test_a_replay_is_refused_if_the_env_does_not_repeat():
    class Unseeded(Walk):
        def draw(self):
            return np.random.default_rng().normal()

    train(config(Unseeded, steps=60))

    with pytest.raises(rs.EnvError, match="does not repeat"):
        rs.replay("run", "worst", env=Unseeded)
    assert not list(Path("run/videos").glob("*.mp4"))


def test_a_replay_is_refused_if_the_episode_was_not_kept():
    train(config(Walk, steps=60))
    not_kept = next(line["id"] for line in lines("run/episodes.jsonl") if not line["replayable"])

    with pytest.raises(rs.ConfigError, match="were not kept"):
        rs.replay("run", not_kept)
    assert not list(Path("run/videos").glob("*.mp4"))


def test_the_replay_of_a_discarded_episode_is_moved_aside():
    with rs.Trainer(config(Counter, steps=5)) as trainer:
        trainer.train()
        saved = trainer.save("first")
        trainer.train()
        kept = rs.replay("run", "train-0").video
        discarded = rs.replay("run", "train-1").video
        trainer.load(saved)
        trainer.train()

    assert kept.exists()
    assert not discarded.exists()
    assert len(list(Path("run/discarded/videos").glob("*-replay-train-1.mp4"))) == 1
