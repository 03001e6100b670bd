"""The report in headless Chromium. The `visit` fixture fails a test on any console message or network request."""

import csv
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from toys import Counter, Scripted, Walk, config, train

import rollscope as rs
from rollscope.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def air(tmp_path_factory, browser):
    """The air-traffic example, cut short, with the report that `rollscope train` leaves."""
    run = tmp_path_factory.mktemp("air") / "night shift"
    short = "--stop.iterations 4 --rollout.batch-steps 320 --env-config.steps 30 --env-config.arrivals 0.9"
    short += " --evaluation.every 2 --evaluation.episodes 3 --video.every 2 --video.scale 0.4 --progress false"
    example = ["--config", str(EXAMPLES / "air_traffic.toml"), "--run-dir", str(run)]
    assert main(["train", *example, *short.split(), "--callbacks", "{class='actions', by='policy'}"]) == 0
    return run


def drawn(card):
    """Scroll to a card, and return the traces of its chart once that is on the screen."""
    card.scroll_into_view_if_needed()
    card.locator(".plot .trace path, .plot .hm image").first.wait_for(state="attached")
    return card.locator(".plot > div").evaluate("plot => plot.data")


def plays(page):
    page.locator("video").evaluate("video => video.play()")
    page.wait_for_function("() => document.querySelector('video').currentTime > 0")
    return page.locator("video").evaluate("video => (video.pause(), video.videoWidth > 0 && !video.error)")


def column(page, name):
    names = page.locator("#episodes th").all_text_contents()
    return page.locator(f"#episodes td:nth-child({names.index(name) + 1})").all_text_contents()


@pytest.mark.parametrize("width", [1280, 390])
def test_the_air_traffic_report_draws_every_chart_and_plays_a_video_from_one_file(air, visit, width):
    page = visit(shutil.copy(air / "report.html", "alone.html"), width)

    assert plays(page)
    charts = [drawn(card) for card in page.locator(".chart").all()]

    assert len(charts) >= 14
    means = [each["train/return/mean"] for each in rs.load_run(air).metrics]
    band, line = charts[0][:2]
    assert (line["x"], line["y"]) == ([320, 640, 960, 1280], pytest.approx(means, rel=1e-4))
    assert band["fill"] == "toself"
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.locator("#baselines .scroll").evaluate("box => box.scrollWidth <= box.clientWidth")
    assert page.locator("#summary .badge").text_content() == "finished"


def test_metrics_can_be_searched_and_the_band_changed(air, visit):
    page = visit(air / "report.html")

    page.get_by_label("What every chart's band shows").select_option("range")
    page.get_by_label("Search metrics").fill("TRAIN conflicts")

    assert page.locator("#metrics h3").all_text_contents() == ["conflicts mean"]
    band = drawn(page.locator("#metrics .chart"))[0]
    assert band["y"][:4] == [each["train/conflicts/max"] for each in rs.load_run(air).metrics]
    page.get_by_label("Search metrics").fill("nothing like it")
    assert page.locator("#metrics .empty").text_content() == "Nothing has that name."


def test_the_comparison_shows_its_intervals_and_charts_the_metric_that_is_clicked(air, visit):
    page = visit(air / "report.html")
    evaluated = [each for each in rs.load_run(air).metrics if "eval/return/mean" in each]

    page.locator("#baselines").get_by_role("button", name="conflicts").click()

    low, high = page.locator("#baselines tbody tr").first.locator("td").nth(4).text_content().split(" to ")
    expected = [evaluated[-1][f"eval/vs/straight/return/{bound}"] for bound in ("ci_low", "ci_high")]
    assert [float(low), float(high)] == pytest.approx(expected, rel=1e-3)
    (trace,) = drawn(page.locator("#baselines .chart"))
    assert trace["y"] == pytest.approx([each["eval/vs/straight/conflicts/diff"] for each in evaluated], rel=1e-4)


def test_episodes_sort_and_the_command_beside_the_worst_replays_it(air, visit, capsys):
    page = visit(air / "report.html")
    episodes = rs.load_run(air).episodes
    worst = min(episodes, key=lambda each: each["return"])

    assert column(page, "episode")[0] == worst["id"]
    program, *arguments = shlex.split(page.locator("#episodes code").first.text_content())
    for _ in range(2):
        page.locator("#episodes").get_by_role("button", name="conflicts").click()
    most = [float(text) for text in column(page, "conflicts")]
    page.get_by_role("button", name="Next").click()
    most += [float(text) for text in column(page, "conflicts")]
    page.get_by_label("Source").select_option("evaluation")

    assert most == sorted((each["metrics/conflicts"] for each in episodes), reverse=True)[:30]
    assert sorted(column(page, "episode")) == [each["id"] for each in episodes if each["evaluation"]]
    page.get_by_label("Last tenth of the run").check()
    assert column(page, "iteration") == ["4"] * 3
    assert (program, main(arguments)) == ("rollscope", 0)
    assert f"Episode {worst['id']} repeated exactly" in capsys.readouterr().out
    again = visit(rs.write_report(air, output="again.html", embed_mb=0))
    again.get_by_role("button", name="Watch").first.click()
    assert plays(again)
    assert again.locator("video").get_attribute("src").endswith(f"/night%20shift/videos/replay-{worst['id']}.mp4")


