"""The space of shares that sum to one."""

from rollscope.rllib.data.unsupported import Partial


class Simplex(Partial):
    """RLlib's `Simplex`."""
