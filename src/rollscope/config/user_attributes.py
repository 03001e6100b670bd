"""Telling the attributes that the user has set on a callback or logger from those that its own code has set.

After `bonus = Bonus(); bonus.scale = 7`, a resumed run must set `scale` again, so the run records it. What a
constructor or a hook computes is not recorded: it may be a secret, or hold only in one process.
"""

import copy
import weakref
from typing import Any

from rollscope.utils.serialization import encode, has_mark

# Of a longer list or table, only the identity is compared.
_MAX_COMPARED_ITEMS = 10_000


class AttributeTracker:
    """Follows one plugin. A change made after its constructor, and while no run is using it, is the user's.

    The methods take the plugin each time, since a reference held here would keep it alive for ever.
    """

    def __init__(self, plugin: object) -> None:
        self._last_seen = _fingerprints(plugin)
        self._set_by_user: dict[str, Any] = {}
        self._is_running = False

    def set_by_user(self, plugin: object) -> dict[str, Any]:
        """Return the attributes that the user has set, with the values that they gave."""
        if not self._is_running:
            current = _fingerprints(plugin)
            for name, fingerprint in current.items():
                if fingerprint != self._last_seen.get(name):
                    self._set_by_user[name] = _copy_if_plain(vars(plugin)[name])
            self._last_seen = current
        return dict(self._set_by_user)

    def start_running(self) -> None:
        """Put changes down to the plugin's own hooks, until `stop_running`."""
        self._is_running = True

    def stop_running(self, plugin: object) -> None:
        """Put later changes down to the user. An attribute that a hook has changed is no longer the user's."""
        current = _fingerprints(plugin)
        for name in list(self._set_by_user):
            if current.get(name) != self._last_seen.get(name):
                del self._set_by_user[name]
        self._last_seen = current
        self._is_running = False


# By id, as a plugin need not be hashable. An entry is removed when its plugin is collected.
_TRACKERS: dict[int, AttributeTracker] = {}


def start_tracking(plugin: object) -> None:
    """Take the attributes that a plugin has at this moment as its constructor's."""
    if id(plugin) not in _TRACKERS:
        weakref.finalize(plugin, _TRACKERS.pop, id(plugin), None)
    _TRACKERS[id(plugin)] = AttributeTracker(plugin)


def tracker_of(plugin: object) -> AttributeTracker | None:
    """Return a plugin's tracker. A copy has none, as it was never constructed."""
    return _TRACKERS.get(id(plugin))


def _fingerprints(plugin: object) -> dict[str, object]:
    """Return, for each attribute, something that differs once the attribute has changed."""
    fingerprints: dict[str, object] = {}
    for name, value in vars(plugin).items():
        encoded = _encode_if_plain(value)
        fingerprints[name] = ("identity", id(value)) if encoded is None else ("content", encoded)
    return fingerprints


def _copy_if_plain(value: object) -> object:
    """Copy plain data, so that a hook that changes it in place does not change the record."""
    if _encode_if_plain(value) is None:
        return value
    return copy.deepcopy(value)


def _encode_if_plain(value: object) -> object:
    """Return a value's encoded form, which is never None, or None if it is long or could not be restored."""
    try:
        if isinstance(value, list | tuple | dict | set) and len(value) > _MAX_COMPARED_ITEMS:
            return None
        encoded = encode(value)
    except Exception:
        return None
    return encoded if is_restorable(encoded) else None


def is_restorable(encoded: object) -> bool:
    """Say whether encoded data decodes to all that was encoded, with nothing recorded by name only."""
    return not has_mark(encoded, "$missing") and not has_mark(encoded, "$secret")
