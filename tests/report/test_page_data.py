"""What the report says, checked without a browser."""

import base64
import json
import re
from pathlib import Path
from typing import NamedTuple

import pytest
from toys import Counter, Walk, config, train

import rollscope as rs
from rollscope.cli import main
from rollscope.report.curves import Point

LOW = Point._fields.index("low")
SIZE = Point._fields.index("size")


class EvaluatedRun(NamedTuple):
    scheduled: list[rs.Result]
    on_demand: rs.Result
    report: Path


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    """A run with two scheduled evaluations of 4 episodes against a baseline, and then one of 7 on demand."""
    run = tmp_path_factory.mktemp("evaluated") / "run"
    evaluation = {"every": 1, "episodes": 4, "baselines": {"dice": "random"}, "lower_is_better": ["length"]}
    with rs.Trainer(config(Walk, run_dir=run, evaluation=evaluation)) as trainer:
        scheduled = [trainer.train(), trainer.train()]
        on_demand = trainer.evaluate(episodes=7)
    return EvaluatedRun(scheduled, on_demand, rs.write_report(run))


def test_the_comparison_is_the_latest(evaluated, page_data):
    (run,) = page_data(evaluated.report)["runs"]

    (comparison,) = run["comparisons"]
    return_row, _ = comparison["rows"]
    for stat in ("diff", "ci_low", "ci_high", "win_rate", "count"):
        assert return_row[stat] == evaluated.on_demand[f"eval/vs/dice/return/{stat}"]


def test_the_comparison_says_which_direction_is_better(evaluated, page_data):
    (run,) = page_data(evaluated.report)["runs"]

    (comparison,) = run["comparisons"]
    assert {row["metric"]: row["direction"] for row in comparison["rows"]} == {"return": 1, "length": -1}


def test_an_on_demand_evaluation_is_not_pooled_with_the_scheduled_ones(evaluated, page_data):
    (run,) = page_data(evaluated.report)["runs"]

    scheduled, on_demand = [curve for curve in run["curves"] if curve["key"] == "eval/vs/dice/return/diff"]
    assert on_demand["on_demand"]
    assert [point[SIZE] for point in on_demand["points"]] == [7]
    assert not scheduled["on_demand"]
    assert [point[SIZE] for point in scheduled["points"]] == [4, 4]
    lower_bounds = [result["eval/vs/dice/return/ci_low"] for result in evaluated.scheduled]
    assert [point[LOW] for point in scheduled["points"]] == pytest.approx(lower_bounds, rel=1e-4)


def test_the_phases_add_up_to_the_runs_time(evaluated, page_data):
    (run,) = page_data(evaluated.report)["runs"]

    assert sum(run["seconds"].values()) == pytest.approx(evaluated.scheduled[-1]["time/total_s"])


def test_videos_are_embedded_up_to_the_limit_latest_and_first_before_the_rest(page_data):
    train(config(Counter, video={"every": 1}), 5)
    video_mb = max(path.stat().st_size for path in Path("run/videos").iterdir()) / 1e6

    page = rs.write_report("run", embed_mb=3.5 * video_mb)

    (run,) = page_data(page)["runs"]
    assert [item["number"] for item in run["media"]] == [1, None, 2, None, 0]


def test_a_videos_embedded_bytes_and_its_link_both_give_its_file(page_data):
    train(config(Counter, video={"every": 1}), 2)
    latest_video = max(Path("run/videos").iterdir()).read_bytes()

    page = rs.write_report("run", output="out/page.html")

    (run,) = page_data(page)["runs"]
    embedded = re.search('id="media-0">(.*?)<', page.read_text("utf-8"))[1]
    assert base64.b64decode(embedded) == latest_video
    assert (page.parent / run["media"][-1]["link"]).read_bytes() == latest_video


def test_a_video_that_is_gone_is_left_out(page_data):
    train(config(Counter, video={"every": 1}), 2)
    min(Path("run/videos").iterdir()).unlink()

    (run,) = page_data(rs.write_report("run"))["runs"]

    assert [item["iteration"] for item in run["media"]] == [2]


