"""The report in headless Chromium. The `visit` fixture fails a test on any console message or network request."""

import shlex
import shutil
from pathlib import Path

import pytest
from report.page_helpers import episode_column, traces_in, video_plays
from toys import Counter, Walk, config, train

import rollscope as rs
from rollscope.cli import main

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
SCREEN_WIDTHS = [1280, 390]


@pytest.fixture(scope="module")
def air_run(tmp_path_factory, browser):
    """The air-traffic example, cut short, with the report that `rollscope train` leaves."""
    run = tmp_path_factory.mktemp("air") / "night shift"
    example = ["--config", str(EXAMPLES / "air_traffic.toml"), "--run-dir", str(run)]
    flags = (
        "--stop.iterations 4 --rollout.batch-steps 320 --env-config.steps 30 --env-config.arrivals 0.9 "
        "--evaluation.every 2 --evaluation.episodes 3 --video.every 2 --video.scale 0.4 --progress false"
    )
    assert main(["train", *example, *flags.split(), "--callbacks", "{class='actions', by='policy'}"]) == 0
    return run


@pytest.fixture(scope="module")
def air_page(air_run, visit_for_module):
    """Shared. A test that changes what another reads, such as the episode table, opens a page of its own."""
    return visit_for_module(air_run / "report.html")


def logged(run, key):
    """Return a key's value in each iteration that has it."""
    return [result[key] for result in rs.load_run(run).metrics if key in result]


def worst_episode_id(run):
    return min(rs.load_run(run).episodes, key=lambda episode: episode["return"])["id"]


@pytest.mark.parametrize("width", SCREEN_WIDTHS)
def test_every_chart_is_drawn_and_the_page_fits_the_screen(air_run, visit, width):
    page = visit(shutil.copy(air_run / "report.html", "alone.html"), width)

    charts = [traces_in(card) for card in page.locator(".chart").all()]

    assert len(charts) >= 14
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.locator("#baselines .scroll").evaluate("box => box.scrollWidth <= box.clientWidth")


@pytest.mark.parametrize("width", SCREEN_WIDTHS)
def test_a_video_plays_from_the_page_alone(air_run, visit, width):
    page = visit(shutil.copy(air_run / "report.html", "alone.html"), width)

    assert video_plays(page)


def test_the_return_is_drawn_as_a_line_inside_a_band(air_run, air_page):
    band, line, *_ = traces_in(air_page.locator("#learning .chart"))

    assert line["x"] == [320, 640, 960, 1280]
    assert line["y"] == pytest.approx(logged(air_run, "train/return/mean"), rel=1e-4)
    assert band["fill"] == "toself"


def test_a_run_that_reached_its_limit_is_marked_finished(air_page):
    assert air_page.locator("#summary .badge").text_content() == "finished"


def test_metrics_can_be_searched(air_page):
    search_box = air_page.get_by_label("Search metrics")

    search_box.fill("TRAIN/ conflicts")
    assert air_page.locator("#metrics h3").all_text_contents() == ["conflicts mean"]

    search_box.fill("nothing like it")
    assert air_page.locator("#metrics .empty").text_content() == "Nothing has that name."


def test_the_band_can_show_each_iterations_range(air_run, air_page):
    air_page.get_by_label("What every chart's band shows").select_option("range")
    air_page.get_by_label("Search metrics").fill("train/conflicts")

    band = traces_in(air_page.locator("#metrics .chart"))[0]
    assert band["y"][:4] == logged(air_run, "train/conflicts/max")


def test_the_comparison_shows_the_latest_interval(air_run, air_page):
    return_row = air_page.locator("#baselines tbody tr").first

    low, high = return_row.locator("td").nth(4).text_content().split(" to ")

    assert float(low) == pytest.approx(logged(air_run, "eval/vs/straight/return/ci_low")[-1], rel=1e-3)
    assert float(high) == pytest.approx(logged(air_run, "eval/vs/straight/return/ci_high")[-1], rel=1e-3)


def test_the_comparison_charts_the_metric_that_is_clicked(air_run, air_page):
    air_page.locator("#baselines").get_by_role("button", name="conflicts").click()

    (trace,) = traces_in(air_page.locator("#baselines .chart"))
    assert trace["y"] == pytest.approx(logged(air_run, "eval/vs/straight/conflicts/diff"), rel=1e-4)


def test_episodes_sort_by_the_column_that_is_clicked_across_pages(air_run, visit):
    page = visit(air_run / "report.html")
    header = page.locator("#episodes").get_by_role("button", name="conflicts")

    header.click()
    header.click()
    first_page = episode_column(page, "conflicts")
    page.get_by_role("button", name="Next").click()
    second_page = episode_column(page, "conflicts")

    conflicts = [episode["metrics/conflicts"] for episode in rs.load_run(air_run).episodes]
    assert [float(text) for text in first_page + second_page] == sorted(conflicts, reverse=True)[:30]


