"""Self-play and the central critic: python benchmarks/games.py [PART...]"""

import argparse
import functools
import random
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pettingzoo
import psutil

import rollscope as rs
from rollscope.config.toml_file import read_settings

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def make_tic_tac_toe():
    return pettingzoo.make("aec", "classic/tictactoe_v3")


@functools.cache
def best_result(own, other):
    """The result of best play for whoever is to move, given the cells of each side."""
    if any(other.issuperset(line) for line in LINES):
        return -1
    return max((-best_result(other, own | {cell}) for cell in set(range(9)) - own - other), default=0)


def perfect(obs):
    own, other = (frozenset(np.flatnonzero(obs["observation"][..., plane]).tolist()) for plane in (0, 1))
    results = {cell: -best_result(other, own | {cell}) for cell in sorted(set(range(9)) - own - other)}
    return random.choice([cell for cell, result in results.items() if result == max(results.values())])


def outcomes(result, name):
    counts = "/".join(str(result[f"eval/match/{name}/{key}"]) for key in ("wins", "draws", "losses"))
    score, low, high = (result[f"eval/match/{name}/{key}"] for key in ("score", "ci_low", "ci_high"))
    return f"{name} {counts}, score {score:.3f} ({low:.2f} to {high:.2f})"


def tic_tac_toe(folder, seed):
    """Wins, draws and losses in 400 games each."""
    settings = {
        "self_play": {"every": 10},
        "model": {"hidden": [128, 128], "activation": "relu"},
        "rollout": {"envs": 32, "batch_steps": 4096},
        "ppo": {"epochs": 4, "minibatch": 256, "entropy": 0.1},
        "stop": {"env_steps": 500_000},
    }
    with rs.Trainer(rs.Config(env=make_tic_tac_toe, seed=seed, run_dir=folder, progress=False, **settings)) as trainer:
        seconds = trainer.fit()["time/total_s"]
        result = trainer.evaluate(episodes=400, opponents={"random": "random", "perfect": perfect})
    return f"{seconds:.0f} s; {outcomes(result, 'random')}; {outcomes(result, 'perfect')}"


def connect_four(folder, seed):
    """The last weights of the example, on new seeds. Against its early self, games start with two random moves."""
    config = rs.Config(**read_settings(EXAMPLES / "connect_four.toml"), seed=seed, run_dir=folder, progress=False)
    early = Path(folder, "early")
    with rs.Trainer(config) as trainer:
        while trainer.env_steps < config.stop.env_steps / 10:
            trainer.train()
        trainer.save(early)
        seconds = trainer.fit()["time/total_s"]
        result = trainer.evaluate(episodes=400, seed=1000)
        result |= trainer.evaluate(episodes=200, opponents={"early": early}, opening_moves=2)
    return f"{seconds:.0f} s; " + "; ".join(outcomes(result, name) for name in ("random", "win_or_block", "early"))


def pool_cost(folder, seed):
    """Speed with a pool of 20 against that with no self-play, taking turns, and memory while copies come and go."""
    base = rs.Config(env=make_tic_tac_toe, seed=seed, progress=False)
    plain = rs.Trainer(base.replace(run_dir=Path(folder, "plain")))
    pooled = rs.Trainer(base.replace(run_dir=Path(folder, "pooled"), self_play={"every": 1}))
    with plain, pooled:
        for _ in range(25):
            pooled.train()
        plain.train()
        ratios = [seconds_for(plain.train) / seconds_for(pooled.train) for _ in range(20)]
        before = psutil.Process().memory_info().rss
        for _ in range(100):
            pooled.train()
        growth = (psutil.Process().memory_info().rss - before) / 1e6
    return f"{statistics.median(ratios):.2f} of the speed; {growth:+.1f} MB over 100 more copies"


def seconds_for(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def spread(folder, seed):
    """The return of 100 greedy episodes, and the explained variance over the last 10 iterations."""
    lines = []
    for critic in ("own", "state"):
        settings = read_settings(EXAMPLES / "simple_spread.toml") | {"evaluation": {"episodes": 100}, "video": {}}
        config = rs.Config(**settings, seed=seed, run_dir=Path(folder, critic), progress=False)
        with rs.Trainer(config.replace(model={"critic": critic}, checkpoint={"best_by": None})) as trainer:
            trainer.fit()
            score = trainer.evaluate()["eval/return/mean"]
        results = list(rs.load_run(trainer.run_dir).read("metrics"))[-10:]
        explained = statistics.fmean(result["learn/default/explained_variance"] for result in results)
        lines.append(f"{critic}: return {score:.1f}, explains {explained:.2f}")
    return "; ".join(lines)


PARTS = {"tic-tac-toe": tic_tac_toe, "connect-four": connect_four, "pool": pool_cost, "spread": spread}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    for part in args.parts or PARTS:
        for seed in args.seeds:
            with tempfile.TemporaryDirectory() as scratch:
                print(f"{part}, seed {seed}: {PARTS[part](scratch, seed)}", flush=True)
