"""Helpers that several of these test files share."""

from gymnasium.vector import SyncVectorEnv
from toys import Counter


def two_counters(vector_class=SyncVectorEnv, wrapper=lambda env: env):
    """A vector env of two counters, each inside `wrapper`."""
    return vector_class([lambda: wrapper(Counter())] * 2)
