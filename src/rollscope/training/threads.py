"""Keeping small networks on one thread, since more cost more in waking and spinning than they save."""

import contextlib
import sys
from collections.abc import Collection, Iterator

from threadpoolctl import ThreadpoolController

from rollscope.config import ModelConfig
from rollscope.policies.network import NetworkPolicy

# A layer of at least this many units gains from threads.
_WIDE_LAYER = 512


class ThreadLimits:
    """Limits NumPy's threads and torch's for a while. The user's own settings hold outside that."""

    def __init__(self, model: ModelConfig) -> None:
        self._blas = ThreadpoolController().select(user_api="blas")
        self._model_is_wide = _is_wide(model)

    @contextlib.contextmanager
    def applied(self, policies: Collection[NetworkPolicy]) -> Iterator[None]:
        """Run a block on one thread, unless a network is wide. Torch keeps its threads for CNNs and users' modules."""
        torch = sys.modules.get("torch")
        has_recurrent_policy = any(policy.config.recurrent for policy in policies)
        needs_torch_threads = any(_gains_from_threads(policy) for policy in policies)
        with contextlib.ExitStack() as restore:
            if not self._model_is_wide:
                restore.enter_context(self._blas.limit(limits=1))
            if torch and has_recurrent_policy and not needs_torch_threads:
                restore.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(1)
            yield


def _is_wide(model: ModelConfig) -> bool:
    has_wide_memory = model.recurrent and model.memory >= _WIDE_LAYER
    return has_wide_memory or any(width >= _WIDE_LAYER for width in model.hidden)


def _gains_from_threads(policy: NetworkPolicy) -> bool:
    return _is_wide(policy.config) or policy.config.module is not None or policy.wiring.has_images
