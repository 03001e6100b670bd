"""What the report says, checked without a browser."""

import base64
import itertools
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from toys import Counter, Walk, config, lines, train

import rollscope as rs
from rollscope.cli import main
from rollscope.metrics.collector import Histogram, statistics
from rollscope.report.curves import Curves
from rollscope.report.episodes import EpisodeTable
from rollscope.report.histograms import Heatmaps

SHORT = ["train", "CartPole-v1", "--run-dir", "run", "--rollout.batch-steps", "64", "--ppo.epochs", "1"]


def result(iteration, **keys):
    return {"iteration": iteration, "env_steps": 10 * iteration, **keys}


def test_a_long_curve_pools_neighbouring_iterations_exactly_and_keeps_a_spike():
    rng = np.random.default_rng(0)
    values = [rng.normal(iteration / 100, 2, rng.integers(0, 6)).tolist() for iteration in range(2000)]
    curves = Curves(lines=2000, most=10)
    for iteration, each in enumerate(values, 1):
        curves.add(result(iteration, loss=1e6 if iteration == 777 else 1.0, **statistics("train/x", each)))

    by_key = {curve["key"]: curve for curve in curves.for_page(points=200)}

    x, ends = by_key["train/x"], [0, *by_key["train/x"]["iteration"]]
    pooled = [np.concatenate(values[start:stop]) for start, stop in itertools.pairwise(ends)]
    assert 90 <= len(pooled) <= 100
    for name, figure in {"mean": np.mean, "std": np.std, "low": np.min, "high": np.max, "size": len}.items():
        assert x[name] == pytest.approx([figure(each) for each in pooled], rel=1e-3)
    assert (max(by_key["loss"]["high"]), by_key["loss"]["env_steps"][-1]) == (1e6, 20_000)


def test_a_curve_that_moves_little_beside_its_size_keeps_its_shape():
    curves = Curves(lines=3, most=10)
    for iteration in (1, 2, 3):
        curves.add(result(iteration, clock=1e9 + iteration / 4, note="text", huge=10**400))

    assert [curve["mean"] for curve in curves.for_page(100)] == [[1e9 + 0.25, 1e9 + 0.5, 1e9 + 0.75]]


def test_keys_that_never_repeat_are_capped_but_never_push_out_the_return():
    curves = Curves(lines=50, most=5)
    for iteration in range(1, 51):
        curves.add(result(iteration, **{f"flight{iteration}": 1}, **statistics("train/return", [1] * (iteration > 40))))

    assert (curves.names(), curves.overflowed) == ([*(f"flight{n}" for n in range(1, 6)), "train/return"], True)


def test_a_long_table_keeps_the_true_extremes_of_every_column_and_a_sample_of_the_whole_run():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(25_000, 3)).round(4)
    episodes = [
        {"id": f"e{n}", "iteration": n, "evaluation": n % 1000 == 0, "replayable": n % 50 == 0}
        | {"return": a, "length": b, "metrics": {"late": c} if n > 12_000 else {}}
        for n, (a, b, c) in enumerate(scores.tolist())
    ]
    table = EpisodeTable(len(episodes), 25_000, 400, agents=(), wanted={"e4321"})

    table.read(episodes)

    shown = table.for_page()
    kept = {int(row[0][1:]) for row in shown["rows"]}
    assert (shown["total"], shown["columns"]) == (25_000, ["return", "length", "late"])
    assert len(kept) <= 401
    everyone, replayable, late = np.arange(25_000), np.arange(0, 25_000, 50), np.arange(12_001, 25_000)
    for among, column in ((everyone, 0), (replayable, 0), (everyone, 1), (late, 2)):
        for period in (among, among[among > 22_500]):
            order = period[np.argsort(scores[period, column])]
            assert {*order[:10], *order[-10:]} <= kept
    assert {4321, 24_999} <= kept
    assert np.diff(sorted(kept)).max() < 300


def test_a_heat_map_puts_moving_histograms_on_one_scale_from_the_first_to_the_last():
    maps = Heatmaps(most=1)
    for iteration in range(1, 1000):
        binned = Histogram.of(np.linspace(iteration, iteration + 100, 50))
        maps.add(result(iteration, key="x", edges=binned.edges, counts=binned.counts))

    (shown,) = maps.for_page(columns=50)

    shares, steps = np.array(shown["shares"]), np.array(shown["env_steps"])
    assert (len(steps), steps[0], steps[-1]) == (50, 10, 9990)
    assert np.diff(steps).max() < 300
    assert shares.sum(axis=0) == pytest.approx(1000, abs=3)
    assert shown["centres"] @ shares / 1000 == pytest.approx(steps / 10 + 50, abs=5)


