"""The two env-to-module connectors whose work the engine does itself."""

from typing import Any

from rollscope.references import parameters
from rollscope.rllib.lacking import describe, refuse


class FlattenObservations:
    """Observations are always flattened for the default module."""

    def __init__(self, *args: Any, multi_agent: bool = False, **kwargs: Any) -> None:
        self.multi_agent = multi_agent


class MeanStdFilter:
    """Standardises observations by their running mean and deviation, and clips them to 10."""

    def __init__(self, *, multi_agent: bool = False, **options: Any) -> None:
        self.multi_agent = multi_agent
        usual = {"de_mean_to_zero": True, "de_std_to_one": True, "clip_by_value": 10.0, "update_stats": True}
        for name, value in options.items():
            if usual.get(name) != value:
                refuse(f"MeanStdFilter({name}={value!r})", "Leave it at its default, or normalise in an env wrapper.")


def normalizes_observations(make: Any) -> bool:
    """Read the `env_to_module_connector` setting, and refuse any connector but the two above."""
    if make is None:
        return False
    required = [each for each in parameters(make).values() if each.default is each.empty and each.kind <= 1]
    made = make(*[None] * len(required))
    pieces = made if isinstance(made, list | tuple) else [made]
    for piece in pieces:
        if type(piece) not in (FlattenObservations, MeanStdFilter):
            refuse(f"the connector {describe(type(piece))}")
    return any(type(piece) is MeanStdFilter for piece in pieces)
