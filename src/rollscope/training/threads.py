"""Keeping small networks on one thread, since more cost more in waking and spinning than they save."""

import contextlib
import sys
from collections.abc import Collection, Iterator

from threadpoolctl import ThreadpoolController

from rollscope.config import ModelConfig
from rollscope.policies.network import NetworkPolicy

_THREADED_WIDTH = 512


def _is_wide(model: ModelConfig) -> bool:
    return max((*model.hidden, model.memory * model.recurrent)) >= _THREADED_WIDTH


class Threads:
    """Limits NumPy's threads and torch's for a while. The user's own settings hold outside that."""

    def __init__(self, model: ModelConfig) -> None:
        self._blas, self._wide = ThreadpoolController().select(user_api="blas"), _is_wide(model)

    @contextlib.contextmanager
    def few(self, policies: Collection[NetworkPolicy]) -> Iterator[None]:
        """Run a block on one thread, unless a network is wide. Torch keeps its threads for CNNs and users' modules."""
        heavy = any(
            _is_wide(each.config) or each.config.module is not None or each.wiring.has_pictures for each in policies
        )
        torch = sys.modules.get("torch")
        with contextlib.ExitStack() as stack:
            if not self._wide:
                stack.enter_context(self._blas.limit(limits=1))
            if torch and not heavy and any(each.config.recurrent for each in policies):
                stack.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(1)
            yield
