"""Evaluation measures what was asked, at little cost, and disturbs nothing."""

import itertools
import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from toys import BOX, TWO, Counter, Walk, config, frames, kept, lines, told, train, vector

import rollscope as rs
from rollscope.cli import main
from rollscope.evaluation import intervals
from rollscope.loggers import text


def zero(obs):
    return 0


class Market(Walk):
    def __init__(self, split="train", fee=0):
        super().__init__(length=1)
        self.pay = {"train": 10, "val": 20, "test": 30}[split] - fee

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.pay, *rest


def test_arguments_beat_the_runs_own_changes_for_evaluation():
    train(config(Market, evaluation={"env_config": {"split": "val", "fee": 1}}))

    assert rs.evaluate("run")["eval/return/mean"] == 19
    assert rs.evaluate("run", env_config={"split": "test"})["eval/return/mean"] == 29


def test_a_checkpoint_that_evaluation_picked_is_scored_on_unseen_seeds_and_each_seed_gives_others():
    result = train(config(Walk, evaluation={"every": 1}, checkpoint={"best_by": "eval/return/mean"}))[0]

    evaluations = [result.evaluation, rs.evaluate("run"), *(rs.evaluate("run", seed=seed) for seed in range(3))]
    assert len({record.seed for each in evaluations for record in each.episodes}) == 50
    assert [record.seed for record in rs.evaluate("run", evaluation={"seed": 0}).episodes] == list(range(10))


def test_suites_are_scored_compared_ranked_logged_and_replayed_by_name():
    evaluation = {"every": 1, "episodes": 3, "suites": {"test": {"split": "test"}}, "baselines": {"zero": zero}}
    result = train(config(Market, evaluation=evaluation, checkpoint={"best_by": "eval/test/return/mean"}))[0]

    assert [result[f"eval/{key}"] for key in ("return/mean", "test/return/mean", "test/vs/zero/return/mean")] == [
        10,
        30,
        30,
    ]
    assert [line.get("suite") for line in lines("run/episodes.jsonl") if line["evaluation"]] == [None] * 3 + [
        "test"
    ] * 3
    assert rs.replay("run", "eval-1-test-2").total_reward == 30 and "against zero in test" in text.comparisons(result)
    assert rs.evaluate("run")["eval/test/return/count"] == 3


def test_a_misspelt_argument_of_a_suite_is_refused_before_training():
    with pytest.raises(rs.ConfigError, match="env_config has 'spilt'"):
        rs.Trainer(config(Market, evaluation={"every": 99, "suites": {"test": {"spilt": "test"}}}))


def test_the_command_keeps_its_result_and_other_settings_are_shown_apart():
    train(config(Market))
    assert main(["evaluate", "run"]) == main(["evaluate", "run", "--env-config.split", "test"]) == 0

    page = rs.write_report("run").read_text()

    (run,) = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])["runs"]
    assert run["evaluated"]["mean"] == 10
    assert [(each["changes"], each["mean"]) for each in run["apart"]] == [("env_config.split = 'test'", 30)]


class TaskList(Counter):
    """Each reset moves on to the next of 25 tasks, which pay their number and look alike."""

    task = -1

    def reset(self, **arguments):
        self.task = (self.task + 1) % 25
        return super().reset(**arguments)

    def step(self, action):
        return vector(0), self.task, True, False, {}


@pytest.mark.parametrize("workers", [0, 2])
def test_a_list_of_tasks_is_played_from_its_start_by_every_player_in_every_evaluation(workers):
    evaluation = {"every": 1, "baselines": {"zero": zero}}

    for result in train(config(TaskList, envs=2, evaluation=evaluation, rollout={"workers": workers}), 2):
        assert (result["eval/return/mean"], result["eval/vs/zero/return/mean"]) == (4.5, 4.5)


class OwnSeed(Walk):
    """It ignores the seed of its reset."""

    def __init__(self, context):
        super().__init__()
        self.rng = np.random.default_rng(self.seed_from(context))

    def draw(self):
        return self.rng.normal()


