"""Self-play: who sits where, what trains, the pool, and its rating."""

from collections import Counter

import pytest
from games import Highest, HunterAndPrey, always, tic_tac_toe
from toys import Walk, config, same_weights

import rollscope as rs
from rollscope.episode import state_of
from rollscope.storage.finding import find_checkpoint


def self_playing(env, *callbacks, every=1, keep=20, against_self=0.5, steps=100, **settings):
    self_play = {"every": every, "keep": keep, "against_self": against_self}
    return config(env, *callbacks, steps=steps, self_play=self_play, **settings)


def pool(run="run"):
    return [name for name in find_checkpoint(run).policy_ids if name.startswith("past:")]


class Lineups(rs.Callback):
    def __init__(self):
        self.seen = []

    def on_episode_end(self, episode):
        self.seen.append(tuple(episode.policy_for(agent) for agent in episode.agents))


def test_the_learner_takes_each_seat_against_a_copy_or_all_seats_itself():
    lineups = Lineups()

    with rs.Trainer(self_playing(Highest, lineups, steps=600)) as trainer:
        trainer.train()

    copy = "past:default@0"
    shares = {lineup: count / 600 for lineup, count in Counter(lineups.seen).items()}
    expected = {("default", "default"): 0.5, ("default", copy): 0.25, (copy, "default"): 0.25}
    assert shares == pytest.approx(expected, abs=0.06)


def test_only_the_learners_own_rows_train():
    with rs.Trainer(self_playing(Highest, against_self=0)) as trainer:
        result = trainer.train()

    assert (result["agent_steps"], result["learn/default/rows"]) == (200, 100)
    assert result["train/policy/past:default/return/count"] == 100


def test_the_learner_takes_all_three_seats_in_turn():
    lineups = Lineups()

    with rs.Trainer(self_playing(Highest, lineups, against_self=0, env_config={"agents": "abc"})) as trainer:
        trainer.train()
        trainer.train()

    assert {lineup.index("default") for lineup in lineups.seen} == {0, 1, 2}
    assert all(lineup.count("default") == 1 for lineup in lineups.seen)


def test_team_mates_are_on_the_same_side():
    lineups = Lineups()
    env_config = {"agents": "axby", "teams": ["ab", "xy"]}
    teams = {"one": ["a", "b"], "other": ["x", "y"]}

    with rs.Trainer(self_playing(Highest, lineups, against_self=0, env_config=env_config, teams=teams)) as trainer:
        trainer.train()

    assert all(a == b != x == y for a, x, b, y in lineups.seen)


def test_unequal_sides_each_get_a_pool():
    lineups = Lineups()

    with rs.Trainer(self_playing(HunterAndPrey, lineups, against_self=0)) as trainer:
        result = trainer.train()

    assert set(lineups.seen) == {("hunter", "past:prey@0"), ("past:hunter@0", "prey")}
    assert sorted(pool()) == ["past:hunter@0", "past:hunter@1", "past:prey@0", "past:prey@1"]
    assert result["self_play/prey/rating"] > 1000 > result["self_play/hunter/rating"]


def test_the_rating_is_what_the_score_against_the_first_copy_implies():
    class Strengthen(rs.Callback):
        def on_train_result(self, trainer):
            always(trainer, 2)

    settings = self_playing(Highest, Strengthen(), every=100, against_self=0, steps=1, ppo={"lr": 0})
    with rs.Trainer(settings) as trainer:
        trainer.train()

    with rs.Trainer.resume(settings, rollout={"batch_steps": 2000}) as trainer:
        rating = trainer.train()["self_play/rating"]

    # It takes 5 points of 6 from a random player, which is a lead of 280.
    assert rating == pytest.approx(1280, abs=25)


def test_copies_that_the_learner_loses_to_play_most_and_stay_longest():
    lineups = Lineups()
    with rs.Trainer(self_playing(Highest, lineups, keep=3, against_self=0, ppo={"lr": 0})) as trainer:
        for action in [0, 2, 0, 1, 1, 1, 1, 1]:
            always(trainer, action)
            trainer.train()

    rivals = Counter(name for lineup in lineups.seen[-400:] for name in lineup if name != "default")
    assert rivals.most_common(1)[0][0] == "past:default@2"
    assert len(pool()) == 3 and {"past:default@2", "past:default@8"} < set(pool())


