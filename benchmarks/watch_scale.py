"""What the live page and the inspector cost: python benchmarks/watch_scale.py [--iterations N]

One server follows a short run and another a long one, with the made-up logs of report_scale.py. In turn, each run gains
an iteration and its server is asked for the news. Then a real episode of 1,000 steps is replayed, opened and scrubbed.
"""

import argparse
import contextlib
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright
from report_scale import EPISODES_PER_ITERATION, append_iterations, start_run

import rollscope as rs

SHORT_RUN = 100
CUSTOM_METRICS = 50
UPDATES = 60
ROUNDS = 3
EPISODE_STEPS = 1000
COMMAND = [sys.executable, "-m", "rollscope"]

# Moves one step at a time, and returns how long each takes until its frame is decoded and the page is laid out.
SCRUB = """async () => {
  const root = document.querySelector(".inspector");
  const times = [];
  for (let step = 0; step < 200; step++) {
    const start = performance.now();
    root.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight" }));
    await root.querySelector(".frame img").decode();
    root.getBoundingClientRect();
    times.push(performance.now() - start);
  }
  return times;
}"""


@contextlib.contextmanager
def watching(run: Path) -> Iterator[tuple[str, psutil.Process]]:
    with subprocess.Popen([*COMMAND, "watch", run], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            yield server.stdout.readline().decode().strip(), psutil.Process(server.pid)
        finally:
            server.terminate()


class FollowedRun:
    """A made-up run, and a browser's view of it."""

    def __init__(self, run: Path, iterations: int, servers: contextlib.ExitStack) -> None:
        self.run = run
        self.iterations = iterations
        self.templates = start_run(run)
        append_iterations(run, self.templates, range(1, iterations + 1), CUSTOM_METRICS)
        self.url, self.server = servers.enter_context(watching(run))
        self.version = ""
        self.update_seconds: list[float] = []
        started = time.perf_counter()
        while self.ask(since="")["data"]["runs"][0]["share_read"] < 1:
            pass
        self.first_reading_seconds = time.perf_counter() - started

    def ask(self, since: str) -> dict:
        with urllib.request.urlopen(f"{self.url}data?since={since}") as response:
            news = json.load(response)
        self.version = news["version"]
        return news

    def time_an_update(self) -> None:
        self.iterations += 1
        append_iterations(self.run, self.templates, range(self.iterations, self.iterations + 1), CUSTOM_METRICS)
        started = time.perf_counter()
        assert self.ask(self.version)["patches"]
        self.update_seconds.append(time.perf_counter() - started)

    def peak_mb(self) -> float:
        """Linux only."""
        status = Path(f"/proc/{self.server.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def measure_updates(folder: Path, long_run: int) -> None:
    with contextlib.ExitStack() as servers:
        runs = {size: FollowedRun(folder / str(size), size, servers) for size in (SHORT_RUN, long_run)}
        for _ in range(UPDATES):
            for run in runs.values():
                run.time_an_update()
        for size, run in runs.items():
            print(
                f"{size:,} iterations, {size * EPISODES_PER_ITERATION:,} episodes: first reading "
                f"{run.first_reading_seconds:.1f} s, an update {1000 * statistics.fmean(run.update_seconds):.0f} ms "
                f"(at most {1000 * max(run.update_seconds):.0f}), peak memory {run.peak_mb():.0f} MB"
            )
    short, long = (statistics.fmean(run.update_seconds) for run in runs.values())
    print(f"An update of the long run costs {long / short:.2f}x that of the short one")


def measure_inspector(run: Path) -> None:
    rollout = {"envs": 1, "batch_steps": EPISODE_STEPS}
    env_config = {"max_episode_steps": EPISODE_STEPS}
    config = rs.Config(env="Pendulum-v1", env_config=env_config, rollout=rollout, run_dir=run, progress=False)
    with rs.Trainer(config) as trainer:
        (episode,) = trainer.train().episodes
    assert episode.length == EPISODE_STEPS

    replays, openings = [], []
    with watching(run) as (url, _), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(url)
        for _ in range(ROUNDS):
            started = time.perf_counter()
            subprocess.run([*COMMAND, "replay", run, episode.id], check=True, capture_output=True)
            replays.append(time.perf_counter() - started)

            page.keyboard.press("Escape")
            page.locator("#episodes").get_by_role("button", name=episode.id, exact=True).click()
            started = time.perf_counter()
            page.wait_for_function("() => document.querySelector('.course')")
            openings.append(time.perf_counter() - started)
        steps = page.evaluate(SCRUB)
    replay, opening = statistics.median(replays), statistics.median(openings)
    print(f"{EPISODE_STEPS:,} steps: replay {replay:.1f} s, inspector {opening:.1f} s ({opening / replay:.2f}x)")
    print(f"One step of the timeline: {statistics.median(steps):.0f} ms (at most {max(steps):.0f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--iterations", type=int, default=10_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure_updates(Path(folder), args.iterations)
        measure_inspector(Path(folder, "pendulum"))


if __name__ == "__main__":
    main()
