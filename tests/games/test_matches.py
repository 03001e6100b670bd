"""Matches: seats, scores, teams, and games that repeat."""

import json

import numpy as np
import pytest
from games import (
    FirstSeatWinsTies,
    Highest,
    HunterAndPrey,
    SameEveryTime,
    always,
    any_pick,
    high,
    low,
    perfect,
    saved_run,
    tic_tac_toe,
)
from toys import Walk, command, config, frames, lines

import rollscope as rs


def outcomes(result, name):
    return [result[f"eval/match/{name}/{key}"] for key in ("wins", "draws", "losses", "score")]


def test_wins_draws_and_losses_are_the_policys():
    run = saved_run(Highest, action=1)

    result = rs.match(run, {"low": low, "same": lambda obs: 1, "high": high}, episodes=10)

    assert outcomes(result, "low") == [10, 0, 0, 1.0]
    assert outcomes(result, "same") == [0, 10, 0, 0.5]
    assert outcomes(result, "high") == [0, 0, 10, 0.0]


def test_the_policy_takes_each_seat_on_the_same_seeds():
    result = rs.match(saved_run(FirstSeatWinsTies, action=2), {"high": high}, episodes=6)

    assert outcomes(result, "high") == [3, 0, 3, 0.5]
    assert (result["eval/match/high/seat/1/score"], result["eval/match/high/seat/2/score"]) == (1, 0)
    games = [(game.seed, game.metrics["match/seat"]) for game in result.games["high"]]
    assert games == [(seed, seat) for seed in range(3) for seat in (1, 2)]


@pytest.mark.parametrize("sample", [False, True])
@pytest.mark.parametrize(("env", "env_config"), [(tic_tac_toe, {}), (Highest, {"agents": "abc"})])
def test_a_policy_matched_with_itself_scores_a_half(env, env_config, sample):
    with rs.Trainer(config(env, env_config=env_config, steps=40)) as trainer:
        trainer.train()

    result = rs.match("run", {"itself": "run"}, episodes=12, evaluation={"sample": sample})

    assert result["eval/match/itself/score"] == pytest.approx(0.5, abs=0.2 if sample and env is Highest else 0)
    assert result["eval/match/itself/ci_low"] < 0.5 < result["eval/match/itself/ci_high"]


def test_one_game_is_not_counted_a_hundred_times():
    result = rs.match(saved_run(SameEveryTime, action=2), {"low": low}, episodes=100)

    assert outcomes(result, "low") == [2, 0, 0, 1.0]
    assert result["eval/match/low/repeated"] == 1 and result["eval/match/low/ci_low"] < 0.5


def test_games_that_recur_by_chance_all_count():
    result = rs.match(saved_run(SameEveryTime, action=2), {"any": any_pick}, episodes=300)

    assert result["eval/match/any/games"] == 300
    assert result["eval/match/any/ci_low"] < 5 / 6 < result["eval/match/any/ci_high"]


def test_random_openings_give_fixed_players_many_games_and_both_seats_the_same_start():
    class Openings(rs.Callback):
        def on_episode_end(self, episode):
            episode.data["opening"] = [int(episode.history(agent).actions[0]) for agent in episode.agents]

    run = saved_run(tic_tac_toe, action=4)

    result = rs.match(run, {"itself": run}, episodes=20, evaluation={"opening_moves": 2}, callbacks=[Openings()])

    openings = [tuple(game.data["opening"]) for game in result.games["itself"]]
    assert openings[::2] == openings[1::2] and len(set(openings)) > 5
    assert result["eval/match/itself/games"] == 20 and result["eval/match/itself/score"] == 0.5


def test_two_functions_do_not_draw_the_same_random_numbers():
    picks = {"one": [], "other": []}

    def recorded(name):
        return lambda obs: picks[name].append(any_pick(obs)) or picks[name][-1]

    rs.match(saved_run(Highest, action=0), {name: recorded(name) for name in picks}, episodes=20)

    # The last 20 games are those against each other.
    assert picks["one"][20:] != picks["other"][20:]


