"""What callbacks keep in checkpoints."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rollscope.callbacks.base import Callback
from rollscope.callbacks.binding import ENV_SIDE, overrides
from rollscope.errors import CheckpointError, ConfigError, brief, listing
from rollscope.utils.imports import Missing
from rollscope.utils.serialization import Arrays, CodeFinder, Secret, decode, encode, find_missing, has_mark

# Calls a callback's `state_dict`.
StateReader = Callable[[Callback], Mapping[Any, Any]]


class CallbackStates:
    """Saves and restores the state of a run's callbacks."""

    def __init__(self, callbacks: Sequence[Callback], read: StateReader = lambda each: each.state_dict()) -> None:
        self._callbacks = callbacks
        self._read = read
        # The saved state of callbacks that a resume left out. It is saved on, in case they come back.
        self._unclaimed: list[tuple[dict[str, Any], Mapping[str, Any]]] = []
        self.failure: Exception | None = None
        """Why the last `state()` is not whole. The caller raises it once the weights are safe."""

    def check(self) -> None:
        """Refuse, before any training, a state that could not be saved."""
        for callback in self._callbacks:
            try:
                state = callback.state_dict()
            except Exception:
                # It may read what only training sets. The first checkpoint asks again.
                continue
            if problem := _encode_state(callback, state, {})[1]:
                raise ConfigError(problem)
            if type(callback).load_state_dict is Callback.load_state_dict:
                # The default refuses a key that cannot be an attribute.
                Callback.load_state_dict(callback, {key: None for key in state if not isinstance(key, str)})

    def state(self, arrays: Arrays) -> list[dict[str, Any]]:
        """Return each callback's entry for a checkpoint's JSON, and move the arrays in it into `arrays`."""
        self.failure = None
        entries = []
        for callback in self._callbacks:
            try:
                encoded, problem = _encode_state(callback, self._read(callback), arrays)
                if problem:
                    self.failure = CheckpointError(problem)
            except Exception as error:
                encoded, self.failure = {}, error
            beside_env = any(overrides(callback, event) for event in ENV_SIDE)
            entries.append({"class": type(callback).__name__, "state": encoded, "beside_env": beside_env})
        for entry, old_arrays in self._unclaimed:
            entries.append(entry | {"state": _with_arrays_moved(entry["state"], old_arrays, arrays), "absent": True})
        return entries

    def load_state(self, entries: Sequence[dict[str, Any]], arrays: Arrays, code: CodeFinder) -> None:
        """Give each saved state to the next callback of its class."""
        waiting = list(self._callbacks)
        self._unclaimed = []
        for entry in entries:
            index = next((i for i, each in enumerate(waiting) if type(each).__name__ == entry["class"]), None)
            callback = None if index is None else waiting.pop(index)
            if entry["state"] and callback is not None:
                callback.load_state_dict(_decode_state(callback, entry["state"], arrays, code))
            elif entry["state"]:
                self._unclaimed.append((entry, arrays))
        just_dropped = [entry["class"] for entry, _ in self._unclaimed if not entry.get("absent")]
        unserved = [type(each).__name__ for each in waiting if type(each).state_dict is not Callback.state_dict]
        if just_dropped and unserved:
            raise CheckpointError(
                f"The checkpoint holds state for {listing(just_dropped)}, and none for {listing(unserved)}. State "
                "goes by the name of the class, so give a renamed one its old name. To replace one, first resume "
                "with neither."
            )


def _encode_state(callback: Callback, state: Any, arrays: Arrays) -> tuple[Any, str | None]:
    """Return the part of a state that can be saved, and what is wrong with the rest."""
    name = type(callback).__name__
    if not isinstance(state, Mapping):
        return {}, f"{name}.state_dict() should return a dict, but returned {brief(state)}."
    encoded = encode(dict(state), arrays=arrays)
    if not has_mark(encoded, "$missing"):
        return encoded, None
    lost = [key for key, value in state.items() if has_mark(encode({key: value}, arrays={}), "$missing")]
    problem = (
        f"{name}.state_dict()[{lost[0]!r}] cannot be saved, as checkpoints hold no pickle: it is "
        f"{brief(state[lost[0]])}. Return numbers, text, arrays, tensors, and lists, tuples, sets and dicts of these."
    )
    return encode({key: value for key, value in state.items() if key not in lost}, arrays=arrays), problem


def _decode_state(callback: Callback, encoded: Any, arrays: Arrays, code: CodeFinder) -> Any:
    state = decode(encoded, arrays, code=code)
    if has_mark(encoded, "$secret"):
        state = _with_secrets(state, callback.state_dict())
    for place, lost in find_missing(state):
        if isinstance(lost, Secret):
            reason = "was a secret, and so was not saved. Set it on the callback before you resume"
        else:
            reason = f"needs {lost.name}, which cannot be imported"
        raise CheckpointError(f"In the saved state of {type(callback).__name__}, {place} {reason}.")
    return state


def _with_secrets(saved: Any, current: Any) -> Any:
    """Fill each secret in a saved state with what the callback now holds in the same place."""
    if isinstance(saved, Secret) and current is not None and not isinstance(current, Missing):
        return current
    if isinstance(saved, dict) and isinstance(current, Mapping):
        for key in saved:
            saved[key] = _with_secrets(saved[key], current.get(key))
    elif type(saved) in (list, tuple) and isinstance(current, list | tuple) and len(current) == len(saved):
        return type(saved)(map(_with_secrets, saved, current))
    return saved


def _with_arrays_moved(encoded: Any, source: Mapping[str, Any], target: Arrays) -> Any:
    if isinstance(encoded, list):
        return [_with_arrays_moved(each, source, target) for each in encoded]
    if not isinstance(encoded, dict):
        return encoded
    if list(encoded) == ["$stored"]:
        return encode(source[encoded["$stored"]], arrays=target)
    return {key: _with_arrays_moved(each, source, target) for key, each in encoded.items()}
