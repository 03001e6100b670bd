"""Noticing that an env has been edited between two runs of one sweep, which its settings cannot show.

A run keeps a checksum of a little random play. Code that was only tidied gives the same, and an env that does not
repeat under a seed has none.
"""

import contextlib
import hashlib
from pathlib import Path

from rollscope.config import Config
from rollscope.envs.factory import EnvFactory
from rollscope.envs.stored_code import with_env_code
from rollscope.envs.timeouts import CallTimeout
from rollscope.errors import ConfigError
from rollscope.evaluation.env_check.base import check_request
from rollscope.rollout.single_episode import EpisodePlayer, KeptEnv

TRACE_FILE = "env_trace.txt"
_MAX_STEPS = 200
# A reset may cost far more than a step.
_MAX_EPISODES = 20


def repeatable_trace(config: Config) -> str | None:
    """Return the checksum of the env's random play, or None if a second try gives another, or the env fails."""
    trace = _trace(config)
    return trace if trace is not None and trace == _trace(config) else None


def require_same_env(run: Path, config: Config) -> None:
    """Raise ConfigError if the env now plays otherwise than when the run began."""
    file = run / TRACE_FILE
    if not file.is_file():
        return
    recorded = file.read_text(encoding="ascii")
    trace = _trace(config)
    if trace not in (None, recorded) and trace == _trace(config):
        raise ConfigError(
            "The env has changed since this run was trained: the same seeds and actions now give other observations "
            f"or rewards. Sweep into a new run_dir. If the change does not matter, delete each run's {TRACE_FILE}."
        )


def _trace(config: Config) -> str | None:
    hasher = hashlib.sha256()
    # Whatever is wrong with the env, training or scoring will say it in the usual words.
    with contextlib.suppress(Exception), contextlib.closing(KeptEnv(render=False)) as env:
        factory = EnvFactory.for_run(with_env_code(config), config.env_config)
        player = EpisodePlayer(config, factory, CallTimeout(config.rollout.timeout_s), kept_env=env)
        steps_left = _MAX_STEPS
        for seed in range(_MAX_EPISODES):
            played = player.play_at_random(check_request(seed, steps_left))
            hasher.update(repr((played.checksums, played.record.total_reward)).encode())
            steps_left -= played.record.length
            if steps_left <= 0:
                break
        return hasher.hexdigest()
    return None