def picks_high(chance):
    return lambda obs: 2 if np.random.random() < chance else 0


def test_ratings_recover_the_order_of_players_of_known_strength():
    chances = {"fair": 0.5, "weak": 0.2, "strong": 0.8}

    result = rs.match(saved_run(Highest, action=0), {name: picks_high(p) for name, p in chances.items()}, episodes=60)

    (table,) = result.cross_tables
    assert table.players == ["strong", "fair", "weak", "trained"]
    assert table.ratings == [pytest.approx(result[f"eval/match/{name}/rating"], abs=0.1) for name in table.players]
    assert table.scores[0][3] == pytest.approx(0.9, abs=0.06) and table.scores[3][0] == pytest.approx(0.1, abs=0.06)


RED_AND_BLUE = {"agents": ["red_0", "blue_0", "red_1", "blue_1"], "teams": [["red_0", "red_1"], ["blue_0", "blue_1"]]}


@pytest.mark.parametrize(
    "teams", [{"red": ["red_*"], "blue": ["blue_*"]}, dict(zip("rb", RED_AND_BLUE["teams"], strict=True))]
)
def test_a_team_takes_one_seat(teams):
    run = saved_run(Highest, action=1, env_config=RED_AND_BLUE, teams=teams)

    result = rs.match(run, {"mixed": lambda obs, agent: 2 * agent.endswith("0")}, episodes=4)

    assert outcomes(result, "mixed") == [0, 4, 0, 0.5]


def test_a_group_takes_one_seat():
    groups = dict(zip("rb", RED_AND_BLUE["teams"], strict=True))
    with rs.Trainer(config(Highest, env_config=RED_AND_BLUE, agent_groups=groups)) as trainer:
        trainer.set_weights(None, {"policy_head.bias": np.array([0, 0, 50] * 2, np.float32)})

        assert outcomes(trainer.evaluate(opponents={"low": lambda obs: (0, 2)}), "low") == [10, 0, 0, 1.0]


def test_agents_that_look_like_teams_are_not_set_against_each_other():
    run = saved_run(Highest, action=1, env_config=RED_AND_BLUE)

    with pytest.raises(rs.ConfigError, match=r'teams=\{"red": \["red\*"\], "blue": \["blue\*"\]\}'):
        rs.match(run, {"low": low}, episodes=2)


@pytest.mark.parametrize(
    ("teams", "message"), [({"r": ["rad_0"]}, "which the env lacks"), ({"r": ["red*"], "x": ["*_0"]}, "one team")]
)
def test_teams_that_do_not_fit_the_env_are_refused(teams, message):
    with pytest.raises(rs.ConfigError, match=message):
        rs.Trainer(config(Highest, env_config=RED_AND_BLUE, teams=teams))


def test_among_three_a_game_scores_the_share_of_rivals_beaten():
    run = saved_run(Highest, action=1, env_config={"agents": "abc"})

    result = rs.match(run, {"mixed": lambda obs, agent: {"a": 0, "b": 0, "c": 1}[agent]}, episodes=6)

    assert [game.metrics["match/score"] for game in result.games["mixed"]] == [0.75, 0.75, 1] * 2


def test_unequal_sides_are_played_by_their_own_policies():
    with rs.Trainer(config(HunterAndPrey)) as trainer:
        always(trainer, 1, "hunter")
        always(trainer, 2, "prey")

        both = trainer.evaluate(opponents={"one": lambda obs: 1})
        as_prey = trainer.evaluate(opponents={"random": "random"}, seats="prey")

    assert both["eval/match/one/score"] == 1
    assert [game.metrics["match/seat"] for game in as_prey.games["random"]] == [2] * 10


def test_a_seat_that_no_learned_policy_fits_is_left_out():
    policies = {"hunter": rs.Learned(), "prey": rs.Scripted(high)}
    with rs.Trainer(config(HunterAndPrey, policies=policies)) as trainer:
        result = trainer.evaluate(opponents={"random": "random"})

    assert [game.metrics["match/seat"] for game in result.games["random"]] == [1] * 10


