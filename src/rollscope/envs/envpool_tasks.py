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
    """The source of an `envpool:ID` env. Calling it makes a vector env."""

    task_id: str

    @classmethod
    def named(cls, task_id: str) -> "EnvPoolTask":
        """Return the task with this id, or raise ConfigError if EnvPool is not installed or lacks it."""
        if importlib.util.find_spec("envpool") is None:
            raise ConfigError(f"envpool:{task_id} needs EnvPool, which is not installed. Run: pip install envpool")
        known_ids = importlib.import_module("envpool").list_all_envs()
        if task_id not in known_ids:
            raise ConfigError(f"EnvPool has no task {task_id!r}. {suggest(task_id, known_ids, limit=8)}")
        return cls(task_id)

    def __call__(self, context: Context, num_envs: int = 1, **settings: Any) -> VectorEnv:
        for key in ("env_seed", "seed"):
            if key in settings:
                raise ConfigError(f"env_config has {key!r}, but rollscope seeds each pool. Set the run's seed.")
        # An evaluation plays in one copy, and any others would only be stepped along.
        copies = 1 if context.evaluation else num_envs
        envpool = importlib.import_module("envpool")
        make_pool = functools.partial(envpool.make_gymnasium, self.task_id, num_envs=copies, **settings)
        return SeededPool(make_pool, context.seed)


class SeededPool(VectorEnv):
    """A vector env round one of EnvPool's pools, which obeys the seed of `reset`.

    EnvPool takes a seed only when a pool is made, so a reset with a seed makes a new pool.

    Args:
        make_pool: Makes a pool, given `seed=`.
        seed: The seed of the first pool.

    Attributes:
        pool: EnvPool's own object.
    """

    def __init__(self, make_pool: Callable[..., Any], seed: int) -> None:
        self._make_pool = make_pool
        self.pool = make_pool(seed=seed)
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
            self.pool = self._make_pool(seed=seed)
        self._unused_seed = None
        return self.pool.reset()

    def step(self, actions: Any) -> Any:
        return self.pool.step(actions)

    def render(self, env_ids: Sequence[int] | None = None) -> Any:
        """Return the pictures of the copies with these indices, or of all copies."""
        if env_ids is None:
            env_ids = range(self.num_envs)
        return self.pool.render(env_ids=list(env_ids))

    def close_extras(self, **_: Any) -> None:
        self.pool.close()
