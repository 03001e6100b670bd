"""Reading a run's logs back with `rs.load_run`, and exporting them as CSV."""

import csv
import json
from pathlib import Path

import pandas as pd
import pytest
from storage.helpers import train_for
from toys import Counter, config, train

import rollscope as rs
from rollscope.cli import main


class Score(rs.Callback):
    def on_episode_end(self, episode, metrics):
        episode.log("score", 7)
        metrics.histogram("spread", [1, 2, 2])


def csv_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


@pytest.fixture(scope="module")
def full_run(tmp_path_factory):
    """A run of two iterations and one evaluation, each of two episodes, that has logged every step."""
    folder = tmp_path_factory.mktemp("full") / "run"
    with rs.Trainer(config(Counter, Score(), step_log={"every": 1}, run_dir=folder)) as trainer:
        train_for(trainer, 2)
        trainer.evaluate(episodes=2)
    return rs.load_run(folder)


def test_pandas_takes_every_table_as_it_is(full_run):
    assert pd.DataFrame(full_run.metrics)["train/return/mean"].tolist() == [15, 15]
    assert pd.DataFrame(full_run.steps).groupby("episode")["reward"].sum().tolist() == [15] * 6
    assert pd.DataFrame(full_run.evaluations)["eval/return/mean"].tolist() == [15]
    assert pd.DataFrame(full_run.read("histograms"))["key"].tolist() == ["train/spread", "train/spread", "eval/spread"]


def test_the_settings_are_those_that_the_run_was_given(full_run):
    assert full_run.settings["rollout"]["batch_steps"] == 10


def test_the_csv_holds_the_same_as_the_table(full_run):
    pd.testing.assert_frame_equal(pd.read_csv(full_run.to_csv()), pd.DataFrame(full_run.metrics), rtol=1e-12)


def test_a_dict_is_written_to_its_csv_cell_as_json(full_run):
    cells = [row["info"] for row in csv_rows(full_run.to_csv("steps"))]

    assert [json.loads(cell) for cell in cells] == [step["info"] for step in full_run.steps]


def test_a_metric_that_first_appears_late_is_in_the_csv(capsys):
    train(config(Counter, Score(), steps=10, env_config={"length": 25}), 3)

    assert main(["export", "run"]) == 0

    assert capsys.readouterr().out == f"Wrote {Path('run/metrics.csv')}\n"
    rows = csv_rows("run/metrics.csv")
    assert [row["episodes"] for row in rows] == ["0", "0", "1"]
    assert [row["train/score/mean"] for row in rows] == ["", "", "7.0"]
    assert [row["train/score/count"] for row in rows] == ["", "", "1"]


@pytest.fixture(scope="module")
def run_of_110_episodes(tmp_path_factory):
    """A run whose first iteration has 100 episodes that score 0, and whose second has 10 that score 1."""

    class ScoreByIteration(rs.Callback):
        def on_episode_end(self, episode):
            episode.log("score", episode.iteration - 1)

    folder = tmp_path_factory.mktemp("episodes") / "run"
    settings = config(Counter, ScoreByIteration(), steps=100, env_config={"length": 1}, run_dir=folder)
    with rs.Trainer(settings) as trainer:
        trainer.train()
        trainer.for_each_env(lambda env: setattr(env, "length", 10))
        trainer.train()
    return rs.load_run(folder)


def test_every_raw_episode_can_be_read_back(run_of_110_episodes):
    from_records = pd.DataFrame(run_of_110_episodes.episodes)
    from_csv = pd.read_csv(run_of_110_episodes.to_csv("episodes"))

    for episodes in (from_records, from_csv):
        assert episodes["metrics/score"].tolist() == [0] * 100 + [1] * 10
        assert episodes["id"].is_unique


def test_a_result_covers_only_its_own_iterations_episodes(run_of_110_episodes):
    last = run_of_110_episodes.metrics[-1]

    assert [last[f"train/score/{stat}"] for stat in ("mean", "min", "max", "count")] == [1, 1, 1, 10]


@pytest.mark.parametrize("tail", ['{"iteration": 3, "env_st', '{"iteration": 3, "env_st\n', "\0\0\0", "12"])
def test_a_torn_last_line_is_skipped(tail):
    train(config(Counter), 2)
    append("run/metrics.jsonl", tail)

    run = rs.load_run("run")

    assert [row["iteration"] for row in run.metrics] == [1, 2]
    assert len(csv_rows(run.to_csv())) == 2


def test_a_line_that_is_finished_while_it_is_read_is_no_error():
    train(config(Counter))
    # The first part ends in a whole record, so the reader hands it over and is resumed after the rest is written.
    append("run/metrics.jsonl", '{"iteration": 2}')
    records = rs.load_run("run").read("metrics")
    first = [next(records), next(records)]

    append("run/metrics.jsonl", '\n{"iteration": 3, "env')

    assert [row["iteration"] for row in [*first, *records]] == [1, 2]


def test_damage_before_the_last_line_is_named():
    train(config(Counter))
    append("run/metrics.jsonl", '{"iteration": 2, "env\n{"iteration": 3}\n')

    with pytest.raises(rs.ConfigError, match=r"Line 2 of run[/\\]metrics\.jsonl"):
        rs.load_run("run").to_csv()
    assert not list(Path("run").glob("*.csv*"))


def test_reading_a_run_imports_none_of_its_code():
    train(config(Counter))
    Path("planted.py").write_text("open('imported', 'w').close()\nname = 1\n")
    append("run/config.toml", '\n[env_config.maker]\n"$code" = "planted.py:name"\n')

    assert rs.load_run("run").settings["env_config"] == {"maker": {"$code": "planted.py:name"}}
    assert rs.write_report("run").is_file()
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["runs"], f"The choices are: {Path('runs/first')}."),
        (["runs/frist"], f"Did you mean {str(Path('runs/first'))!r}?"),
        (["runs/first/metrics.jsonl"], f"Give the folder, {Path('runs/first')}."),
        (["runs/first", "episode"], "Did you mean 'episodes'?"),
        (["runs/first", "steps"], "Train with step_log.every set."),
        (["runs/first", "--output", "runs/first/metrics.jsonl"], "is left as it is"),
        (["runs/first", "--output", "runs/first/config.toml/x.csv"], "Cannot write"),
    ],
)
def test_a_wrong_export_says_what_to_do(arguments, said, capsys):
    train(config(Counter, run_dir="runs/first"))

    assert main(["export", *arguments]) == 1

    assert said in capsys.readouterr().err
    assert len(rs.load_run("runs/first").metrics) == 1


def test_an_export_goes_to_a_file_in_a_new_folder():
    train(config(Counter))

    main(["export", "run", "--output", "out/all.csv", "episodes"])

    assert len(csv_rows("out/all.csv")) == 2


def test_an_export_goes_into_a_folder_that_exists():
    train(config(Counter))
    Path("out").mkdir()

    main(["export", "run", "--output", "out"])

    assert len(csv_rows("out/metrics.csv")) == 1