def test_result_keys_do_not_grow_with_the_pool():
    with rs.Trainer(self_playing(Highest, keep=2)) as trainer:
        results = [trainer.train() for _ in range(6)]

    assert results[-1].keys() == results[0].keys() and results[-1]["self_play/pool"] == 2


def test_a_resumed_run_equals_an_unbroken_one():
    settings = self_playing(tic_tac_toe, keep=2, rollout={"whole_episodes": True}, stop={"iterations": 5})
    with rs.Trainer(settings.replace(run_dir="whole")) as whole:
        expected = whole.fit()
    with rs.Trainer(settings.replace(stop={"iterations": 3})) as first_part:
        first_part.fit()

    with rs.Trainer.resume("run", stop={"iterations": 5}) as resumed:
        result = resumed.fit()

    assert same_weights(resumed.get_weights(), whole.get_weights())
    assert result["self_play/rating"] == expected["self_play/rating"] and pool() == pool("whole")


def test_a_copy_can_be_loaded_and_matched():
    with rs.Trainer(self_playing(Highest)) as trainer:
        always(trainer, 0)
        trainer.train()
        always(trainer, 2)
        trainer.save()

    result = rs.match("run", {"first": rs.Frozen("run", policy="past:default@0")}, episodes=4)

    assert result["eval/match/first/score"] == 1
    assert rs.load_policy("run", "past:default@0").actor()([0.0]) == 0 and rs.load_policy("run").actor()([0.0]) == 2


def test_a_long_episode_outlives_the_copy_that_plays_it():
    with rs.Trainer(self_playing(tic_tac_toe, keep=1, against_self=0, steps=2)) as trainer:
        results = [trainer.train() for _ in range(30)]

    assert sum(len(result.episodes) for result in results) >= 6


def test_dqn_learns_by_self_play():
    settings = rs.Config(
        env=Highest, algorithm="dqn", dqn={"warmup_steps": 50, "lr": 0.01}, self_play={"every": 2}, progress=False
    )
    with rs.Trainer(settings.replace(model={"hidden": [8]}, stop={"iterations": 6})) as trainer:
        trainer.fit()

        assert trainer.actor()([0.0]) == 2


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Walk, {}, "this env has one agent"),
        (Highest, {"policies": {"a": rs.Learned(), "b": rs.Scripted(lambda obs: 0)}}, "had two such teams"),
        (Highest, {"env_config": {"agents": ["red_0", "red_1", "blue_0"]}}, "look like teams"),
    ],
)
def test_an_env_with_no_clear_rival_is_refused(env, settings, message):
    with rs.Trainer(self_playing(env, **settings)) as trainer, pytest.raises(rs.ConfigError, match=message):
        trainer.train()


def test_the_terminal_shows_the_rating_and_the_cross_table(capsys):
    with rs.Trainer(self_playing(Highest, stop={"iterations": 2}, progress=True)) as trainer:
        trainer.fit()

    printed = capsys.readouterr().out
    assert " | rating " in printed and "The pool of self-play" in printed and "default@2" in printed


class Arrivals(rs.Callback):
    """Reports which objects play as the first copy in a worker."""

    def on_episode_start(self, episode):
        for life in state_of(episode).lives:
            if life.policy == "past:default@0":
                episode.data["weights"] = life.buffer.policy.network.dense.parameters[0].item()
                life.buffer.policy.network.dense.parameters[0] = 123.0


@pytest.mark.slow
def test_a_copy_is_sent_to_a_worker_once():
    settings = self_playing(Highest, Arrivals(), every=100, against_self=0, steps=4, rollout={"workers": 1})

    with rs.Trainer(settings) as trainer:
        seen = [episode.data["weights"] for _ in range(3) for episode in trainer.train().episodes]

    # What the hook wrote into the worker's copy was never overwritten.
    assert seen[0] != 123 and seen[1:] == [123] * 11


@pytest.mark.slow
def test_workers_play_the_same_lineups():
    def ratings(workers):
        settings = self_playing(Highest, keep=2, envs=2, rollout={"workers": workers}, run_dir=f"run-{workers}")
        with rs.Trainer(settings) as trainer:
            return [trainer.train()["self_play/rating"] for _ in range(4)]

    assert ratings(2) == pytest.approx(ratings(0))
