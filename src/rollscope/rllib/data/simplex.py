"""RLlib's `Simplex`. It is the core's own class, so that a space which a checkpoint gives back is one too."""

from rollscope.spaces import Simplex

__all__ = ["Simplex"]
