"""From Gymnasium's LunarLander heuristic to a policy that beats it: python benchmarks/imitation.py [--seeds SEED...]

A score is the mean return of 50 greedy episodes, on seeds 0 to 49.
"""

import argparse
import tempfile
from pathlib import Path

import rollscope as rs
from rollscope.config.toml_file import read_settings
from rollscope.storage.files import read_lines

EXAMPLE = Path(__file__).resolve().parent.parent / "examples" / "lunar_lander_imitate.toml"


def measure(seed: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        with rs.Trainer(rs.Config(**read_settings(EXAMPLE), seed=seed, run_dir=folder, progress=False)) as trainer:
            last = trainer.fit()
        clone = next(read_lines(Path(folder, "evaluations.jsonl")))["eval/return/mean"]
        results = [*read_lines(Path(folder, "metrics.jsonl")), last]
    later = [result["eval/return/mean"] for result in results if "eval/return/mean" in result]
    source, low, high = (last[f"eval/vs/source/return/{stat}"] for stat in ("mean", "ci_low", "ci_high"))
    return (
        f"seed {seed}: source {source:.0f}, clone {clone:.0f}, lowest later {min(later):.0f}, "
        f"last {later[-1]:.0f}, ahead by {low:.1f} to {high:.1f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    for seed in parser.parse_args().seeds:
        print(measure(seed), flush=True)