def test_a_policy_that_trained_in_one_seat_takes_the_other_too():
    with rs.Trainer(config(Highest, policies={"a": rs.Learned(), "b": rs.Scripted(low)})) as trainer:
        always(trainer, 2)

        assert outcomes(trainer.evaluate(opponents={"middle": lambda obs: 1}), "middle") == [10, 0, 0, 1.0]


def test_a_hook_can_name_the_winner():
    class LowestWins(rs.Callback):
        def on_episode_end(self, episode):
            episode.set_winner(min(episode.returns, key=episode.returns.get))

    with rs.Trainer(config(Highest, LowestWins())) as trainer:
        always(trainer, 0)

        assert outcomes(trainer.evaluate(opponents={"high": high}), "high") == [10, 0, 0, 1.0]


def test_a_perfect_player_never_loses_at_tic_tac_toe():
    result = rs.match(saved_run(tic_tac_toe, action=4), {"perfect": perfect, "random": "random"}, episodes=20)

    assert result["eval/match/perfect/wins"] == 0 and result["eval/match/perfect/against/random"] > 0.8


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (Walk, {"opponents": {"random": "random"}}, "several agents"),
        (Highest, {}, "Name an opponent"),
        (Highest, {"opponents": ["random"]}, "dict by name"),
        (Highest, {"opponents": {"x": "nowhere"}}, "The opponent 'x' is 'nowhere'"),
        (Highest, {"opponents": {"x": low}, "evaluation": {"seats": ["c"]}}, "evaluation.seats has 'c'"),
        (Highest, {"opponents": {"x": low}, "teams": {"all": ["a", "b"]}}, "two teams"),
    ],
)
def test_a_match_that_cannot_be_played_is_refused(env, arguments, message):
    with pytest.raises(rs.ConfigError, match=message):
        rs.match(saved_run(env, action=0), episodes=2, **arguments)


def test_matches_in_training_rank_checkpoints_and_can_be_replayed():
    evaluation = {"every": 1, "episodes": 4, "opponents": {"low": low}, "suites": {"three": {"agents": "abc"}}}
    settings = config(Highest, evaluation=evaluation, checkpoint={"best_by": "eval/match/low/score"})
    with rs.Trainer(settings) as trainer:
        result = trainer.train()

    games = [line for line in lines("run/episodes.jsonl") if line.get("opponent") == "low" and "suite" not in line]
    assert [game["id"] for game in games] == [f"eval-1-v-low-{seed}-seat{seat}" for seed in (0, 1) for seat in (1, 2)]
    assert result["eval/three/match/low/games"] == 6
    assert rs.replay("run", games[1]["id"]).video.exists()


def test_a_video_shows_both_seats_side_by_side():
    result = rs.match(saved_run(Highest, action=2), {"low": low}, episodes=4, video=True)

    (video,) = result.media
    assert frames(video.path)[0].shape[1] >= 2 * 48


@pytest.mark.slow
def test_workers_give_the_same_match():
    def games(workers):
        rollout = {"workers": workers}
        settings = config(Highest, envs=2, env_config={"agents": "abc"}, rollout=rollout, run_dir=f"run-{workers}")
        with rs.Trainer(settings) as trainer:
            result = trainer.evaluate(opponents={"any": any_pick}, episodes=14)
        return [(game.id, game.metrics) for game in result.games["any"]]

    assert games(2) == games(0)


@pytest.mark.slow
def test_the_command_prints_the_cross_table_and_a_game_to_replay():
    saved_run(Highest, action=1)
    saved_run(Highest, action=2, run_dir="better")

    printed = command("match run better random --episodes 6").stdout
    as_json = json.loads(command("match run better --episodes 6 --json").stdout)

    assert printed.splitlines()[2].split()[:5] == ["better", "0", "0", "6", "0.00"]
    assert "1 better" in printed and printed.endswith("rollscope replay run match1-v-better-0-seat1\n")
    assert as_json["eval/match/better/losses"] == 6
    assert rs.replay("run", "match2-v-better-2-seat2").length == 1
