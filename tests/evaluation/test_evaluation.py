"""Evaluation on fixed seeds, and comparisons that are truly paired."""

import random
import threading

import numpy as np
import pytest
import scipy.stats
from toys import Counter, Walk, config, frames, lines, same_weights, train, weights_after

import rollscope as rs


class GlobalRandom(Walk):
    def draw(self):
        return random.gauss(0, 1) + np.random.normal()


class OwnEntropy(Walk):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng()

    def draw(self):
        return self.rng.normal()


class SameStart(OwnEntropy):
    """Every episode starts alike, and then goes its own way."""

    def draw(self):
        return self.rng.normal() * (self.t > 0)


class Uncopyable(OwnEntropy):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


class SilentlyWrongCopy(OwnEntropy):
    def __deepcopy__(self, memo):
        twin = SilentlyWrongCopy()
        twin.t, twin.x = self.t, self.x
        return twin


SPREAD = "mpe2.simple_spread_v4:parallel_env"


@pytest.mark.parametrize(
    "env", ["CartPole-v1", "LunarLander-v3", "Hopper-v5", SPREAD, GlobalRandom, OwnEntropy, SameStart], ids=str
)
@pytest.mark.parametrize("sample", [False, True])
def test_a_policy_paired_with_itself_differs_by_exactly_zero(env, sample):
    with rs.Trainer(config(env, steps=64)) as trainer:
        trainer.train()
        result = trainer.evaluate(episodes=4, sample=sample, baselines={"itself": trainer.save()})

    figures = [result[f"eval/vs/itself/return/{name}"] for name in ("diff", "ci_low", "ci_high", "win_rate")]
    assert figures == [0, 0, 0, 0.5] and result["eval/vs/itself/paired"] == 1
    assert result["eval/return/std"] > 0 or env == "CartPole-v1"


@pytest.mark.parametrize("env", [Uncopyable, SilentlyWrongCopy])
def test_an_env_that_cannot_be_repeated_is_reported_as_unpaired(env):
    with pytest.warns(rs.RollscopeWarning, match="unpaired"):
        result = train(config(env, evaluation={"every": 1, "baselines": {"random": "random"}}))[0]

    assert result["eval/vs/random/paired"] == 0 and "eval/vs/random/return/win_rate" not in result
    assert result["eval/vs/random/return/ci_low"] < result["eval/vs/random/return/diff"]


class Lefts(rs.Callback):
    def on_episode_start(self, episode):
        episode.log("start", episode.last_obs()[0])

    def on_episode_step(self, episode):
        episode.log("lefts", episode.last_action() == 0, "sum")


def test_every_evaluation_and_baseline_gets_the_same_distinct_starts_that_training_never_sees():
    with rs.Trainer(config(Walk, Lefts(), steps=600, evaluation={"baselines": {"left": lambda obs: 0}})) as trainer:
        trained = trainer.train()
        first, second = trainer.evaluate(), trainer.evaluate()

    starts = [
        [record.metrics["start"] for record in records]
        for records in (first.episodes, second.episodes, first.baseline_episodes["left"], trained.episodes)
    ]
    assert first == second and starts[0] == starts[1] == starts[2]
    assert len(set(starts[0])) == 10 and not set(starts[0]) & set(starts[3])
    assert len({line["id"] for line in lines("run/episodes.jsonl") if line["evaluation"]}) == 20
    assert len(lines("run/metrics.jsonl")) == 1 and len(lines("run/evaluations.jsonl")) == 2


def test_the_comparison_covers_the_return_and_every_custom_metric():
    evaluation = {"episodes": 12, "baselines": {"left": lambda obs: 0, "r": "Random"}, "lower_is_better": ["lefts"]}
    with rs.Trainer(config(Walk, Lefts(), evaluation=evaluation)) as trainer:
        result = trainer.evaluate()

    ours, theirs = ([r.total_reward for r in each] for each in (result.episodes, result.baseline_episodes["left"]))
    expected = [
        np.mean(theirs),
        np.mean(ours) - np.mean(theirs),
        *scipy.stats.ttest_rel(ours, theirs).confidence_interval(),
    ]
    assert [result[f"eval/vs/left/return/{k}"] for k in ("mean", "diff", "ci_low", "ci_high")] == pytest.approx(
        expected
    )
    assert result["eval/vs/left/lefts/mean"] == 6 and result["eval/vs/left/lefts/win_rate"] > 0.5
    assert 1.5 < result["eval/vs/r/lefts/mean"] < 4.5


def test_evaluation_comes_every_n_iterations_with_its_own_env_config_and_exactly_its_episodes():
    class Varied(Counter):
        def reset(self, *, seed=None, options=None):
            self.length = self.length if not self.context.evaluation else 1 + 50 * (seed % 2)
            return super().reset(seed=seed)

    evaluation = {"every": 2, "episodes": 7, "env_config": {"truncate": True}}
    results = train(config(Varied, envs=2, evaluation=evaluation, rollout={"workers": 2}), 3)

    assert ["eval/length/mean" in result for result in results] == [False, True, False]
    records = results[1].evaluation.episodes
    assert [(each.seed, each.length, each.worker_index) for each in records] == [
        (seed, 1 + 50 * (seed % 2), 1 + seed % 2) for seed in range(7)
    ]
    assert not any(each.terminated for each in records) and results[-1]["episodes"] == 6


