"""The callback behind `metrics.info_keys`."""

from collections.abc import Iterator, Mapping

from rollscope.callbacks.base import Callback
from rollscope.episode import Episode, state_of
from rollscope.errors import suggest
from rollscope.metrics.collector import MAX_DEPTH
from rollscope.metrics.hook_metrics import HookMetrics

_ABSENT = object()
# A key is reported as unknown after this many steps without it. Some appear only in rare episodes.
_PATIENCE_STEPS = 1000


class InfoKeys(Callback):
    """Logs chosen keys from every info of every step."""

    keep_history = False

    def __init__(self, reduce_by_key: Mapping[str, str]) -> None:
        self._reduce_by_key = dict(reduce_by_key)
        self._unseen_keys = set(reduce_by_key)
        self._steps = 0

    def on_episode_step(self, episode: Episode, metrics: HookMetrics) -> None:
        self._steps += 1
        state = state_of(episode)
        # A scene that never ends has no episode to fold values into, so they are pooled by iteration.
        log = metrics.log if state.adapter.never_ends() else episode.log
        for info in state.infos():
            if not info:
                continue
            for key, reduce in self._reduce_by_key.items():
                value = _look_up(info, key)
                if value is _ABSENT:
                    continue
                self._unseen_keys.discard(key)
                if value is not None:
                    log(key, value, reduce)

    def on_episode_end(self, episode: Episode, metrics: HookMetrics) -> None:
        if not self._unseen_keys:
            return
        present_keys = {key for info in state_of(episode).infos() for key in _all_keys(info)}
        for key in self._unseen_keys:
            hint = suggest(key, present_keys)
            looks_misspelt = hint.startswith("Did you mean")
            if looks_misspelt or self._steps >= _PATIENCE_STEPS:
                message = f"metrics.info_keys has {key!r}, which no info has held so far. {hint}"
                metrics.warn(message, once_as=f"info {key}")


def _look_up(info: object, key: str) -> object:
    """Return `info[key]`, where `a/b` may also mean `info["a"]["b"]`."""
    if not isinstance(info, Mapping):
        return _ABSENT
    if key in info:
        return info[key]
    outer_key, _, inner_key = key.partition("/")
    return _look_up(info.get(outer_key), inner_key) if inner_key else _ABSENT


def _all_keys(info: object, depth: int = 0) -> Iterator[str]:
    """Yield every key that `_look_up` would find."""
    if not isinstance(info, Mapping) or depth >= MAX_DEPTH:
        return
    for key, value in info.items():
        yield str(key)
        for inner_key in _all_keys(value, depth + 1):
            yield f"{key}/{inner_key}"
