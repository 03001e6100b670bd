"""What the adapters of envs with `reset` and `step` have in common."""

import inspect
from collections.abc import Mapping
from typing import Any

from rollscope.envs import headless
from rollscope.envs.adapters.base import Adapter, unwrapped
from rollscope.errors import EnvError, brief
from rollscope.utils.imports import parameters


class ResetStepAdapter(Adapter):
    """Resets envs of the old gym and of the new alike."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        resets = [each.reset for each in (env, unwrapped(env))]
        self._takes_seed = all(map(_takes_seed, resets))
        # A reset that takes only **kwargs may drop the seed, so an old env's own method is called as well.
        self._names_seed = self._takes_seed and any("seed" in parameters(reset) for reset in resets)
        # An env with a render mode may draw its first frame in reset(), as one that collects frames does.
        self._draws = headless.gives_pictures(getattr(unwrapped(env), "render_mode", None))
        if not self._takes_seed:
            self.kind = f"old gym {'multi-agent ' if self.multi_agent else ''}env"

    def _call_reset(self, seed: int | None) -> Any:
        if not self._names_seed and seed is not None and callable(getattr(self.env, "seed", None)):
            self.env.seed(seed)
        try:
            return self.env.reset(seed=seed) if self._takes_seed else self.env.reset()
        except TypeError as error:
            if "unexpected keyword argument 'seed'" not in str(error) or self._names_seed or not self._takes_seed:
                raise
        self._takes_seed = False
        return self.env.reset()

    def _reset(self, seed: int | None) -> tuple[Any, Any]:
        if self._draws:
            with headless.drivers():
                answer = self._call_reset(seed)
        else:
            answer = self._call_reset(seed)
        if isinstance(answer, tuple) and len(answer) == 2 and not self._is_bare_observation(answer[1]):
            return answer[0], answer[1] or {}
        return answer, {}

    def _is_bare_observation(self, second: Any) -> bool:
        """Tell an old env's observation that is a pair from a new env's `(obs, info)`."""
        if second is not None and not isinstance(second, Mapping):
            return True
        parts = getattr(getattr(self.env, "observation_space", None), "spaces", None)
        if not isinstance(parts, tuple | list) or len(parts) != 2:
            return False
        return bool(second) and set(second or ()) == set(keyed(parts[1]))


def _takes_seed(reset: Any) -> bool:
    named = parameters(reset)
    return "seed" in named or any(each.kind is inspect.Parameter.VAR_KEYWORD for each in named.values())


def wrong_answer(answer: Any) -> EnvError:
    return EnvError(
        f"step() should return (obs, reward, terminated, truncated, info), or the old gym's four values, "
        f"but returned {brief(answer)}."
    )


def keyed(space: Any) -> Mapping[Any, Any]:
    """Return the entries of a dict of spaces or of a Dict space, and none for any other space."""
    entries = getattr(space, "spaces", space)
    return entries if isinstance(entries, Mapping) else {}
