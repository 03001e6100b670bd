"""The classes that a program's own connectors derive from."""

from rollscope.rllib.data.unsupported import Partial


class ConnectorV2(Partial):
    """RLlib's `ConnectorV2`."""


class SingleAgentObservationPreprocessor(Partial):
    """RLlib's `SingleAgentObservationPreprocessor`."""


class MultiAgentObservationPreprocessor(Partial):
    """RLlib's `MultiAgentObservationPreprocessor`."""