def test_episodes_can_be_filtered_by_source_and_then_by_period(air_run, visit):
    page = visit(air_run / "report.html")
    evaluation_ids = [episode["id"] for episode in rs.load_run(air_run).episodes if episode["evaluation"]]

    page.get_by_label("Source").select_option("evaluation")
    assert sorted(episode_column(page, "episode")) == evaluation_ids

    page.get_by_label("Last tenth of the run").check()
    assert episode_column(page, "iteration") == ["4", "4", "4"]


def test_the_worst_episode_comes_first_beside_a_command_that_replays_it_from_anywhere(air_run, air_page, capsys):
    worst_id = worst_episode_id(air_run)
    assert not air_run.is_relative_to(Path.cwd())

    program, *arguments = shlex.split(air_page.locator("#episodes code").first.text_content())

    assert episode_column(air_page, "episode")[0] == worst_id
    assert program == "rollscope"
    assert main([*arguments, "--output", "worst.mp4"]) == 0
    assert f"Episode {worst_id} repeated exactly" in capsys.readouterr().out


def test_a_replayed_episode_can_be_watched_through_a_link_to_its_file(air_run, visit):
    run = Path(shutil.copytree(air_run, air_run.name))
    worst_id = worst_episode_id(run)
    assert main(["replay", str(run), worst_id]) == 0
    page = visit(rs.write_report(run, output="again.html", embed_mb=0))

    page.get_by_role("button", name="Watch").first.click()

    assert video_plays(page)
    assert page.locator("video").get_attribute("src").endswith(f"/night%20shift/videos/replay-{worst_id}.mp4")


def test_videos_go_by_iteration(air_page):
    assert "iteration 4 · 1,280 env steps" in air_page.locator("#learning").text_content()

    air_page.get_by_label("Earlier").click()

    assert "iteration 2 · 640 env steps" in air_page.locator("#learning").text_content()
    assert video_plays(air_page)


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    """A folder with the runs "slow" and "fast", which differ in their learning rate."""
    folder = tmp_path_factory.mktemp("two")
    train(config(Walk, run_dir=folder / "slow", ppo={"lr": 1e-4}), 3)
    train(config(Walk, run_dir=folder / "fast", ppo={"lr": 0.01}), 3)
    return folder


@pytest.fixture(scope="module")
def two_runs_page(two_runs, visit_for_module):
    assert main(["report", str(two_runs / "slow"), str(two_runs / "fast")]) == 0
    return visit_for_module(two_runs / "slow" / "report.html")


def test_several_runs_share_the_charts_and_the_episode_table(two_runs, two_runs_page):
    traces = traces_in(two_runs_page.locator("#learning .chart"))

    slow_line, fast_line = [trace for trace in traces if "fill" not in trace]
    assert slow_line["y"] == pytest.approx(logged(two_runs / "slow", "train/return/mean"), rel=1e-4)
    assert fast_line["y"] == pytest.approx(logged(two_runs / "fast", "train/return/mean"), rel=1e-4)
    assert set(episode_column(two_runs_page, "run")) == {"slow", "fast"}


def test_several_runs_show_the_settings_that_differ(two_runs_page):
    assert two_runs_page.locator("#differences td").all_text_contents() == ["ppo.lr", "0.0001", "0.01"]


def test_a_run_with_no_result_has_a_page(visit):
    with rs.Trainer(config(Counter, stop={"iterations": 5})):
        page = visit(rs.write_report("run"))

    assert page.locator(".badge").text_content() == "running when this was written"


def test_a_run_with_no_finished_episode_has_a_page(visit):
    with rs.Trainer(config(Counter, env_config={"length": 99}, stop={"iterations": 5})) as trainer:
        trainer.train()
        page = visit(rs.write_report("run"))

    assert page.locator("#learning .empty").text_content() == "No episode has ended yet."
    assert traces_in(page.locator("#metrics .chart").first)[0]["x"] == [10]


def test_the_evaluations_bookkeeping_is_charted_after_the_users_own_metrics(visit):
    class OwnMetrics(rs.Callback):
        def on_episode_end(self, episode):
            episode.log("crashes", 1)

        def on_train_result(self, result):
            # A key that first appears after the first evaluation is later in the log than the bookkeeping.
            if result["iteration"] > 1:
                result["difficulty"] = 2

    train(config(Counter, OwnMetrics(), evaluation={"every": 1, "episodes": 1}), 2)

    page = visit(rs.write_report("run"))

    titles = page.locator("#metrics .grid").first.locator("h3").all_text_contents()
    names = [title.split()[0] for title in titles]
    assert names[:2] == ["crashes", "difficulty"]
    assert names[-2:] == ["dropped", "cut_off"]
