"""What a reader can do with the charts of an offline report, in headless Chromium."""

import csv
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from report.page_helpers import drag_across, episode_column, layout_of, tooltip_rows, traces_in
from toys import Walk, config, train

import rollscope as rs

pytestmark = pytest.mark.slow

LONG_NAME = "long_" * 16
ITERATIONS = 10


class OddMetrics(rs.Callback):
    def on_episode_end(self, episode, metrics):
        episode.log("balance", 9999.8 if episode.total_reward < 0 else 10_000.5)
        episode.log(LONG_NAME, 1)
        if episode.evaluation:
            return
        near_one = np.linspace(0.9, 1.1, 50)
        metrics.histogram("spike", [*near_one, 1000] if episode.iteration == 4 else near_one)
        if episode.iteration == 3:
            metrics.histogram("once", near_one)
        if not 4 <= episode.iteration <= 7:
            metrics.histogram("gaps", near_one)


def settings(run_dir, **changes):
    evaluation = {"every": 5, "episodes": 2, "baselines": {"dice": "random"}}
    return config(Walk, OddMetrics(), steps=24, run_dir=run_dir, evaluation=evaluation, **changes)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two rates with two seeds each."""
    folder = tmp_path_factory.mktemp("charts")
    for lr in (0.001, 0.1):
        for seed in (0, 1):
            train(settings(folder / f"{lr}-{seed}", seed=seed, ppo={"lr": lr}), ITERATIONS)
    return folder


@pytest.fixture(scope="module")
def metrics(folder):
    return pd.DataFrame(rs.load_run(folder / "0.001-0").metrics)


@pytest.fixture(scope="module")
def shared_page(folder, visit_for_module):
    return visit_for_module(rs.write_report(folder / "0.001-0"))


@pytest.fixture
def page(shared_page):
    shared_page.evaluate("changeView(DEFAULT_VIEW)")
    return shared_page


def line_named(card, name):
    return [trace for trace in traces_in(card) if trace.get("name") == name][-1]


def find_chart(page, search, section="metrics"):
    page.get_by_label(f"Search {section}").fill(search)
    return page.locator(f"#{section} .chart").first


def test_smoothing_is_a_debiased_moving_average(page, metrics):
    page.get_by_label("Smoothing").fill("0.8")

    line = line_named(page.locator("#learning .chart"), "train")

    assert line["y"] == pytest.approx(metrics["train/return/mean"].ewm(alpha=0.2).mean().tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("axis", "key"), [("iterations", "iteration"), ("time", "time/total_s"), ("env steps", "env_steps")]
)
def test_the_axis_can_be_steps_iterations_or_time(page, metrics, axis, key):
    page.get_by_label("X axis").select_option(label=axis)

    assert line_named(page.locator("#learning .chart"), "train")["x"] == pytest.approx(metrics[key].tolist(), rel=1e-4)


def test_zoom_is_shared_and_the_whole_view_survives_a_reload(folder, visit):
    page = visit(rs.write_report(folder / "0.001-0", output="own.html"))
    drag_across(page, page.locator("#learning .chart"))
    zoom = layout_of(page.locator("#learning .chart"))["xaxis"]["range"]
    chart = find_chart(page, "train/length/mean")
    narrow = chart.bounding_box()["width"]
    chart.get_by_label("Log scale").click()
    chart.get_by_label("Enlarge").click()
    page.wait_for_function("() => location.hash.includes('largeCharts')")

    page.reload()

    layout = layout_of(chart)
    assert 0 < zoom[0] < zoom[1] < 24 * ITERATIONS
    assert (layout["xaxis"]["range"], layout["yaxis"]["type"]) == (zoom, "log")
    assert chart.bounding_box()["width"] > 2 * narrow
    assert page.get_by_label("Search metrics").input_value() == "train/length/mean"


def test_a_chart_can_be_saved_as_csv_and_as_png(page, metrics):
    chart = page.locator("#learning .chart")
    with page.expect_download() as table:
        chart.get_by_label("Save as CSV").click()
    with page.expect_download() as picture:
        chart.get_by_label("Save as PNG").click()

    with open(table.value.path(), encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["line"] == "train"]
    for column, key in {"value": "mean", "std": "std", "high": "max", "count": "count"}.items():
        assert [float(row[column]) for row in rows] == pytest.approx(metrics[f"train/return/{key}"].tolist(), rel=1e-4)
    assert picture.value.suggested_filename == "Return.png"
    assert (0x3B, 0x7C, 0xF0) in {
        colour for _, colour in Image.open(picture.value.path()).convert("RGB").getcolors(10**6)
    }


def test_every_numeric_key_is_found_by_its_name(page, metrics):
    count_found = """(keys) => keys.filter((key) => {
      const items = metricItems(allSources());
      VIEW.metricsSearch = key;
      return items.flatMap(itemsFound).some((item) => item.searchText.split(" ").includes(key));
    })"""

    assert page.evaluate(count_found, list(metrics)) == list(metrics)


@pytest.mark.parametrize(
    "key", ["train/return/max", "train/return/sum", "eval/vs/dice/return/ci_low", "time/sample_s", "agent_steps"]
)
def test_a_key_that_is_searched_for_is_charted_with_its_values(page, metrics, key):
    line = traces_in(find_chart(page, key))[0]

    assert line["y"] == pytest.approx(metrics[key].dropna().tolist(), rel=1e-4)


def test_a_histogram_that_was_logged_once_shows_its_bars(page):
    (bars,) = traces_in(find_chart(page, "once", "histograms"))

    assert bars["type"] == "bar"
    assert sum(bars["y"]) == 4 * 50


def test_one_far_value_neither_flattens_a_heat_map_nor_is_hidden(page):
    chart = find_chart(page, "spike", "histograms")
    (heatmap,) = traces_in(chart)

    assert 0.85 < heatmap["y"][0] < heatmap["y"][-1] < 1.15
    assert re.match(r"<b>4</b> of 204 from 1.1 to 1,000<br>iteration 4", heatmap["text"][-1][3])

    chart.get_by_label("Show one iteration").click()
    chart.get_by_label("Iteration of the histogram").fill("3")
    assert chart.locator(".legend").text_content() == "iteration 4, 204 values; 4 far above, up to 1,000"


def test_iterations_without_a_histogram_stay_blank(page):
    (heatmap,) = traces_in(find_chart(page, "gaps", "histograms"))

    assert heatmap["x"] == [24 * iteration for iteration in (0, 1, 2, 3, 7, 8, 9, 10)]
    assert [any(column) for column in zip(*heatmap["z"], strict=True)] == [True] * 3 + [False] + [True] * 3


def test_numbers_that_are_close_beside_their_size_are_told_apart(page):
    assert set(episode_column(page, "balance")) <= {"9,999.8", "10,000.5"}
    assert any("9,999.8 to 10,000.5" in row[2] for row in tooltip_rows(page, find_chart(page, "balance")))


def test_the_next_button_keeps_the_focus_to_the_last_page(page):
    button = page.get_by_role("button", name="Next")
    button.focus()

    for _ in range(4):
        page.keyboard.press("Enter")

    assert page.locator(".pager span").text_content().endswith("44 of 44")
    assert button.evaluate("button => button === document.activeElement")


def test_a_phone_shows_the_useful_columns_despite_a_long_name(folder, visit):
    page = visit(rs.write_report(folder / "0.001-0", output="phone.html"), 390)

    for header in (page.locator("#episodes th", has_text="length"), page.locator("#baselines th", has_text="wins")):
        box = header.bounding_box()
        assert box["x"] + box["width"] <= 390
    assert page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.fixture(scope="module")
def four_runs_page(folder, visit_for_module):
    return visit_for_module(rs.write_report(folder))


def test_seeds_share_one_curve_and_band_for_each_setting(folder, four_runs_page):
    four_runs_page.get_by_label("Group seeds").check()
    traces = traces_in(four_runs_page.locator("#learning .chart"))

    place = [trace.get("name") for trace in traces].index("ppo.lr=0.1")
    by_seed = np.array(
        [[result["train/return/mean"] for result in rs.load_run(folder / f"0.1-{seed}").metrics] for seed in (0, 1)]
    )
    assert traces[place]["y"] == pytest.approx(by_seed.mean(axis=0), abs=1e-4)
    assert traces[place - 1]["y"][:ITERATIONS] == pytest.approx(by_seed.max(axis=0), abs=1e-4)
    assert four_runs_page.locator(".runs .badge").all_text_contents() == ["2 stopped"] * 2


def test_overlaid_runs_share_one_tooltip_with_the_baseline_and_can_be_hidden(four_runs_page):
    page = four_runs_page
    chart = page.locator("#learning .chart")
    page.get_by_label("Group seeds").uncheck()

    chart.get_by_role("button", name="0.1-1").click()
    chart.get_by_role("button", name="eval", exact=True).click()

    assert {row[0] for row in tooltip_rows(page, chart)} == {"0.001-0", "0.001-1", "0.1-0", "dice (baseline)"}
    assert "0.1-1" not in episode_column(page, "run")
    assert "Training return (last 100)" in page.locator(".runs th").all_text_contents()
