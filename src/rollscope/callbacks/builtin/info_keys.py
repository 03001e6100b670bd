"""The callback behind `metrics.info_keys`."""

from collections.abc import Iterator, Mapping
from typing import Any

from rollscope.callbacks.base import Callback
from rollscope.episode import Episode, state_of
from rollscope.errors import suggest
from rollscope.metrics.collector import MAX_DEPTH
from rollscope.metrics.hook_metrics import HookMetrics

_ABSENT = object()
# A key is reported as unknown after this many steps without it. Some appear only in rare episodes.
_PATIENCE_STEPS = 1000


def _find(info: Any, key: str) -> Any:
    """Return `info[key]`, where `a/b` may also mean `info["a"]["b"]`."""
    if not isinstance(info, Mapping):
        return _ABSENT
    if key in info:
        return info[key]
    head, _, rest = key.partition("/")
    return _find(info.get(head), rest) if rest else _ABSENT


def _paths(info: Any, depth: int = 0) -> Iterator[str]:
    for key, value in info.items() if isinstance(info, Mapping) and depth < MAX_DEPTH else ():
        yield str(key)
        yield from (f"{key}/{path}" for path in _paths(value, depth + 1))


class InfoKeys(Callback):
    """Logs chosen keys from every info of every step."""

    keep_history = False

    def __init__(self, keys: Mapping[str, str]) -> None:
        self._keys = dict(keys)
        self._unseen, self._steps = set(keys), 0

    @staticmethod
    def _infos(episode: Episode) -> list[Any]:
        return [info for info in state_of(episode).infos() if info]

    def on_episode_step(self, episode: Episode, metrics: HookMetrics) -> None:
        self._steps += 1
        # A scene that never ends has no episode to fold values into, so they are pooled by iteration.
        log = metrics.log if state_of(episode).adapter.never_ends() else episode.log
        for info in self._infos(episode):
            for key, reduce in self._keys.items():
                value = _find(info, key)
                if value is not _ABSENT:
                    self._unseen.discard(key)
                    if value is not None:
                        log(key, value, reduce)

    def on_episode_end(self, episode: Episode, metrics: HookMetrics) -> None:
        for key in self._unseen:
            hint = suggest(key, {path for info in self._infos(episode) for path in _paths(info)})
            if hint.startswith("Did") or self._steps >= _PATIENCE_STEPS:
                metrics.warn(f"metrics.info_keys has {key!r}, which no info has held so far. {hint}", f"info {key}")
