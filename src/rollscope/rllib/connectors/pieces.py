"""Connectors that show a policy some of the past."""

from rollscope.rllib.data.unsupported import Partial


class PrevActionsPrevRewards(Partial):
    """RLlib's `PrevActionsPrevRewards`."""


class FrameStackingEnvToModule(Partial):
    """RLlib's `FrameStackingEnvToModule`."""


class FrameStackingLearner(Partial):
    """RLlib's `FrameStackingLearner`."""
