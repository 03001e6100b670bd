"""Deep copies of an env at the start of an episode, for envs whose seed does not decide the episode."""

import contextlib
import copy
from collections.abc import Iterator

from rollscope.envs.adapters.base import Adapter, AdapterWrapper, Step
from rollscope.envs.pools.base import Pool
from rollscope.envs.pools.local import LocalPool
from rollscope.utils import seeding


class CloneAfterReset(AdapterWrapper):
    """Deep-copies an env just after each reset."""

    def __init__(self, inner: Adapter, count: int) -> None:
        super().__init__(inner)
        self._count = count
        self.clones: list[Adapter] = []
        """The copies from the latest reset. There are none if the env cannot be copied."""

    def reset(self, seed: int | None) -> Step:
        first_step = super().reset(seed)
        try:
            self.clones = [self._clone(first_step) for _ in range(self._count)]
        except Exception:
            # The caller finds no clones, and reports the comparison as unpaired.
            self.clones = []
        return first_step

    def _clone(self, first_step: Step) -> Adapter:
        # They are copied in one call, so that what the step shares with the env stays shared.
        adapter, step = copy.deepcopy((self.inner, first_step))
        return _ClonedEnv(adapter, step)


class _ClonedEnv(AdapterWrapper):
    """A copy that is already at the start of its episode, so its `reset` only repeats the original's answer."""

    def __init__(self, inner: Adapter, first_step: Step) -> None:
        super().__init__(inner)
        self._first_step = first_step
        self._global_state = seeding.global_state()

    def reset(self, seed: int | None) -> Step:
        seeding.set_global_state(self._global_state)
        return self._first_step


@contextlib.contextmanager
def cloning_after_reset(pool: Pool, count: int) -> Iterator[CloneAfterReset | None]:
    """Have a pool's first env copied `count` times after each reset, until the `with` statement ends.

    It yields None if no copies are wanted, or if the env is not in this process.
    """
    if not count or not isinstance(pool, LocalPool):
        yield None
        return
    wrapper = CloneAfterReset(pool.adapters[0], count)
    pool.adapters[0] = wrapper
    try:
        yield wrapper
    finally:
        # The env may have been rebuilt or closed meanwhile.
        if pool.adapters and pool.adapters[0] is wrapper:
            pool.adapters[0] = wrapper.inner
