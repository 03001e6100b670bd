"""Matches and self-play where they meet the step log, baselines, fixed team-mates and the command line."""

import json

import pytest
from games import Highest, HunterAndPrey, always, any_pick, high, low, saved_run
from toys import command, config, lines

import rollscope as rs
from rollscope.cli.setting_flag import SettingFlag

TWO_TEAMS = {"agents": ["red_0", "blue_0", "red_1", "blue_1"], "teams": [["red_0", "red_1"], ["blue_0", "blue_1"]]}


class SharedReward(Highest):
    def step(self, actions):
        obs, _, *rest = super().step(actions)
        return obs, dict.fromkeys(actions, self.rng.normal()), *rest


class FirstSeatIsStronger(Highest):
    def strengths(self, actions):
        return [actions["a"] + 1.5, actions["b"]]


class LogsScore(rs.Callback):
    def on_episode_end(self, episode):
        episode.log("score", 77)


def test_the_step_log_takes_the_games_of_every_nth_seed():
    evaluation = {"every": 1, "episodes": 8, "opponents": {"low": low}}
    with rs.Trainer(config(Highest, steps=8, step_log={"every": 2}, evaluation=evaluation)) as trainer:
        trainer.train()

    games = {row["episode"] for row in lines("run/steps.jsonl") if "-v-" in row["episode"]}
    assert games == {f"eval-1-v-low-{seed}-seat{seat}" for seed in (0, 2) for seat in (1, 2)}


@pytest.mark.parametrize(
    "settings",
    [
        {"evaluation": {"baselines": {"x": high}, "opponents": {"x": low}}},
        {"imitate": {"source": high}, "evaluation": {"opponents": {"source": low}}},
    ],
)
def test_two_players_cannot_share_a_name(settings):
    with pytest.raises(rs.ConfigError, match="Rename it"):
        rs.Trainer(config(Highest, **settings))


def test_fixed_team_mates_stay_on_both_sides():
    seen = set()

    class Lineups(rs.Callback):
        def on_episode_end(self, episode):
            seen.add(tuple(episode.policy_for(agent) for agent in episode.agents))

    settings = config(
        Highest,
        Lineups(),
        env_config=TWO_TEAMS,
        teams={"red": ["red_*"], "blue": ["blue_*"]},
        policies={"main": rs.Learned(), "helper": rs.Scripted(lambda obs, agent: 2 * agent.startswith("red"))},
        policy_for=lambda agent: "main" if agent.endswith("1") else "helper",
    )
    with rs.Trainer(settings) as trainer:
        trainer.train()
        always(trainer, 1, "main")
        result = trainer.evaluate(episodes=4, opponents={"low": low})

    # Red's helper is worth 2 and blue's nothing, so red wins whoever plays the other role.
    assert (result["eval/match/low/seat/1/score"], result["eval/match/low/seat/2/score"]) == (1, 0)
    assert ("helper", "helper", "main", "opponent:low/main") in seen


def test_equal_opponents_who_know_one_role_are_rated_alike():
    run = saved_run(FirstSeatIsStronger, action=0)

    result = rs.match(run, dict.fromkeys("xyz", low), episodes=6, evaluation={"seats": ["a"]})

    assert [result[f"eval/match/{name}/rating"] for name in "yz"] == pytest.approx([result["eval/match/x/rating"]] * 2)


def test_the_advantage_of_a_role_is_not_rated_as_progress():
    policies = {"a": rs.Learned(), "b": rs.Learned()}
    settings = config(FirstSeatIsStronger, steps=400, policies=policies, self_play={"every": 1}, ppo={"lr": 1e-12})
    with rs.Trainer(settings) as trainer:
        results = [trainer.train() for _ in range(8)]

    # With random picks `a` wins 8 games of 9, which is a lead of 361.
    for result in results:
        assert result["self_play/rating"] == pytest.approx(1000, abs=90)
        assert result["self_play/a/rating"] - result["self_play/b/rating"] == pytest.approx(361, abs=200)


def test_a_shared_reward_is_pointed_out_as_no_game():
    with rs.Trainer(config(SharedReward, steps=40, self_play={"every": 1})) as trainer:
        with pytest.warns(rs.RollscopeWarning, match="leave self_play out"):
            trainer.train()
        trainer.save()
    with pytest.warns(rs.RollscopeWarning, match="evaluation.baselines"):
        rs.match("run", {"any": any_pick}, episodes=10)


def test_the_return_of_a_policy_that_plays_every_side_cannot_rank():
    best_by = {"best_by": "eval/policy/default/return/mean"}
    settings = config(Highest, steps=40, evaluation={"every": 1}, checkpoint=best_by)
    with rs.Trainer(settings) as trainer, pytest.raises(rs.ConfigError, match="always 0"):
        trainer.train()


def test_a_hooks_metric_may_be_called_score():
    result = rs.match(saved_run(Highest, action=1), {"low": low}, episodes=4, callbacks=[LogsScore()])

    assert (result["eval/match/low/metrics/score"], result["eval/match/low/score"]) == (77, 1)


def test_a_match_follows_the_evaluation_settings_that_it_is_given():
    run = saved_run(Highest, action=1)

    result = rs.match(run, {"low": low}, evaluation={"episodes": 6, "opponents": {"high": high}})

    assert (result["eval/match/low/games"], result["eval/match/high/games"]) == (6, 6)


def test_self_play_settings_need_every():
    with pytest.raises(rs.ConfigError, match=r"self_play\.every"):
        rs.Config(env=Highest, self_play={"keep": 3})


def test_the_command_takes_a_past_copy_as_opponent():
    with rs.Trainer(config(Highest, steps=20, self_play={"every": 1})) as trainer:
        trainer.train()
        always(trainer, 2)
        trainer.save()

    done = command("match run past:default@0 --json")

    assert json.loads(done.stdout)["eval/match/default@0/losses"] == 0


def test_an_opponent_with_a_policy_for_each_agent_meets_a_shared_policy():
    with rs.Trainer(config(Highest, run_dir="two", policies={"a": rs.Learned(), "b": rs.Learned()})) as trainer:
        always(trainer, 0, "a")
        always(trainer, 2, "b")
        trainer.save()

    result = rs.match(saved_run(Highest, action=1), {"two": "two"}, episodes=4)

    assert (result["eval/match/two/seat/1/score"], result["eval/match/two/seat/2/score"]) == (0, 1)


def test_a_policy_that_init_from_leaves_out_is_named():
    with rs.Trainer(config(HunterAndPrey, policies={"hunter": rs.Learned(), "prey": rs.Learned()})) as trainer:
        trainer.save()
    policies = {"hunter": rs.Learned(), "prey": rs.Scripted(low)}

    with pytest.warns(rs.RollscopeWarning, match="also holds prey"):
        rs.Trainer(config(HunterAndPrey, run_dir="next", init_from="run", policies=policies)).close()


@pytest.mark.parametrize(("words", "critic"), [("state", "state"), ("own", "own"), ('["state"]', ("state",))])
def test_the_critic_flag_tells_a_word_from_a_field(words, critic):
    flag = SettingFlag("--model.critic")
    flag.words.append(words)

    assert rs.ModelConfig(critic=flag.value()).critic == critic