@pytest.mark.parametrize(
    "seed_from", [lambda c: 42, lambda c: c.seed, lambda c: c.env_index, lambda c: np.random.randint(99999)]
)
def test_an_env_that_seeds_itself_gives_distinct_episodes_and_the_same_ones_each_time(seed_from):
    env = type("Mine", (OwnSeed,), {"seed_from": staticmethod(seed_from)})
    with rs.Trainer(config(env, evaluation={"baselines": {"zero": zero}})) as trainer:
        first, second = trainer.evaluate(), trainer.evaluate()

    assert len({record.total_reward for record in first.episodes}) == 10 == first["eval/vs/zero/return/count"]
    assert first == second and first["eval/vs/zero/paired"] == 1


def test_a_world_that_is_drawn_when_the_env_is_made_differs_between_episodes():
    class World(Walk):
        def __init__(self, context):
            super().__init__(length=2 + context.seed % 5)

    assert train(config(World, evaluation={"every": 1}))[0]["eval/length/mean"] == 4


def test_one_episode_that_is_played_ten_times_counts_as_one_and_has_no_interval():
    result = train(config(Counter, evaluation={"every": 1, "baselines": {"zero": zero}}))[0]

    assert (result["eval/return/count"], result["eval/vs/zero/return/count"]) == (1, 1)
    assert "eval/vs/zero/return/ci_low" not in result and "count as one" in text.scores(result.evaluation)


def test_a_costly_simulator_is_built_twice_and_a_fixed_baseline_plays_each_episode_once():
    built, steps = [], []

    class Costly(Walk):
        def __init__(self, context):
            super().__init__(length=100)
            self.is_evaluation = context.evaluation
            built.append(self.is_evaluation)

        def step(self, action):
            steps.append(self.is_evaluation)
            return super().step(action)

    results = train(config(Costly, evaluation={"every": 1, "baselines": {"zero": zero}}), 5)

    # Five times ten episodes, the baseline's ten, and the probe's three with its three single steps.
    assert (sum(built), sum(steps), results[-1]["eval_env_steps"]) == (2, 6303, 6303)
    assert len({result["eval/vs/zero/return/mean"] for result in results}) == 1


def test_a_curriculum_reaches_the_evaluation_and_its_baseline():
    class Curriculum(rs.Callback):
        length = 2

        def on_env_created(self, env):
            env.length = self.length

        def on_train_result(self):
            self.length += 1

    results = train(config(Walk, Curriculum(), evaluation={"every": 1, "baselines": {"zero": zero}}), 3)

    assert [(each["eval/length/mean"], each["eval/vs/zero/length/mean"]) for each in results] == [
        (2, 2),
        (3, 3),
        (4, 4),
    ]


SIMULATOR = {"clock": 0}


class Junction(Counter):
    """Its state is the module's, as with libsumo."""

    def reset(self, **arguments):
        SIMULATOR["clock"] = 0
        return super().reset(**arguments)

    def step(self, action):
        SIMULATOR["clock"] += 1
        return vector(SIMULATOR["clock"]), 1.0, SIMULATOR["clock"] >= 8, False, {}


def test_a_simulator_that_a_process_has_once_is_refused_with_two_cures_that_work():
    with pytest.raises(rs.ConfigError, match=r"rollout\.remote_envs.*evaluation\.envs = 'training'"):
        train(config(Junction, evaluation={"every": 1}))

    for name, cure in (("rollout", {"remote_envs": True}), ("evaluation", {"envs": "training"})):
        train(config(Junction, evaluation={"every": 1}, run_dir=name).replace(**{name: cure}), 3)
        assert {line["length"] for line in lines(f"{name}/episodes.jsonl")} == {8}


class Rig(Walk):
    """Only one can be open."""

    def __init__(self):
        super().__init__()
        Path("seat").touch(exist_ok=False)

    def close(self):
        Path("seat").unlink()


