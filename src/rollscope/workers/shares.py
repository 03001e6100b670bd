"""How envs, steps and videos are shared out. All of it follows from the settings, so every process agrees."""

from rollscope.config import Config
from rollscope.errors import ConfigError


def envs_by_worker(config: Config) -> dict[int, range]:
    """Return the env indices of each worker, by worker index."""
    envs = config.rollout.envs
    workers = config.rollout.workers
    if not workers:
        return {0: range(envs)}
    return {index: range(envs * (index - 1) // workers, envs * index // workers) for index in range(1, workers + 1)}


def steps_of_env(config: Config, iteration: int, env_index: int) -> int:
    """Return how many steps one env takes in an iteration."""
    return share_of_env(config.rollout.batch_steps, config.rollout.envs, iteration, env_index)


def share_of_env(total_steps: int, envs: int, turn: int, env_index: int) -> int:
    """Return one env's share of some steps. The envs take turns with the remainder, and turns count from 1."""
    steps, remainder = divmod(total_steps, envs)
    first_with_extra_step = (turn - 1) * remainder
    has_extra_step = (env_index - first_with_extra_step) % envs < remainder
    return steps + 1 if has_extra_step else steps


def recorded_envs(config: Config) -> list[int]:
    """Return the training envs that record videos: as few as the settings allow."""
    video = config.video
    if not video.every or video.source != "training":
        return []
    allowed: list[int] = []
    for worker_index, env_indices in envs_by_worker(config).items():
        # With no workers the one process stands for them all, so that the same settings work everywhere.
        if video.workers is None or worker_index in video.workers or not config.rollout.workers:
            allowed += [index for index in env_indices if video.envs is None or index in video.envs]
    if not allowed:
        raise ConfigError("video.workers and video.envs leave no env to record. Workers count from 1, and envs from 0.")
    return allowed[: video.episodes]


def videos_by_env(env_indices: list[int], videos: int) -> dict[int, int]:
    """Share a number of videos evenly among some envs."""
    share, remainder = divmod(videos, len(env_indices))
    counts = [share + 1] * remainder + [share] * (len(env_indices) - remainder)
    return dict(zip(env_indices, counts, strict=True))
