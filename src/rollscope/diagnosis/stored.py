"""Reading a run's stored settings, which may be of any release, without importing the code that they name."""

from collections.abc import Mapping
from typing import Any

from rollscope.diagnosis.history import number_in


class StoredSettings:
    """Looks settings up by their dotted names. One that is missing is None."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = settings

    def get(self, name: str, policy: str | None = None) -> Any:
        """Return a setting. With `policy`, that policy's own change to it comes first."""
        path = name.split(".")
        own = None if policy is None else _look_up(self._settings, ["policies", policy, *path])
        return _look_up(self._settings, path) if own is None else own

    def number(self, name: str, policy: str | None = None) -> float | None:
        """Return a setting if it is a number, and so None for a schedule."""
        return number_in({name: self.get(name, policy)}, name)

    def algorithm(self, policy: str | None) -> str:
        """Return the name of a policy's algorithm, which is also that of its section of the settings."""
        return str(self.get("algorithm", policy) or "ppo")

    @property
    def starts_trained(self) -> bool:
        """Whether the first iteration's policy may be good already."""
        return bool(self.get("init_from") or self.get("imitate.source"))

    @property
    def declares_a_game(self) -> bool:
        """Whether the settings say that agents play against each other."""
        return any(self.get(name) for name in ("self_play.every", "teams", "evaluation.opponents"))

    def lower_is_better(self) -> list[str]:
        """Return the metrics for which the lower value wins."""
        metrics = self.get("evaluation.lower_is_better")
        return [str(metric) for metric in metrics] if isinstance(metrics, list | tuple) else []


def _look_up(table: object, path: list[str]) -> Any:
    for key in path:
        if not isinstance(table, Mapping):
            return None
        table = table.get(key)
    return table