@pytest.mark.parametrize("rollout", [{}, {"workers": 1}, {"remote_envs": True}], ids=str)
def test_a_lone_env_is_evaluated_in_the_training_one_with_baselines_and_video(rollout):
    evaluation = {"every": 1, "episodes": 2, "envs": "training", "baselines": {"zero": zero}}
    results = train(config(Rig, evaluation=evaluation, video={"every": 2}, rollout=rollout), 3)

    assert [(each["env_steps"], each["eval/vs/zero/paired"]) for each in results] == [(10, 1), (20, 1), (30, 1)]
    assert {line["length"] for line in lines("run/episodes.jsonl")} == {6} and len(
        frames(results[1].media[0].path)
    ) == 7
    assert rs.evaluate("run")["eval/return/mean"] == results[-1]["eval/return/mean"]


def test_a_second_copy_that_cannot_be_made_names_the_cure():
    with pytest.raises(FileExistsError) as caught:
        train(config(Rig, evaluation={"every": 1}))

    assert "evaluation.envs = 'training'" in told(caught.value)


@pytest.mark.parametrize("is_paired", [True, False])
@pytest.mark.parametrize("episodes", [5, 10, 20])
def test_the_interval_on_success_rates_holds_the_truth_nine_times_in_ten_or_more(is_paired, episodes):
    for ours, theirs in itertools.product([0.03, 0.3, 0.5, 0.9, 0.97], [0, 0.1, 0.5, 0.95]):
        rng, covered = np.random.default_rng(0), 0
        for _ in range(200):
            trained, baseline = (rng.random((2, episodes)) < [[ours], [theirs]]).astype(float).tolist()
            found = intervals.paired(trained, baseline, False) if is_paired else intervals.unpaired(trained, baseline)
            covered += found["ci_low"] <= ours - theirs <= found["ci_high"]

        assert covered >= 180, (ours, theirs)


def test_the_interval_on_wins_and_losses_is_bonett_and_prices_in_any_unit():
    wins, losses, count = 7, 1, 10
    won, lost = (wins + 1) / (count + 2), (losses + 1) / (count + 2)
    reach = scipy.stats.norm.ppf(0.975) * math.sqrt((won + lost - (won - lost) ** 2) / (count + 2))

    found = intervals.paired([50] * 7 + [0, 0, 50], [0] * 7 + [50, 0, 50], False)

    assert (found["ci_low"], found["ci_high"]) == pytest.approx((50 * (won - lost - reach), 50 * (won - lost + reach)))


def test_a_score_with_dropped_episodes_is_counted_and_neither_ranks_nor_stops():
    class Cursed(Walk):
        def reset(self, *, seed=None, options=None):
            assert seed != 2
            return super().reset(seed=seed)

    stop = {"metric": "eval/length/mean", "at": 1, "iterations": 3}
    settings = config(Cursed, evaluation={"every": 1}, rollout={"max_restarts": 9}, stop=stop)
    with (
        pytest.warns(rs.RollscopeWarning, match="failed twice"),
        rs.Trainer(settings.replace(checkpoint={"best_by": "eval/return/mean"})) as trainer,
    ):
        result = trainer.fit()

    assert (result["eval/dropped"], result["eval/return/count"], kept()) == (1, 9, [3])


def test_a_metric_with_nan_is_counted_and_ranks_nothing():
    class Time(rs.Callback):
        def on_episode_end(self, episode):
            episode.log("time", math.nan if episode.evaluation and episode.seed < 3 else -episode.iteration)

    with pytest.warns(rs.RollscopeWarning, match="'time' was given NaN"):
        results = train(config(Walk, Time(), evaluation={"every": 1}, checkpoint={"best_by": "eval/time/mean"}), 2)

    assert (results[-1]["eval/time/dropped"], results[-1]["eval/time/count"], kept()) == (3, 7, [2])


