"""The report of a run with self-play and matches."""

import pytest
from games import Highest, high, low
from toys import config

import rollscope as rs


@pytest.mark.slow
def test_the_page_shows_the_rating_the_scores_and_both_cross_tables(visit):
    evaluation = {"every": 1, "episodes": 4, "opponents": {"low": low}}
    settings = config(Highest, steps=50, self_play={"every": 1}, evaluation=evaluation, stop={"iterations": 3})
    with rs.Trainer(settings) as trainer:
        trainer.fit()
    rs.match("run", {"<b>low": low, "high": high}, episodes=4, keep=True)

    games = visit(rs.write_report("run")).locator("#games")

    titles = [title.strip() for title in games.locator("h3").all_inner_texts()]
    assert [title.split()[0] for title in titles[:2]] == ["Rating", "Against"]
    assert titles[-2:] == ["The pool of self-play", "Cross table"]
    assert games.locator("table").first.locator("tbody tr").count() == 4
    assert "<b>low" in games.locator("table").last.inner_text()
