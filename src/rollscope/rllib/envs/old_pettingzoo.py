"""PettingZoo's turn-based envs from before 1.22, which have one `done` flag and may take their seed by a method."""

from collections.abc import Hashable
from typing import Any

from rollscope.envs.adapters.aec import PettingZooTurns
from rollscope.envs.adapters.base import Step, unwrapped
from rollscope.envs.adapters.reset_step import accepts_seed


def has_done_flags(env: Any) -> bool:
    """Say whether a turn-based env, which has been reset, is of that time."""
    return hasattr(unwrapped(env), "dones") and not hasattr(unwrapped(env), "terminations")


class _Seedable:
    """An env whose `reset` takes a seed, whichever way the env itself does."""

    def __init__(self, env: Any) -> None:
        self._env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, seed: int | None = None) -> None:
        if seed is not None and accepts_seed(unwrapped(self._env).reset):
            self._env.reset(seed=seed)
            return
        if seed is not None:
            self._env.seed(seed)
        self._env.reset()


class OldPettingZooTurns(PettingZooTurns):
    """Drives such an env. Every ending is a termination."""

    def reset(self, seed: int | None) -> Step:
        env = self.env
        # Only for the reset: everything else gets the program's own env.
        self.env = _Seedable(env)
        try:
            return super().reset(seed)
        finally:
            self.env = env

    def _last(self, agent: Hashable) -> tuple[Any, Any, Any, Any, Any]:
        obs, reward, done, info = self.env.last()
        return obs, reward, done, False, info
