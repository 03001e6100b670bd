"""The callback behind `metrics.info_keys`."""

from collections.abc import Iterable, Iterator, Mapping

from rollscope.callbacks.base import Callback
from rollscope.episode import Episode, state_of
from rollscope.errors import suggest
from rollscope.metrics.collector import MAX_DEPTH
from rollscope.metrics.hook_metrics import HookMetrics

ABSENT = object()
# A key is reported as unknown after this many steps without it. Some appear only in rare episodes.
_PATIENCE_STEPS = 1000


class InfoKeys(Callback):
    """Logs chosen keys from every info of every step."""

    keep_history = False

    def __init__(self, reduce_by_key: Mapping[str, str]) -> None:
        self._reduce_by_key = dict(reduce_by_key)
        self._unseen = UnseenKeys(reduce_by_key)

    def on_episode_step(self, episode: Episode, metrics: HookMetrics) -> None:
        self._unseen.steps += 1
        state = state_of(episode)
        # A scene that never ends has no episode to fold values into, so they are pooled by iteration.
        log = metrics.log if state.adapter.never_ends() else episode.log
        for info in state.infos():
            if not info:
                continue
            for key, reduce in self._reduce_by_key.items():
                value = look_up(info, key)
                if value is ABSENT:
                    continue
                self._unseen.keys.discard(key)
                if value is not None:
                    log(key, value, reduce)

    def on_episode_end(self, episode: Episode, metrics: HookMetrics) -> None:
        for once_as, message in self._unseen.warnings(state_of(episode).infos()).items():
            metrics.warn(message, once_as=once_as)


class UnseenKeys:
    """The keys that no info has held so far, and how many steps have been looked at."""

    def __init__(self, keys: Iterable[str]) -> None:
        self.keys = set(keys)
        self.steps = 0

    def warnings(self, last_infos: Iterable[object]) -> dict[str, str]:
        """Return what to say of them at the end of an episode, each under the name that shows it only once."""
        if not self.keys:
            return {}
        present_keys = {key for info in last_infos for key in _all_keys(info)}
        hints = {key: suggest(key, present_keys) for key in self.keys}
        return {
            f"info {key}": f"metrics.info_keys has {key!r}, which no info has held so far. {hint}"
            for key, hint in hints.items()
            if hint.startswith("Did you mean") or self.steps >= _PATIENCE_STEPS
        }


def look_up(info: object, key: str) -> object:
    """Return `info[key]`, where `a/b` may also mean `info["a"]["b"]`."""
    if not isinstance(info, Mapping):
        return ABSENT
    if key in info:
        return info[key]
    outer_key, _, inner_key = key.partition("/")
    return look_up(info.get(outer_key), inner_key) if inner_key else ABSENT


def _all_keys(info: object, depth: int = 0) -> Iterator[str]:
    """Yield every key that `look_up` would find."""
    if not isinstance(info, Mapping) or depth >= MAX_DEPTH:
        return
    for key, value in info.items():
        yield str(key)
        for inner_key in _all_keys(value, depth + 1):
            yield f"{key}/{inner_key}"