def test_videos_go_by_iteration(air, visit):
    page = visit(air / "report.html")
    assert "iteration 4 · 1,280 env steps" in page.locator("#learning").text_content()

    page.get_by_label("Earlier").click()

    assert "iteration 2 · 640 env steps" in page.locator("#learning").text_content()
    assert plays(page)


def test_several_runs_overlay_and_show_the_settings_that_differ(visit):
    results = [train(config(Walk, run_dir=name, ppo={"lr": lr}), 3) for name, lr in (("slow", 1e-4), ("fast", 0.01))]
    assert main(["report", "slow", "fast"]) == 0

    page = visit("slow/report.html")

    curves = [trace["y"] for trace in drawn(page.locator("#learning .chart")) if "fill" not in trace]
    assert curves == [pytest.approx([each["train/return/mean"] for each in run], rel=1e-4) for run in results]
    assert page.locator("#differences td").all_text_contents() == ["ppo.lr", "0.0001", "0.01"]
    assert set(column(page, "run")) == {"slow", "fast"}


def test_a_run_with_no_result_or_no_finished_episode_still_has_a_page(visit):
    with rs.Trainer(config(Counter, env_config={"length": 99}, stop={"iterations": 5})) as trainer:
        empty = visit(rs.write_report("run", output="empty.html"))
        trainer.train()
        early = visit(rs.write_report("run"))

    assert empty.locator(".badge").text_content() == "no results yet"
    assert early.locator(".badge").text_content() == "limit not reached"
    assert early.locator("#learning .empty").text_content() == "No episode has ended yet."
    assert drawn(early.locator("#metrics .chart").first)[0]["x"] == [10]


NAMES = ["</script><b>", "../x", "=1+1", "__proto__", "<!--<script>", "%{y}&amp;\x1b[31m"]


class Named(rs.Callback):
    def on_episode_end(self, episode, metrics):
        for name in NAMES:
            episode.log(name, 1)
            metrics.histogram(name, [1, 2])
            metrics.image(name, np.eye(8))

    def on_train_result(self, result):
        result.update(dict.fromkeys(NAMES, -1.5), note="=1+1")


@pytest.fixture
def named_runs(capsys):
    """Three runs named like markup, a formula and a path, in each of which metrics, agents and settings are too."""
    script = [(NAMES, {}, (), ()), (NAMES, dict.fromkeys(NAMES, 1), ["__all__"], ())]
    settings = {"env_config": {"script": script}, "step_log": {"every": 1}, "progress": True}
    settings["evaluation"] = {"every": 1, "episodes": 2, "baselines": {"<b>=1+1": "random"}}
    runs = ["runs/a/</script><b>", "runs/b/script><b>", "runs/=1+1", "runs/a/../x"]
    Path("runs/a").mkdir(parents=True)
    for run in runs:
        train(config(Scripted, Named(), rs.ActionCounts(), steps=1, run_dir=run, **settings), 2)
    return runs


def test_names_stay_text_in_the_page(named_runs, visit):
    page = visit(rs.write_report(named_runs))

    assert page.title() == "</script><b>, b/script><b>, runs/=1+1, runs/x · rollscope"
    for name in NAMES:
        page.get_by_label("Search metrics").fill(f"train/{name}/mean")
        assert f"{name} mean" in page.locator("#metrics h3").all_text_contents()
        assert column(page, name) == column(page, f"agent/{name}/return") == ["1"] * 15
    page.get_by_label("Search histograms").fill("train/</script>")
    assert drawn(page.locator("#histograms .chart").first)[0]["type"] == "heatmap"
    assert page.locator("#baselines th").nth(2).text_content() == "<b>=1+1"
    assert shlex.split(page.locator("#episodes code").first.text_content())[2] == named_runs[0]
    drawn(page.locator("#learning .chart"))
    page.locator("#learning .plot > div").evaluate("plot => Plotly.Fx.hover(plot, [{curveNumber: 0, pointNumber: 0}])")
    assert page.locator("#learning .hovertext text").text_content().startswith("</script><b>: 6")
    assert page.evaluate("[...document.querySelectorAll('b b, b:empty, body > b')].length") == 0


def test_names_stay_text_in_files_the_csv_and_the_terminal(named_runs, capsys, tmp_path):
    run = "runs/=1+1"
    cells = []
    for table in ("metrics", "episodes", "steps", "histograms", "media"):
        assert main(["export", run, table]) == 0
        with open(f"{run}/{table}.csv", newline="") as file:
            cells += [cell for row in csv.reader(file) for cell in row]
    assert main(["report", run, "--output", "\x1b[31m.html"]) == 0

    assert {"'=1+1", "</script><b>", "../x", "-1.5", "train/=1+1/mean"} <= set(cells)
    assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]
    pictures = list(tmp_path.rglob("*.png"))
    assert {path.parent for path in pictures} == {Path(each, "images").resolve() for each in named_runs}
    assert not [path for path in pictures if set(path.name) & set("<>=\x1b")]
    printed = capsys.readouterr().out
    assert "</script><b> 1" in printed
    assert "\x1b" not in printed
