"""What RLlib has and rollscope lacks. Such a name can be imported, and fails by name when it is used."""

import abc
import contextlib
import functools
import json
import os
import re
import sys
import traceback
import warnings
import weakref
from typing import Any, NoReturn, TypeVar

from rollscope.errors import RollscopeError, RollscopeWarning

# The first pattern that matches a dotted name gives the way forward.
_CURES = {
    r"(?i:\btf\b|_tf|tf_|keras)|TF": "TensorFlow models do not run here. Port the model to TorchModelV2.",
    r"(?i)connector": "Do that work in an observation preprocessor, an env wrapper or on_postprocess_trajectory.",
    r"(?i)learner": "A subclass of PPOTorchLearner can add to PPO's loss, and choose the optimisers.",
    r"(?i)rl_?module|catalog": "Set the default module's model_config, or derive a module from TorchRLModule.",
    r"(?i)policy": "Policies are the algorithm's own, or fixed subclasses of Policy that define compute_actions.",
    r"\.(algorithms|agents)\.(?!ppo|dqn|sac)": "The algorithms are PPO, DQN and SAC. Keep others on RLlib.",
    r"atari_wrappers": "Use wrap_atari_for_new_api_stack, or gymnasium.wrappers.AtariPreprocessing.",
    r"\.examples\.": "Examples come from the installed Ray. Install one that has it, or copy it into your program.",
    r"": "Do without it, or run this program on RLlib.",
}

# Names the file in which every process of a run records the refusals that were caught outside rollscope.
RECORD_VARIABLE = "ROLLSCOPE_REFUSALS_FILE"


class NotSupportedError(RollscopeError, NotImplementedError):
    """A part of RLlib that rollscope does not have."""

    # The two parts of the message: what is lacking, and the way forward.
    what = ""
    cure = ""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        _live_refusals.add(self)

    def __del__(self) -> None:
        # Only now is the traceback sure to reach up to the frame that caught the error.
        if not sys.is_finalizing():
            _record(self)


class LackingMemberError(NotSupportedError, AttributeError):
    """A member that one of RLlib's objects may have, and ours has not. `hasattr` answers False for it."""


_RefusalT = TypeVar("_RefusalT", bound=NotSupportedError)
_live_refusals: weakref.WeakSet[NotSupportedError] = weakref.WeakSet()
_recorded_lines: set[tuple[str, str]] = set()


def _record(error: NotSupportedError) -> None:
    """Add a refusal to the run's record, unless it never left rollscope's own code."""
    path = os.environ.get(RECORD_VARIABLE)
    if not path or error.__traceback__ is None or _is_our_code(error.__traceback__.tb_frame.f_globals):
        return
    frames = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not _is_our_code(frame.f_globals)
    ]
    line = json.dumps({"message": str(error), "is_member": isinstance(error, AttributeError), "frames": frames})
    if (path, line) in _recorded_lines:
        return
    _recorded_lines.add((path, line))
    # The file is never created here: on another node, or after the run, nobody would read it.
    with contextlib.suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_APPEND), "wb") as file:
        file.write(f"{line}\n".encode())


def _is_our_code(module_globals: dict[str, Any]) -> bool:
    return str(module_globals.get("__name__")).startswith("rollscope.")


def record_live_refusals() -> None:
    """Record the refusals that something still holds. Any other was recorded when it was dropped."""
    for error in list(_live_refusals):
        _record(error)


def way_forward(what: str) -> str:
    """Return the advice for something that is lacking."""
    return next(text for pattern, text in _CURES.items() if re.search(pattern, what))


def _message(what: str, cure: str | None = None) -> str:
    return f"rollscope does not support {what}. {cure or way_forward(what)} docs/rllib.md lists what runs."


def _refusal(kind: type[_RefusalT], what: str, cure: str | None = None) -> _RefusalT:
    error = kind(_message(what, cure))
    error.what = what
    error.cure = cure or way_forward(what)
    return error


def refuse(what: str, cure: str | None = None) -> NoReturn:
    """Raise the error for something that is lacking."""
    raise _refusal(NotSupportedError, what, cure)


def refuse_replacing(what: str) -> NoReturn:
    """Raise the error for a patch to a part of RLlib that training here does not go through."""
    refuse(
        f"replacing {what}",
        "Training would not use the replacement. Edit batches in on_postprocess_trajectory, add a loss in a "
        "TorchModelV2's custom_loss, or run this program on RLlib.",
    )


def is_ours(kind: type) -> bool:
    """Say whether a class is this package's own, and not a program's."""
    return kind.__module__.startswith("rollscope.")


def lacking_member(owner: object, name: str, cure: str | None = None) -> AttributeError:
    """Return the error for a member that one of our objects or classes has not."""
    kind = owner if isinstance(owner, type) else type(owner)
    found = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
    if isinstance(found, property | functools.cached_property):
        # The property itself raised AttributeError, and Python has dropped that error.
        found.__get__(owner, kind)
    base = next(base for base in kind.__mro__ if is_ours(base))
    what = f"{getattr(base, '_shown_as', base.__name__)}.{name}"
    if kind is base:
        return _refusal(LackingMemberError, what, cure)
    # This may as well be a slip in the program's own class, so it keeps its traceback.
    return AttributeError(f"{kind.__name__} has no {name!r}. If it is one of RLlib's members: {_message(what, cure)}")


