"""`envpool:ID`: an EnvPool task as a vector env that follows the seed of `reset`."""

import functools
import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from rollscope.envs.adapters.base import Context
from rollscope.errors import ConfigError, suggest


@dataclass(frozen=True)
class EnvPoolTask:
    """Makes the pools of one task."""

    id: str

    @classmethod
    def named(cls, id: str) -> "EnvPoolTask":
        """Return the task, if EnvPool is installed and has it."""
        if importlib.util.find_spec("envpool") is None:
            raise ConfigError(f"envpool:{id} needs EnvPool, which is not installed. Run: pip install envpool")
        known = importlib.import_module("envpool").list_all_envs()
        if id not in known:
            raise ConfigError(f"EnvPool has no task {id!r}. {suggest(id, known, limit=8)}")
        return cls(id)

    def __call__(self, context: Context, num_envs: int = 1, **settings: Any) -> VectorEnv:
        if given := sorted(settings.keys() & {"seed", "env_seed"}):
            raise ConfigError(f"env_config has {given[0]!r}, but rollscope seeds each pool. Set the run's seed.")
        # An evaluation plays in one copy, and any others would only be stepped along.
        copies = 1 if context.evaluation else num_envs
        envpool = importlib.import_module("envpool")
        return SeededPool(functools.partial(envpool.make_gymnasium, self.id, num_envs=copies, **settings), context.seed)


class SeededPool(VectorEnv):
    """EnvPool takes its seed only when a pool is made, so a reset with a seed makes a new one. It is in `pool`."""

    def __init__(self, make: Callable[..., Any], seed: int) -> None:
        self._make = make
        self.pool = make(seed=seed)
        # The seed of a pool that has not been reset yet, and so need not be made again for it.
        self._unused_seed: int | None = seed
        self.metadata = {"render_modes": ["rgb_array"], "autoreset_mode": AutoresetMode.NEXT_STEP}
        self.num_envs = len(self.pool)
        self.is_async = self.pool.is_async
        self.render_mode = self.pool.render_mode
        self.single_observation_space = self.pool.observation_space
        self.single_action_space = self.pool.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None and seed != self._unused_seed:
            self.pool.close()
            self.pool = self._make(seed=seed)
        self._unused_seed = None
        return self.pool.reset()

    def step(self, actions: Any) -> Any:
        return self.pool.step(actions)

    def render(self, env_ids: Sequence[int] | None = None) -> Any:
        """Return the pictures of some copies, or of all."""
        return self.pool.render(env_ids=list(range(self.num_envs) if env_ids is None else env_ids))

    def close_extras(self, **_: Any) -> None:
        self.pool.close()
