"""Names that look like markup, formulas, paths or terminal codes stay plain text in everything that a run puts out."""

import contextlib
import csv
import io
import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from report.page_helpers import episode_column, tooltip_rows, traces_in
from toys import Scripted, config, train

import rollscope as rs
from rollscope.cli import main

pytestmark = pytest.mark.slow

NAMES = ["</script><b>", "../x", "=1+1", "__proto__", "<!--<script>", "%{y}&amp;\x1b[31m"]
RUNS = ["runs/a/</script><b>", "runs/b/script><b>", "runs/=1+1", "runs/a/../x"]


class LogsOddNames(rs.Callback):
    def on_episode_end(self, episode, metrics):
        for name in NAMES:
            episode.log(name, 1)
            metrics.histogram(name, [1, 2])
            metrics.image(name, np.eye(8))

    def on_train_result(self, result):
        result.update(dict.fromkeys(NAMES, -1.5), note="=1+1")


class Training(NamedTuple):
    folder: Path
    printed: str


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    """Train each of `RUNS`, with metrics, agents and settings that are named after `NAMES`."""
    reset = (NAMES, {}, (), ())
    last_step = (NAMES, dict.fromkeys(NAMES, 1), ["__all__"], ())
    settings = {
        "env_config": {"script": [reset, last_step]},
        "evaluation": {"every": 1, "episodes": 2, "baselines": {"<b>=1+1": "random"}},
        "step_log": {"every": 1},
        "progress": True,
    }
    folder = tmp_path_factory.mktemp("odd names")
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as stdout:
        Path("runs/a").mkdir(parents=True)
        for run in RUNS:
            train(config(Scripted, LogsOddNames(), rs.ActionCounts(), steps=1, run_dir=run, **settings), 2)
    return Training(folder, stdout.getvalue())


@pytest.fixture(autouse=True)
def beside_the_runs(in_scratch_folder, training, monkeypatch):
    monkeypatch.chdir(training.folder)


@pytest.fixture(scope="module")
def page(training, visit_for_module):
    with contextlib.chdir(training.folder):
        page = visit_for_module(rs.write_report(RUNS))
    page.get_by_label("Group seeds").uncheck()
    return page


def test_run_names_stay_text_in_the_page(page):
    replay_command = shlex.split(page.locator("#episodes code").first.text_content())

    assert page.title() == "</script><b>, b/script><b>, runs/=1+1, runs/x · rollscope"
    assert replay_command[2] == str(Path(RUNS[0]).resolve())


def test_names_of_metrics_agents_and_baselines_stay_text_in_the_page(page):
    for name in NAMES:
        page.get_by_label("Search metrics").fill(f"train/{name}/mean")
        assert f"{name} mean" in page.locator("#metrics h3").all_text_contents()
        assert episode_column(page, name) == ["1"] * 15
        assert episode_column(page, f"agent/{name}/return") == ["1"] * 15

    assert page.locator("#baselines th").nth(2).text_content() == "<b>=1+1"
    assert page.locator("b b, b:empty, body > b").count() == 0


def test_names_stay_text_in_the_charts(page):
    page.get_by_label("Search histograms").fill("train/</script>")
    assert traces_in(page.locator("#histograms .chart").first)[0]["type"] == "heatmap"

    assert ["</script><b>", "6"] in [row[:2] for row in tooltip_rows(page, page.locator("#learning .chart"))]
    assert page.locator("b b, b:empty, body > b").count() == 0


def test_no_csv_cell_starts_a_formula():
    run = "runs/=1+1"
    cells = set()
    for table in ("metrics", "episodes", "steps", "histograms", "media"):
        assert main(["export", run, table]) == 0
        with open(f"{run}/{table}.csv", newline="") as file:
            for row in csv.reader(file):
                cells.update(row)

    assert {"'=1+1", "</script><b>", "../x", "-1.5", "train/=1+1/mean"} <= cells
    assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]


def test_images_stay_in_their_folder_under_plain_file_names(training):
    images = list(training.folder.resolve().rglob("*.png"))

    assert {path.parent for path in images} == {Path(run, "images").resolve() for run in RUNS}
    assert not [path for path in images if set(path.name) & set("<>=\x1b")]


def test_training_prints_no_terminal_code(training):
    assert "</script><b> 1" in training.printed
    assert "\x1b" not in training.printed


def test_commands_print_no_terminal_code(capsys):
    assert main(["export", "runs/=1+1"]) == 0
    assert main(["report", "runs/=1+1", "--output", "\x1b[31m.html"]) == 0

    assert "\x1b" not in capsys.readouterr().out
