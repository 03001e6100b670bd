"""What single-agent and dict-style adapters share: envs that answer from `reset` and `step`, as gym's do."""

from collections.abc import Callable, Mapping
from typing import Any

from rollscope.envs import headless
from rollscope.envs.adapters.agent_spaces import entries_of
from rollscope.envs.adapters.base import Adapter, unwrapped
from rollscope.envs.signatures import takes_any_keyword
from rollscope.errors import EnvError, brief
from rollscope.utils.imports import parameters

# The info key with which the old gym says that `done` came from a time limit.
TIME_LIMIT_KEY = "TimeLimit.truncated"


class ResetStepAdapter(Adapter):
    """Resets envs of Gymnasium and of the old gym alike.

    Gymnasium's take `reset(seed=...)` and return `(obs, info)`. The old gym's are seeded by `env.seed(...)`, and
    return the observation alone.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        inner = unwrapped(env)
        resets = [env.reset, inner.reset]
        self.takes_seed = all(accepts_seed(reset) for reset in resets)
        # A reset that takes only **kwargs may drop the seed, so such an env's `seed` method is called as well.
        self._names_seed = self.takes_seed and any("seed" in parameters(reset) for reset in resets)
        # An env with a render mode may draw its first frame in reset(), as one that collects frames does.
        self._may_draw_in_reset = headless.gives_pictures(getattr(inner, "render_mode", None))
        if not self.takes_seed:
            self.kind = "old gym multi-agent env" if self.multi_agent else "old gym env"

    def _reset_env(self, seed: int | None) -> tuple[Any, Any]:
        """Reset the env, and return `(obs, info)` whichever interface it has."""
        if self._may_draw_in_reset:
            with headless.drivers():
                answer = self._seed_and_reset(seed)
        else:
            answer = self._seed_and_reset(seed)

        if not self._is_obs_and_info(answer):
            return answer, {}
        obs, info = answer
        return obs, info or {}

    def _seed_and_reset(self, seed: int | None) -> Any:
        if not self._names_seed and seed is not None and callable(getattr(self.env, "seed", None)):
            self.env.seed(seed)
        if not self.takes_seed:
            return self.env.reset()

        try:
            return self.env.reset(seed=seed)
        except TypeError as error:
            if self._names_seed or "unexpected keyword argument 'seed'" not in str(error):
                raise
        # A wrapper that takes **kwargs has passed the seed on to an old env, which takes none.
        self.takes_seed = False
        return self.env.reset()

    def _is_obs_and_info(self, answer: object) -> bool:
        """Tell Gymnasium's `(obs, info)` from an old env's bare observation, which may be a pair too."""
        if not isinstance(answer, tuple) or len(answer) != 2:
            return False
        _, second = answer
        if second is None:
            return True
        if not isinstance(second, Mapping):
            return False

        # A dict in second place is the info, unless the space is a pair whose second half has exactly its keys.
        halves = getattr(getattr(self.env, "observation_space", None), "spaces", None)
        if not second or not isinstance(halves, tuple | list) or len(halves) != 2:
            return True
        return set(second) != set(entries_of(halves[1]))


def accepts_seed(reset: Callable[..., Any]) -> bool:
    """Say whether a `reset` method can be called with `seed=`."""
    return "seed" in parameters(reset) or takes_any_keyword(reset)


def malformed_step_error(answer: object) -> EnvError:
    """Return the error for a `step` that gave neither five values nor four."""
    return EnvError(
        "step() should return (obs, reward, terminated, truncated, info), or the old gym's four values, "
        f"but returned {brief(answer)}."
    )
