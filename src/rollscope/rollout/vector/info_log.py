"""`metrics.info_keys` for all copies. Values wait in arrays, and join an episode's log when it ends."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rollscope.callbacks.builtin.info_keys import ABSENT, UnseenKeys, look_up
from rollscope.envs.pools.vector_infos import info_of_copy
from rollscope.metrics.collector import MetricCollector
from rollscope.metrics.episode_log import EpisodeLog

# How many steps the arrays hold.
_STEPS = 256


class VectorInfoLog:
    """Logs chosen keys of each copy's info, as `InfoKeys` does."""

    def __init__(self, reduce_by_key: Mapping[str, str], copies: int, collector: MetricCollector) -> None:
        self._reduce_by_key = reduce_by_key
        self._collector = collector
        self._unseen = UnseenKeys(reduce_by_key)
        self._logs = [EpisodeLog() for _ in range(copies)]
        # By key, of shape [steps, copies]: the values that wait, and which entries hold one.
        self._values = {key: np.zeros((_STEPS, copies)) for key in reduce_by_key}
        self._is_waiting = {key: np.zeros((_STEPS, copies), bool) for key in reduce_by_key}
        self._step = 0

    def add_step(self, infos: Any, is_logged: np.ndarray) -> None:
        """Take the infos of one step of the vector env, for some of the copies."""
        if self._step == _STEPS:
            self._move_all_to_logs()
        self._unseen.steps += int(np.count_nonzero(is_logged))
        for key in self._reduce_by_key:
            values, is_present = _column(infos, key, len(self._logs))
            if values is ABSENT:
                continue
            if values is None:
                self._move_all_to_logs()
                for copy in np.flatnonzero(is_logged).tolist():
                    self._log(copy, key, info_of_copy(infos, copy))
                continue
            self._values[key][self._step] = values
            self._is_waiting[key][self._step] = is_present & is_logged
            if key in self._unseen.keys and self._is_waiting[key][self._step].any():
                self._unseen.keys.discard(key)
        self._step += 1

    def finish(self, copy: int, last_info: Any, *, is_logged: bool) -> dict[str, float]:
        """Return the metrics of a copy's episode, which has ended. `is_logged` says if `add_step` had its last info."""
        self._move_to_log(copy)
        if not is_logged:
            self._unseen.steps += 1
            for key in self._reduce_by_key:
                self._log(copy, key, last_info)
        for once_as, message in self._unseen.warnings([last_info]).items():
            self._collector.warn(message, once_as)
        log = self._logs[copy]
        self._logs[copy] = EpisodeLog()
        return log.finish(self._collector)

    def drop_episodes(self) -> None:
        """Forget what has been logged for the episodes in play."""
        self._move_all_to_logs()
        self._logs = [EpisodeLog() for _ in self._logs]

    def _log(self, copy: int, key: str, info: Any) -> None:
        value = look_up(info, key)
        if value is ABSENT:
            return
        self._unseen.keys.discard(key)
        if value is not None:
            self._logs[copy].add(key, value, self._reduce_by_key[key])

    def _move_to_log(self, copy: int) -> None:
        for key, reduce in self._reduce_by_key.items():
            is_waiting = self._is_waiting[key][: self._step, copy]
            values = self._values[key][: self._step, copy][is_waiting]
            if values.size:
                self._logs[copy].add(key, values, reduce)
                is_waiting[:] = False

    def _move_all_to_logs(self) -> None:
        if not any(is_waiting[: self._step + 1].any() for is_waiting in self._is_waiting.values()):
            self._step = 0
            return
        # The step that is being added may have values already.
        self._step = min(self._step + 1, _STEPS)
        for copy, log in enumerate(self._logs):
            self._move_to_log(copy)
            log.shorten(self._collector)
        self._step = 0


def _column(infos: Any, key: str, copies: int) -> tuple[Any, Any]:
    """Return a key's number for each copy, and which copies have one.

    In place of the numbers stands ABSENT if no copy has the key, and None if each copy's info must be looked at.
    """
    if not isinstance(infos, Mapping):
        return (ABSENT if infos is None else None), False
    outer_key, _, inner_key = (key, "", "") if key in infos else key.partition("/")
    if outer_key not in infos:
        return ABSENT, False
    values = infos[outer_key]
    is_present = np.asarray(infos.get(f"_{outer_key}", True), bool)
    if inner_key:
        values, inner_is_present = _column(values, inner_key, copies) if isinstance(values, Mapping) else (None, False)
        return values, is_present & inner_is_present
    is_plain = isinstance(values, np.ndarray) and values.shape == (copies,) and values.dtype.kind in "biuf"
    return (values if is_plain else None), is_present