class PartialType(abc.ABCMeta):
    """The metaclass of `Partial`. It does for a class's own members what `Partial` does for an object's."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise lacking_member(cls, name)

    def __setattr__(cls, name: str, value: Any) -> None:
        is_method = callable(value) or isinstance(value, staticmethod | classmethod)
        if is_method and is_ours(cls) and cls._sealed and not name.startswith("__"):
            refuse_replacing(f"{getattr(cls, '_shown_as', cls.__name__)}.{name}")
        super().__setattr__(name, value)


class Partial(metaclass=PartialType):
    """The base of a class that has only some of the members of RLlib's. Asking for another names it as lacking.

    A subclass may set `_shown_as` to RLlib's name for it.
    """

    # Whether training goes round this class's methods, so that a patch to one would have no effect.
    _sealed = False

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise lacking_member(self, name)


def lacking_method(name: str) -> Any:
    """Return a method that refuses by name, for classes whose other attributes are the program's own business."""

    def method(*args: Any, **kwargs: Any) -> NoReturn:
        refuse(name)

    return method


def warn(message: str) -> None:
    """Point out something that has no effect in RLlib either. What RLlib would follow is followed, or refused."""
    warnings.warn(message, RollscopeWarning, stacklevel=3)


def takes_part_in_training(dotted_name: str) -> bool:
    """Say whether RLlib's PPO may run the code at a dotted name, so that a patch to it could change learning."""
    other_algorithm = r"\.(algorithms|agents)\.(?!ppo|algorithm|trainer|callbacks)\w+\."
    other_package = r"^ray\.rllib\.(examples|offline)\."
    checks_and_messages = r"pre_checks|check_env|deprecation|try_import|\.log(ger|_once)$"
    return not re.search(f"{other_algorithm}|{other_package}|{checks_and_messages}", dotted_name)


class LackingValue:
    """Stands for a constant whose value is not known. It can be imported, and refuses to be used."""

    def __init__(self, dotted_name: str) -> None:
        self._dotted_name = dotted_name

    def __repr__(self) -> str:
        return f"<lacking {self._dotted_name}>"

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(self._dotted_name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    __call__ = __getitem__ = __setitem__ = __contains__ = __iter__ = __len__ = __bool__ = _refuse
    __str__ = __format__ = __hash__ = __eq__ = __lt__ = __gt__ = __le__ = __ge__ = __float__ = __index__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __neg__ = _refuse


class AbsentFramework:
    """What `try_import_tf` and its kin give. It is false, as RLlib's None is, and names itself when it is used."""

    def __init__(self, name: str, cure: str) -> None:
        self._name = name
        self._cure = cure

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise _refusal(LackingMemberError, f"{self._name} (the program uses its {name!r})", self._cure)


class LackingType(PartialType):
    """The metaclass of stand-ins. It refuses their members, and patches to those that training would have run.

    Through its base, a program's class can derive from a stand-in together with an ABC or one of our classes.
    """

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_") or not is_stand_in(cls):
            raise AttributeError(name)
        raise _refusal(LackingMemberError, f"{cls.__rllib_name__}.{name}")

    def __setattr__(cls, name: str, value: Any) -> None:
        # Creating a class and unpickling one set its own members.
        is_own = name.startswith("__") or name in ("_is_stand_in", "_abc_impl")
        if not is_own and is_stand_in(cls) and takes_part_in_training(cls.__rllib_name__):
            refuse_replacing(f"{cls.__name__}.{name}")
        super().__setattr__(name, value)


class Lacking(metaclass=LackingType):
    """Serves as a type hint or a base class, and cannot be instantiated."""

    __rllib_name__ = ""
    _sealed = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        refuse(describe(cls))


def stand_in(dotted_name: str) -> type[Lacking]:
    """Return the class that stands for one of RLlib's."""
    members = {"__rllib_name__": dotted_name, "_is_stand_in": True, "__module__": __name__}
    return LackingType(dotted_name.rpartition(".")[2], (Lacking,), members)  # type: ignore[return-value]


def describe(value: Any) -> str:
    """Name a class for a message, with the lacking class that it derives from."""
    name = getattr(value, "__name__", type(value).__name__)
    if not (isinstance(value, type) and issubclass(value, Lacking)):
        return name
    return value.__rllib_name__ if is_stand_in(value) else f"{value.__rllib_name__} (the base of {name})"


def is_stand_in(value: object) -> bool:
    """Say whether a value is a class that `stand_in` returned, and not a subclass of one."""
    return isinstance(value, type) and "_is_stand_in" in vars(value)


def stands_for(value: Any, *names: str) -> bool:
    """Say whether a value is the stand-in, and not a subclass, of one of some RLlib classes."""
    return is_stand_in(value) and value.__name__ in names
