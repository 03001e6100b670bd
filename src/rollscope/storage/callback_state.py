"""Saving what callbacks return from `state_dict` in checkpoints, and giving it back on a resume."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

from rollscope.callbacks.base import Callback
from rollscope.callbacks.binding import ENV_SIDE, overrides
from rollscope.errors import CheckpointError, ConfigError, brief, listing
from rollscope.utils.imports import Missing
from rollscope.utils.serialization import Arrays, CodeFinder, Secret, decode, encode, find_missing, has_mark

# Returns a callback's state. In a run with workers, that takes more than calling `state_dict`.
StateReader = Callable[[Callback], Mapping[Any, Any]]

# One callback's entry in a checkpoint's JSON. It is declared by a call, since `class` is a keyword.
CallbackEntry = TypedDict(
    "CallbackEntry",
    {
        # The name of the callback's class, by which its state finds it again.
        "class": str,
        # Its encoded `state_dict()`.
        "state": dict[str, Any],
        # Whether it has hooks that run beside the env. Format 1 does not say.
        "beside_env": NotRequired[bool],
        # Set if the run that wrote the checkpoint no longer had this callback.
        "absent": NotRequired[bool],
    },
)


class _EncodedState(NamedTuple):
    savable: dict[str, Any]
    problem: str | None
    """What is wrong with the rest of the state, if not all of it could be encoded."""


def _call_state_dict(callback: Callback) -> Mapping[Any, Any]:
    return callback.state_dict()


class CallbackStates:
    """Saves and restores the state of a run's callbacks.

    Attributes:
        failure: Why the last `state()` is incomplete, if it is. The caller raises it once the weights are safe.
    """

    def __init__(self, callbacks: Sequence[Callback], read: StateReader = _call_state_dict) -> None:
        self.failure: Exception | None = None
        self._callbacks = callbacks
        self._read = read
        # The saved state of callbacks that a resume left out. It goes into each new checkpoint, in case they return.
        self._unclaimed: list[CallbackEntry] = []
        self._unclaimed_arrays: Arrays = {}

    def check(self) -> None:
        """Raise `ConfigError`, before any training, for a state that could not be saved or restored."""
        for callback in self._callbacks:
            try:
                state = callback.state_dict()
            except Exception:
                # It may read what only training sets. The first checkpoint asks again.
                continue
            problem = _encode_state(callback, state, arrays={}).problem
            if problem:
                raise ConfigError(problem)
            if type(callback).load_state_dict is Callback.load_state_dict:
                # The default raises for a key that cannot be an attribute. Given only such keys, it sets nothing.
                unusable_keys = {key: None for key in state if not isinstance(key, str)}
                Callback.load_state_dict(callback, unusable_keys)

    def state(self, arrays: Arrays) -> list[CallbackEntry]:
        """Return each callback's entry for a checkpoint's JSON, and add the arrays that they refer to to `arrays`.

        A callback's fault does not raise here, where it would cost the checkpoint. It is left in `failure`.
        """
        self.failure = None
        entries = [self._entry_of(callback, arrays) for callback in self._callbacks]
        for old_entry in self._unclaimed:
            entry = old_entry.copy()
            entry["state"] = _copy_arrays(old_entry["state"], self._unclaimed_arrays, arrays)
            entry["absent"] = True
            entries.append(entry)
        return entries

    def _entry_of(self, callback: Callback, arrays: Arrays) -> CallbackEntry:
        try:
            state, problem = _encode_state(callback, self._read(callback), arrays)
            if problem:
                self.failure = CheckpointError(problem)
        except Exception as error:
            state = {}
            self.failure = error
        beside_env = any(overrides(callback, event) for event in ENV_SIDE)
        return {"class": type(callback).__name__, "state": state, "beside_env": beside_env}

    def load_state(self, entries: Sequence[CallbackEntry], arrays: Arrays, code: CodeFinder) -> None:
        """Give each saved state to the next callback of its class.

        Args:
            entries: What `state` returned when the checkpoint was written.
            arrays: The arrays that the entries refer to.
            code: Looks up the code that a state names, such as the class of a dataclass.

        Raises:
            CheckpointError: If a state cannot be restored in full, or a callback's class seems to have been renamed.
        """
        unmatched = list(self._callbacks)
        self._unclaimed = []
        self._unclaimed_arrays = {}
        for entry in entries:
            callback = _pop_first_of_class(unmatched, entry["class"])
            if not entry["state"]:
                continue
            if callback is None:
                self._unclaimed.append(entry)
                self._unclaimed_arrays = arrays
            else:
                callback.load_state_dict(_decode_state(callback, entry["state"], arrays, code))
        _refuse_renamed_class(self._unclaimed, unmatched)


def _pop_first_of_class(callbacks: list[Callback], class_name: str) -> Callback | None:
    for index, callback in enumerate(callbacks):
        if type(callback).__name__ == class_name:
            return callbacks.pop(index)
    return None


def _refuse_renamed_class(unclaimed: Sequence[CallbackEntry], unmatched: Sequence[Callback]) -> None:
    """Raise if one resume both drops a callback that had state and adds one that keeps state."""
    dropped = [entry["class"] for entry in unclaimed if not entry.get("absent")]
    added = [type(callback).__name__ for callback in unmatched if type(callback).state_dict is not Callback.state_dict]
    if dropped and added:
        raise CheckpointError(
            f"The checkpoint holds state for {listing(dropped)}, and none for {listing(added)}. State goes by the "
            "name of the class, so give a renamed one its old name. To replace one, first resume with neither."
        )


def _encode_state(callback: Callback, state: object, arrays: Arrays) -> _EncodedState:
    """Encode as much of what `state_dict` returned as can be saved."""
    name = type(callback).__name__
    if not isinstance(state, Mapping):
        return _EncodedState({}, f"{name}.state_dict() should return a dict, but returned {brief(state)}.")
    encoded = encode(dict(state), arrays=arrays)
    if not has_mark(encoded, "$missing"):
        return _EncodedState(encoded, None)

    bad_keys = [key for key, value in state.items() if has_mark(encode({key: value}, arrays={}), "$missing")]
    savable = {key: value for key, value in state.items() if key not in bad_keys}
    first_bad = bad_keys[0]
    problem = (
        f"{name}.state_dict()[{first_bad!r}] cannot be saved, as checkpoints hold no pickle: it is "
        f"{brief(state[first_bad])}. Return numbers, text, arrays, tensors, and lists, tuples, sets and dicts of these."
    )
    return _EncodedState(encode(savable, arrays=arrays), problem)


def _decode_state(callback: Callback, encoded: dict[str, Any], arrays: Arrays, code: CodeFinder) -> Any:
    state = decode(encoded, arrays, code=code)
    if has_mark(encoded, "$secret"):
        state = _fill_in_secrets(state, callback.state_dict())
    for place, missing in find_missing(state):
        if isinstance(missing, Secret):
            reason = "was a secret, and so was not saved. Set it on the callback before you resume"
        else:
            reason = f"needs {missing.name}, which cannot be imported"
        raise CheckpointError(f"In the saved state of {type(callback).__name__}, {place} {reason}.")
    return state


def _fill_in_secrets(saved: Any, current: object) -> Any:
    """Replace each secret in a saved state with what the callback's current state holds in the same place."""
    if isinstance(saved, Secret):
        is_available = current is not None and not isinstance(current, Missing)
        return current if is_available else saved
    if isinstance(saved, dict) and isinstance(current, Mapping):
        # In place, so that a defaultdict or an OrderedDict keeps its class.
        for key in saved:
            saved[key] = _fill_in_secrets(saved[key], current.get(key))
        return saved
    if type(saved) in (list, tuple) and isinstance(current, list | tuple) and len(current) == len(saved):
        items = map(_fill_in_secrets, saved, current)
        return tuple(items) if isinstance(saved, tuple) else list(items)
    return saved


def _copy_arrays(encoded: object, source: Arrays, target: Arrays) -> Any:
    """Copy the arrays that encoded data refers to from `source` to `target`. Return the data with their new names."""
    if isinstance(encoded, list):
        return [_copy_arrays(item, source, target) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    if list(encoded) == ["$stored"]:
        array = source[encoded["$stored"]]
        return encode(array, arrays=target)
    return {key: _copy_arrays(item, source, target) for key, item in encoded.items()}