@pytest.mark.parametrize("env", [Walk, GlobalRandom])
def test_evaluation_and_video_leave_the_trained_weights_unchanged(env):
    evaluation = {
        "every": 1,
        "sample": True,
        "baselines": {"r": "random"},
        "function": lambda _: {"x": random.random()},
    }
    plain = weights_after(config(env, steps=50, run_dir="plain"), 3)
    for source in ("evaluation", "training"):
        busy = config(env, steps=50, run_dir=source, evaluation=evaluation, video={"every": 1, "source": source})

        assert same_weights(plain, weights_after(busy, 3))


def test_a_step_limit_catches_an_episode_that_never_ends():
    with pytest.warns(rs.RollscopeWarning, match="max_steps"):
        result = train(
            config(Counter, env_config={"length": -1}, evaluation={"every": 1, "episodes": 1, "max_steps": 2500})
        )

    assert result[0]["eval/length/mean"] == 2500


def test_a_baseline_plays_only_the_chosen_agents():
    class Stillness(rs.Callback):
        def on_episode_end(self, episode):
            for agent in episode.agents:
                episode.log(f"still/{agent}", not any(episode.history(agent).actions))

    evaluation = {"episodes": 2, "sample": True, "baselines": {"idle": lambda obs: 0}, "baseline_agents": ["agent_1"]}
    with rs.Trainer(config(SPREAD, Stillness(), evaluation=evaluation)) as trainer:
        result = trainer.evaluate()

    assert [result[f"eval/vs/idle/still/agent_{index}/mean"] for index in range(3)] == [0, 1, 0]
    assert "eval/vs/idle/agent/agent_1/return/diff" in result


def test_an_evaluation_function_gets_an_env_an_actor_and_a_video():
    def mine(trainer):
        env, actor, over = trainer.make_env(render=True), trainer.actor(), False
        obs, _ = env.reset(seed=0)
        with trainer.metrics.open_video("mine") as video:
            while not over:
                obs, _, over, _, _ = env.step(actor(obs))
                video.add(env.render())
        return {"steps": env.t, "deep": {"score": np.float32(2)}}

    evaluation = {"every": 1, "episodes": 0, "function": mine, "env_config": {"length": 3}}
    result = train(config(Counter, evaluation=evaluation, checkpoint={"best_by": "eval/deep/score"}))[0]

    assert (result["eval/steps"], result["eval/deep/score"]) == (3, 2) and "eval/return/mean" not in result
    assert result.media[0].key == "eval/mine" and len(frames(result.media[0].path)) == 3


def test_a_saved_run_evaluates_as_its_trainer_did_and_its_logs_are_untouched():
    with rs.Trainer(config(Walk, metrics={"info_keys": ["x"]}, evaluation={"baselines": {"r": "random"}})) as trainer:
        trainer.train()
        expected = trainer.evaluate(episodes=5)
    before = lines("run/episodes.jsonl")

    assert rs.evaluate("run", episodes=5) == expected and "eval/vs/r/x/diff" in expected
    assert lines("run/episodes.jsonl") == before


def test_a_wrong_baseline_is_refused():
    train(config("CartPole-v1", run_dir="other"))

    with pytest.raises(rs.ConfigError, match="is not 'random', a function"):
        rs.Trainer(config(Walk, evaluation={"baselines": {"x": "rnadom"}}))
    with pytest.raises(rs.ConfigError, match="The baseline observes"):
        train(config(Walk, evaluation={"every": 1, "baselines": {"x": "other"}}))


def test_a_baseline_that_draws_from_the_global_generator_does_not_shift_the_env():
    class Noise(GlobalRandom):
        def step(self, action):
            return super().step(1)

    class Mine(rs.Callback):
        def on_episode_end(self, episode):
            episode.log("mine", episode.policy_for() == "default")

    evaluation = {"every": 1, "baselines": {"coin": lambda obs: np.random.randint(2)}}
    result = train(config(Noise, Mine(), evaluation=evaluation))[0]

    assert (result["eval/vs/coin/return/ci_high"], result["eval/vs/coin/mine/mean"]) == (0, 1)


def test_the_evaluations_env_config_is_merged_table_by_table_and_replays_remember_it():
    def make(sim):
        return Walk(**sim)

    with rs.Trainer(config(make, env_config={"sim": {"length": 3, "centre": 0}})) as trainer:
        (record,) = trainer.evaluate(episodes=1, env_config={"sim": {"centre": 9}}).episodes

    assert record.length == 3 and rs.replay("run", record.id, env=make).total_reward == record.total_reward


def test_summed_metrics_are_compared_by_their_sums_and_count_as_zero_where_never_logged():
    class Hits(rs.Callback):
        def on_episode_step(self, episode, metrics):
            if episode.last_action():
                metrics.log("pooled", 1, reduce="sum")
                episode.log("folded", 1, reduce="sum")

    with rs.Trainer(config(Walk, Hits)) as trainer:
        trainer.set_weights("default", {"policy_head.bias": np.array([99.0, 0.0])})
        result = trainer.evaluate(episodes=3, baselines={"always": lambda obs: 1})

    for name in ("pooled", "folded"):
        assert [result[f"eval/vs/always/{name}/{key}"] for key in ("trained_mean", "mean", "diff")] == [0, 6, -6]
