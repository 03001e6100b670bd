"""The report of a large run: python benchmarks/report_scale.py [--iterations N] [--metrics N]

A real run of one iteration gives the settings and the form of each line. The logs are then extended with made-up
figures, 100 episodes an iteration, and `rollscope report` is measured in a process of its own at three sizes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import rollscope as rs
from rollscope.metrics.collector import Histogram, statistics
from rollscope.utils.readable_json import json_line

EPISODES, EPISODE_METRICS, HISTOGRAMS = 100, 5, 5


def first_iteration(run: Path) -> tuple[dict, dict]:
    evaluation = {"every": 1, "baselines": {"random": "random"}}
    with rs.Trainer(rs.Config(env="CartPole-v1", run_dir=run, evaluation=evaluation, progress=False)) as trainer:
        result = trainer.train()
    return dict(result), result.episodes[0].line()


def extend(run: Path, template: tuple[dict, dict], iterations: range, metrics: int) -> None:
    """Append iterations with `metrics` custom metrics, an evaluation every 20, and some histograms."""
    rng, (first, episode) = np.random.default_rng(iterations.start), template
    names = ["return", "length", *(f"custom_{number}" for number in range(metrics))]
    logs = {name: (run / f"{name}.jsonl").open("a") for name in ("metrics", "episodes", "histograms")}
    for iteration in iterations:
        at = {"iteration": iteration, "env_steps": 2048 * iteration}
        values = dict(zip(names, rng.normal(np.log(iteration), 1, (len(names), EPISODES)).tolist(), strict=True))
        kept = {key: value for key, value in first.items() if iteration % 20 == 0 or not key.startswith("eval/")}
        result = {key: value * rng.uniform(0.9, 1.1) if type(value) is float else value for key, value in kept.items()}
        result |= at | {"episodes": EPISODES * iteration, "time/total_s": first["time/total_s"] * iteration}
        for name in names:
            result |= statistics(f"train/{name}", values[name])
        logs["metrics"].write(json_line(result))
        for place in range(EPISODES):
            own = {name: values[name][place] for name in names[2 : 2 + EPISODE_METRICS]}
            line = {"id": f"train-{iteration * EPISODES + place}", "iteration": iteration, "replayable": place < 2}
            logs["episodes"].write(json_line(episode | line | {"return": values["return"][place], "metrics": own}))
        binned = {f"train/{name}": Histogram.of(values[name]) for name in names[:HISTOGRAMS]}
        plain = {key: {"edges": each.edges, "counts": each.counts} for key, each in binned.items()}
        logs["histograms"].write(json_line(at | {"histograms": plain}))
    for log in logs.values():
        log.close()


def measure(run: Path) -> tuple[float, float]:
    """Return the CPU seconds and the peak resident megabytes of one `rollscope report`. Linux only."""
    # The process reads its own peak, since the one that wait4 gives can be that of the parent that forked it.
    code = (
        "import sys; from rollscope.cli import main; assert main(['report', sys.argv[1]]) == 0; "
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    before = sum(os.times()[2:4])
    output = subprocess.run([sys.executable, "-c", code, run], capture_output=True, text=True, check=True).stdout
    return sum(os.times()[2:4]) - before, int(output.split()[-1]) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--iterations", type=int, default=10_000)
    parser.add_argument("--metrics", type=int, default=50, help="custom metrics in each result")
    parser.add_argument("--keep", type=Path, metavar="FILE", help="copy the last report here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run, done = Path(folder, "large"), 0
        template = first_iteration(run)
        for log in run.glob("*.jsonl"):
            log.unlink()
        print("| Iterations | Episodes | Logs | CPU time | Peak memory | Page |\n|---|---|---|---|---|---|")
        for size in (args.iterations // 10, args.iterations // 2, args.iterations):
            extend(run, template, range(done + 1, size + 1), args.metrics)
            done, (seconds, peak) = size, measure(run)
            logs, page = (sum(path.stat().st_size for path in run.glob(each)) / 1e6 for each in ("*.jsonl", "*.html"))
            print(
                f"| {size:,} | {size * EPISODES:,} | {logs:.0f} MB | {seconds:.1f} s | {peak:.0f} MB | {page:.1f} MB |"
            )
        if args.keep:
            args.keep.write_bytes((run / "report.html").read_bytes())


if __name__ == "__main__":
    main()