def test_the_comparison_is_the_latest_and_an_on_demand_one_is_not_pooled_with_the_rest(page_data):
    evaluation = {"every": 1, "episodes": 4, "baselines": {"dice": "random"}, "lower_is_better": ["length"]}
    with rs.Trainer(config(Walk, evaluation=evaluation)) as trainer:
        scheduled = [trainer.train(), trainer.train()]
        final = trainer.evaluate(episodes=7)

    (run,) = page_data(rs.write_report("run"))["runs"]

    (comparison,) = run["comparisons"]
    returns, lengths = comparison["rows"]
    for figure in ("diff", "ci_low", "ci_high", "win_rate", "count"):
        assert returns[figure] == final[f"eval/vs/dice/return/{figure}"]
    assert (returns["direction"], lengths["direction"]) == (1, -1)
    curves = {curve["on_demand"]: curve for curve in run["curves"] if curve["key"] == "eval/vs/dice/return"}
    assert (curves[False]["size"], curves[True]["size"]) == ([4, 4], [7])
    assert curves[False]["low"] == pytest.approx([each["eval/vs/dice/return/ci_low"] for each in scheduled], rel=1e-4)
    assert sum(run["seconds"].values()) == pytest.approx(scheduled[-1]["time/total_s"])


def test_videos_are_embedded_up_to_the_limit_latest_and_first_before_the_rest(page_data):
    train(config(Counter, video={"every": 1}), 5)
    size = max(path.stat().st_size for path in Path("run/videos").iterdir())

    page = rs.write_report("run", output="out/page.html", embed_mb=3.5 * size / 1e6)

    clips = page_data(page)["runs"][0]["media"]
    assert [clip["number"] for clip in clips] == [1, None, 2, None, 0]
    embedded = base64.b64decode(re.search('id="media-0">(.*?)<', page.read_text("utf-8"))[1])
    assert embedded == (page.parent / clips[-1]["link"]).read_bytes() == max(Path("run/videos").iterdir()).read_bytes()


def test_a_file_outside_the_run_or_one_that_is_gone_is_left_out(page_data):
    train(config(Counter, video={"every": 1}), 2)
    min(Path("run/videos").iterdir()).unlink()
    Path("private.png").write_text("private")
    with open("run/media.jsonl", "a") as log:
        log.write(json.dumps(result(2, key="x", file="../private.png")) + "\n")

    assert [clip["iteration"] for clip in page_data(rs.write_report("run"))["runs"][0]["media"]] == [2]


def test_runs_of_one_name_are_told_apart_and_a_run_given_twice_counts_once(page_data):
    for seed in (1, 2):
        train(config(Counter, run_dir=f"seed{seed}/run", seed=seed))

    page = rs.write_report(sorted(Path().glob("*/run")), "seed1/../seed1/run")

    assert page.resolve() == Path("seed1/run/report.html").resolve()
    assert [run["name"] for run in page_data(page)["runs"]] == ["seed1/run", "seed2/run"]
    assert [(row["name"], row["values"]) for row in page_data(page)["settings"] if row["differs"]] == [
        ("seed", ["1", "2"])
    ]


def test_a_log_from_another_program_and_too_many_runs_get_clear_errors():
    train(config(Counter))
    for number in range(21):
        Path(f"copy{number}").mkdir()
        Path(f"copy{number}/config.toml").write_bytes(Path("run/config.toml").read_bytes())
    Path("run/metrics.jsonl").write_text('{"loss": 1}\n')

    with pytest.raises(rs.ConfigError, match=r"not as rollscope wrote it.*iteration"):
        rs.write_report("run")
    with pytest.raises(rs.ConfigError, match="at most 20 runs"):
        rs.write_report(Path().glob("copy*"))


def test_train_and_resume_each_end_with_a_report(page_data, capsys):
    main([*SHORT, "--stop.iterations", "1"])
    first = page_data("run/report.html")["runs"][0]
    main(["resume", "run", "--stop.iterations", "3"])

    assert [run["totals"]["iteration"] for run in (first, page_data("run/report.html")["runs"][0])] == [1, 3]
    assert capsys.readouterr().out.count("Report: run/report.html\n") == 2


@pytest.mark.filterwarnings("always:No new report")
def test_a_report_that_fails_does_not_fail_the_run(capsys):
    Path("run/report.html").mkdir(parents=True)

    assert main([*SHORT, "--stop.iterations", "1"]) == 0

    assert "warning: No new report was written" in capsys.readouterr().err
    assert not list(Path("run").glob(".*partial"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_run_gets_a_report_while_it_runs_and_however_it_is_stopped(number, page_data):
    command = [sys.executable, "-m", "rollscope", *SHORT, "--stop.seconds", "200"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stdout if line.startswith("iteration 2 "))
            (running,) = page_data(rs.write_report("run", output="meanwhile.html"))["runs"]
        finally:
            process.send_signal(number)
        process.communicate()
    if number == signal.SIGKILL:
        with open("run/episodes.jsonl", "a") as log:
            log.write('{"id": "train-')
        assert main(["report", "run"]) == 0
    else:
        assert process.returncode == 128 + number

    (stopped,) = page_data("run/report.html")["runs"]
    assert (running["reached"], stopped["reached"]) == (None, None)
    assert 2 <= running["totals"]["iteration"] <= stopped["totals"]["iteration"] == len(lines("run/metrics.jsonl"))
