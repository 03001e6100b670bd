"""Rebuilding an env that has failed, for as long as the run allows."""

from collections.abc import Sequence
from typing import NoReturn

from rollscope.envs.pools.base import Pool
from rollscope.errors import ConfigError, EnvError, RollscopeError
from rollscope.rollout.blame import raise_located
from rollscope.rollout.running_env import RunningEnv
from rollscope.rollout.sampler import Fault

NO_RESTARTS_LEFT = "It is not rebuilt, as rollout.max_restarts allows no more restarts."
# A new env would only make the same mistake again.
_MISTAKES = (EnvError, ConfigError)


class Recovery:
    """Spends the restarts that one call to `sample` may use, and lists the faults."""

    def __init__(self, pool: Pool, envs: Sequence[RunningEnv], restarts_left: int) -> None:
        self.faults: list[Fault] = []
        self._pool = pool
        self._envs = envs
        self._restarts_left = restarts_left

    def raise_if_too_many(self, env: RunningEnv, error: Exception, failed_envs: int) -> None:
        """Raise an env's error if the run is sure to end, without waiting for other envs, which may hang."""
        if failed_envs > self._restarts_left and not isinstance(error, _MISTAKES):
            _give_up(env, error)

    def rebuild(self, env: RunningEnv, error: Exception) -> list[RunningEnv]:
        """Rebuild a failed env, or raise its error. Returns the envs that are new, which for a vector env is all."""
        if self._restarts_left <= 0 or isinstance(error, _MISTAKES):
            _give_up(env, error)
        while True:
            self._restarts_left -= 1
            try:
                rebuilt = [self._envs[index] for index in self._pool.rebuild(env.pool_index)]
            except Exception as next_error:
                if self._restarts_left <= 0:
                    raise next_error from error
                self._note_fault(env, error, broken_episodes=0)
                error = next_error
            else:
                self._note_fault(env, error, broken_episodes=sum(new.episode is not None for new in rebuilt))
                return rebuilt

    def _note_fault(self, env: RunningEnv, error: Exception, broken_episodes: int) -> None:
        self.faults.append(Fault(env.worker_index, env.env_index, f"{type(error).__name__}: {error}", broken_episodes))


def _give_up(env: RunningEnv, error: Exception) -> NoReturn:
    """Raise the error of an env that is not going to be rebuilt."""
    episode = env.episode
    if episode is None:
        raise error
    failed_step = episode.view.length + 1 if episode.started else 0
    hint = "" if isinstance(error, RollscopeError) else NO_RESTARTS_LEFT
    raise_located(error, episode, "Raised by the env", step=failed_step, hint=hint)
