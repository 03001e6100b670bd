"""Saying which setting to try, when a run would be much faster on more cores."""

from collections.abc import Mapping
from typing import Any

import psutil

from rollscope.config import Config

# The first iteration also pays for warming up.
ITERATION_TO_JUDGE = 2
# Under this, a run is fast enough, and starting processes may cost more than they save.
_LONG_ITERATION_SECONDS = 0.25
_WORTHWHILE_GAIN = 1.4
_MOST_WORKERS = 16


def usable_cores() -> int:
    """Return how many cores this process may run on."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


def speed_advice(config: Config, result: Mapping[str, Any]) -> str | None:
    """Return a line for a run that samples in the trainer's process, from the times of one iteration, or None."""
    sampling = result.get("time/sample_s", 0.0)
    learning = result.get("time/learn_s", 0.0)
    seconds = sampling + learning
    cores = usable_cores()
    rollout = config.rollout
    if rollout.workers or rollout.remote_envs or cores < 2 or seconds < _LONG_ITERATION_SECONDS:
        return None

    workers = min(cores, rollout.envs, _MOST_WORKERS)
    # With overlap the trainer needs a core of its own.
    beside_trainer = min(cores - 1, workers)
    seconds_by_flags = {
        f"--rollout.workers {workers}": sampling / workers + learning,
        f"--rollout.workers {beside_trainer} --rollout.overlap": max(sampling / beside_trainer, learning),
    }
    flags = min(seconds_by_flags, key=seconds_by_flags.__getitem__)
    gain = seconds / seconds_by_flags[flags]
    if gain < _WORTHWHILE_GAIN:
        return None
    return f"Sampling takes {sampling / seconds:.0%} of the time. Try {flags}, which could be {gain:.1f} times as fast."