def test_episodes_that_are_cut_off_are_counted_and_those_that_end_at_the_limit_are_not():
    with rs.Trainer(config(Counter, env_config={"truncate": True})) as trainer:
        assert trainer.evaluate(max_steps=5)["eval/cut_off"] == 0
        with pytest.warns(rs.RollscopeWarning, match="max_steps"):
            assert trainer.evaluate(max_steps=4)["eval/cut_off"] == 10


class Crashes(rs.Callback):
    def on_episode_step(self, episode):
        episode.log("crashes", episode.last_action(), "sum")


@pytest.mark.parametrize(
    ("evaluation", "message"),
    [
        ({"baselines": {"zero": zero}, "baseline_agents": ["nobody"]}, "'zero' played no agent"),
        ({"lower_is_better": ["crashs"]}, "Did you mean 'crashes'"),
        ({"higher_is_better": ["Crashes"]}, "Did you mean 'crashes'"),
    ],
)
def test_a_comparison_that_cannot_mean_what_was_asked_is_refused(evaluation, message):
    with pytest.raises(rs.ConfigError, match=message):
        train(config(Walk, Crashes(), evaluation={"every": 1, **evaluation}))


@pytest.mark.parametrize(("declared", "wins"), [("lower_is_better", "100%"), ("higher_is_better", "0%"), (None, "-")])
def test_a_metric_gets_a_verdict_only_once_its_direction_is_stated(declared, wins):
    with rs.Trainer(config(Walk, Crashes())) as trainer:
        trainer.set_weights(None, {"policy_head.bias": vector(9, -9)})
        result = trainer.evaluate(baselines={"one": lambda obs: 1}, **({declared: ["crashes"]} if declared else {}))

    table = text.comparisons(result)
    assert re.search(r"^crashes .* (\S+)$", table, re.MULTILINE)[1] == wins
    assert ("evaluation.lower_is_better" in table) == (declared is None)


def test_a_frozen_baseline_that_asks_to_sample_does():
    with rs.Trainer(config(Walk, Crashes())) as trainer:
        trainer.set_weights(None, {"policy_head.bias": vector(0.5, 0)})
        saved = trainer.save("saved")
        result = trainer.evaluate(baselines={"greedy": rs.Frozen(saved), "sampling": rs.Frozen(saved, sample=True)})

    assert result["eval/vs/greedy/crashes/mean"] == 0 and 1 < result["eval/vs/sampling/crashes/mean"] < 4


@pytest.mark.parametrize(("key", "always"), [("is_success", True), ("success", True), ("success", False)])
def test_an_envs_word_on_success_gives_a_success_rate(key, always):
    class Goal(Walk):
        def reset(self, *, seed=None, options=None):
            self.is_won = seed % 2 == 0
            return super().reset(seed=seed)

        def step(self, action):
            obs, reward, over, *_ = super().step(action)
            won = over and self.is_won
            return obs, reward, over, False, {key: np.bool_(won)} if won or always else {}

    info_keys = [key] if always else []
    evaluation = {"every": 1, "baselines": {"zero": zero}}
    result = train(config(Goal, steps=60, evaluation=evaluation, metrics={"info_keys": info_keys}))[0]

    assert result["train/success/mean"] == np.mean([record.seed % 2 == 0 for record in result.episodes])
    assert result["eval/success/mean"] == result[f"eval/{key}/mean"] == result["eval/vs/zero/success/mean"] == 0.5


def test_the_agents_1_and_text_1_have_returns_of_their_own():
    class Twins:
        observation_space, action_space = BOX, TWO

        def reset(self, seed=None):
            return {1: vector(0), "1": vector(0)}, {}

        def step(self, actions):
            return {}, {1: 2.0, "1": 3.0}, {"__all__": True}, {}, {}

    result = train(config(Twins))[0]

    assert lines("run/episodes.jsonl")[0]["returns"] == {"1 (int)": 2, "1": 3}
    assert (result["train/agent/1 (int)/return/mean"], result["train/agent/1/return/mean"]) == (2, 3)
