"""Unity's team ids, in matches and in self-play."""

import pytest
from unity.support import build, trainer

import rollscope as rs

pytestmark = pytest.mark.slow


def player(id, team, **fields):
    return {"id": id, "behaviour": f"Striker?team={team}", **fields}


# Two pitches, each with one player of either team. Team 0 wins on the first, and the second is a draw.
PLAYERS = [player(0, 0), player(1, 1), player(2, 0), player(3, 1)]
RESULTS = [
    player | {"reward": reward, "done": True} for player, reward in zip(PLAYERS, (1.0, -1.0, 0.0, 0.0), strict=True)
]
PITCHES = [{"agents": PLAYERS}, {"agents": RESULTS}]


def test_each_life_of_a_team_is_one_game_of_a_match():
    with trainer(rs.Unity(build(script=PITCHES))) as run:
        result = run.evaluate(opponents={"random": "random"}, episodes=2)

    assert [result[f"eval/match/random/{key}"] for key in ("wins", "draws", "losses")] == [1, 2, 1]
    assert (result["eval/match/random/seat/1/score"], result["eval/match/random/seat/2/score"]) == (0.75, 0.25)


def test_in_a_scene_that_never_ends_the_learner_changes_teams():
    with trainer(rs.Unity(build(script=PITCHES)), steps=8, self_play={"every": 2, "against_self": 0}) as run:
        results = [run.train() for _ in range(12)][2:]

    assert {result["train/policy/Striker/return/mean"] for result in results} >= {0.5, -0.5}
    assert all(result["train/policy/past:Striker/return/count"] == 8 for result in results)
    assert len({round(result["self_play/rating"]) for result in results}) > 5