def test_a_file_outside_the_run_is_left_out(page_data):
    train(config(Counter))
    Path("private.png").write_text("private")
    line = {"iteration": 1, "env_steps": 10, "key": "x", "file": "../private.png"}
    Path("run/media.jsonl").write_text(json.dumps(line) + "\n")

    (run,) = page_data(rs.write_report("run"))["runs"]

    assert run["media"] == []


@pytest.fixture
def two_seeds():
    """Two run folders that are both called "run"."""
    for seed in (1, 2):
        train(config(Counter, run_dir=f"seed{seed}/run", seed=seed))
    return [Path("seed1/run"), Path("seed2/run")]


def test_the_page_goes_in_the_first_run(two_seeds):
    assert rs.write_report(two_seeds).resolve() == Path("seed1/run/report.html").resolve()


def test_runs_of_one_name_are_told_apart_by_their_parents(two_seeds, page_data):
    runs = page_data(rs.write_report(two_seeds))["runs"]

    assert [run["name"] for run in runs] == ["seed1/run", "seed2/run"]


def test_a_run_that_is_given_twice_counts_once(two_seeds, page_data):
    runs = page_data(rs.write_report(two_seeds, "seed1/../seed1/run"))["runs"]

    assert [run["name"] for run in runs] == ["seed1/run", "seed2/run"]


def test_only_the_settings_that_differ_are_marked(two_seeds, page_data):
    rows = page_data(rs.write_report(two_seeds))["settings"]

    assert {row["name"]: row["values"] for row in rows if row["differs"]} == {"seed": ["1", "2"]}


def test_a_log_from_another_program_gets_a_clear_error():
    train(config(Counter))
    Path("run/metrics.jsonl").write_text('{"loss": 1}\n')

    with pytest.raises(rs.ConfigError, match=r"not as rollscope wrote it.*env_steps"):
        rs.write_report("run")


def test_too_many_runs_get_a_clear_error():
    train(config(Counter))
    for number in range(501):
        Path(f"copy{number}").mkdir()
        Path(f"copy{number}/config.toml").write_bytes(Path("run/config.toml").read_bytes())

    with pytest.raises(rs.ConfigError, match="at most 500 runs"):
        rs.write_report(Path().glob("copy*"))


def test_a_count_from_a_flag_shows_as_a_number_among_an_evaluations_settings(page_data):
    train(config(Counter))
    assert main(["evaluate", "run", "--evaluation.max-steps", "20"]) == 0

    (run,) = page_data(rs.write_report("run"))["runs"]

    assert [evaluation["changes"] for evaluation in run["apart"]] == ["evaluation.max_steps = 20"]


def test_a_folder_of_runs_stands_for_the_runs_in_it(two_seeds, page_data):
    Path("other").mkdir()
    Path("other/config.toml").write_text("title = 'not a run'")

    page = rs.write_report(".")

    assert page.resolve() == Path("report.html").resolve()
    assert [run["name"] for run in page_data(page)["runs"]] == ["seed1/run", "seed2/run"]
    assert page_data(page)["groups"] == [{"name": "all seeds", "runs": [0, 1]}]


def test_the_command_says_how_many_videos_are_only_linked_and_how_to_include_them(capsys, page_data):
    train(config(Counter, video={"every": 1}), 3)

    assert main(["report", "run", "--embed-mb", "0"]) == 0
    note = capsys.readouterr().out
    assert main(["report", "run", "--embed-mb", re.search(r"--embed-mb (\d+)", note)[1]]) == 0

    assert "only links to 3 of" in note
    assert "only links" not in capsys.readouterr().out


def test_a_resume_is_marked_with_what_it_changed_and_a_rewind_takes_the_mark_back(page_data):
    train(config(Counter, ppo={"lr": 0.01}, checkpoint={"every": 1}), 2)
    with rs.Trainer.resume("run", ppo={"lr": 0.5}, stop={"iterations": 3}) as trainer:
        trainer.fit()
    (changed,) = page_data(rs.write_report("run"))["runs"]
    with rs.Trainer.resume("run/checkpoints/000001", ppo={"lr": 0.01}) as trainer:
        trainer.fit()

    (rewound,) = page_data(rs.write_report("run"))["runs"]

    assert changed["resumes"] == [{"iteration": 2, "env_steps": 20, "changes": ["ppo.lr: 0.01 → 0.5"]}]
    assert rewound["resumes"] == []
