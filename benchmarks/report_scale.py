"""The report of a large run: python benchmarks/report_scale.py [--iterations N] [--metrics N]

A real run of one iteration gives the settings and the form of each line. The logs are then extended with made-up
values, 100 episodes an iteration, and `rollscope report` is measured in a process of its own at three sizes.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import rollscope as rs
from rollscope.metrics.collector import Histogram, statistics
from rollscope.utils.readable_json import json_line

EPISODES_PER_ITERATION = 100
ENV_STEPS_PER_ITERATION = 2048
EVALUATE_EVERY = 20
# How many of the custom metrics are also in each episode's line, and how many metrics get a histogram.
EPISODE_METRICS = 5
HISTOGRAMS = 5

# The process reads its own peak memory, since the one that wait4 gives can be that of the parent that forked it.
REPORT_AND_PRINT_PEAK_KIB = """
import sys
from rollscope.cli import main

assert main(["report", sys.argv[1]]) == 0
status = open("/proc/self/status").read()
print(status.split("VmHWM:")[1].split()[0])
"""


class Templates(NamedTuple):
    """Real lines of `metrics.jsonl` and `episodes.jsonl`, which the made-up ones copy."""

    result: dict
    episode: dict


class Cost(NamedTuple):
    cpu_seconds: float
    peak_mb: float


def start_run(run: Path) -> Templates:
    """Make a real run folder with empty logs, and return the lines of its one iteration."""
    evaluation = {"every": 1, "baselines": {"random": "random"}}
    with rs.Trainer(rs.Config(env="CartPole-v1", run_dir=run, evaluation=evaluation, progress=False)) as trainer:
        result = trainer.train()
    for log in run.glob("*.jsonl"):
        log.unlink()
    return Templates(dict(result), result.episodes[0].line())


def append_iterations(run: Path, templates: Templates, iterations: range, custom_metrics: int) -> None:
    """Add made-up iterations to the run's logs."""
    rng = np.random.default_rng(iterations.start)
    names = ["return", "length", *(f"custom_{number}" for number in range(custom_metrics))]
    with (
        (run / "metrics.jsonl").open("a") as metrics_log,
        (run / "episodes.jsonl").open("a") as episodes_log,
        (run / "histograms.jsonl").open("a") as histograms_log,
    ):
        for iteration in iterations:
            values = {name: rng.normal(np.log(iteration), 1, EPISODES_PER_ITERATION).tolist() for name in names}
            metrics_log.write(json_line(result_line(templates.result, iteration, values, rng)))
            episodes_log.writelines(map(json_line, episode_lines(templates.episode, iteration, values)))
            histograms_log.write(json_line(histograms_line(iteration, values)))


def result_line(template: dict, iteration: int, values: dict[str, list[float]], rng: np.random.Generator) -> dict:
    """Return the template with its floats jittered, and with the stats of `values`."""
    has_evaluation = iteration % EVALUATE_EVERY == 0
    result = {}
    for key, value in template.items():
        if key.startswith("eval/") and not has_evaluation:
            continue
        result[key] = value * rng.uniform(0.9, 1.1) if type(value) is float else value
    result["iteration"] = iteration
    result["env_steps"] = ENV_STEPS_PER_ITERATION * iteration
    result["episodes"] = EPISODES_PER_ITERATION * iteration
    result["time/total_s"] = template["time/total_s"] * iteration
    for name, series in values.items():
        result.update(statistics(f"train/{name}", series))
    return result


def episode_lines(template: dict, iteration: int, values: dict[str, list[float]]) -> Iterator[dict]:
    metric_names = [name for name in values if name.startswith("custom_")][:EPISODE_METRICS]
    for index in range(EPISODES_PER_ITERATION):
        yield template | {
            "id": f"train-{iteration * EPISODES_PER_ITERATION + index}",
            "iteration": iteration,
            "replayable": index < 2,
            "return": values["return"][index],
            "metrics": {name: values[name][index] for name in metric_names},
        }


def histograms_line(iteration: int, values: dict[str, list[float]]) -> dict:
    histograms = {}
    for name in list(values)[:HISTOGRAMS]:
        histogram = Histogram.of(values[name])
        histograms[f"train/{name}"] = {"edges": histogram.edges, "counts": histogram.counts}
    return {"iteration": iteration, "env_steps": ENV_STEPS_PER_ITERATION * iteration, "histograms": histograms}


def measure_report(run: Path) -> Cost:
    """Run `rollscope report` in a process of its own. Linux only."""
    cpu_seconds_before = children_cpu_seconds()
    command = [sys.executable, "-c", REPORT_AND_PRINT_PEAK_KIB, run]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    peak_kib = int(output.split()[-1])
    return Cost(children_cpu_seconds() - cpu_seconds_before, peak_kib * 1024 / 1e6)


def children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def size_in_mb(run: Path, pattern: str) -> float:
    return sum(path.stat().st_size for path in run.glob(pattern)) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--iterations", type=int, default=10_000)
    parser.add_argument("--metrics", type=int, default=50, help="custom metrics in each result")
    parser.add_argument("--keep", type=Path, metavar="FILE", help="copy the last report here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "large")
        templates = start_run(run)
        print("| Iterations | Episodes | Logs | CPU time | Peak memory | Page |\n|---|---|---|---|---|---|")
        logged_iterations = 0
        for iterations in (args.iterations // 10, args.iterations // 2, args.iterations):
            append_iterations(run, templates, range(logged_iterations + 1, iterations + 1), args.metrics)
            logged_iterations = iterations
            cost = measure_report(run)
            print(
                f"| {iterations:,} | {iterations * EPISODES_PER_ITERATION:,} | {size_in_mb(run, '*.jsonl'):.0f} MB "
                f"| {cost.cpu_seconds:.1f} s | {cost.peak_mb:.0f} MB | {size_in_mb(run, '*.html'):.1f} MB |"
            )
        if args.keep:
            shutil.copyfile(run / "report.html", args.keep)


if __name__ == "__main__":
    main()
