"""What RLlib has and this engine lacks. Such a name can be imported, and fails by name when it is used."""

import functools
import re
import warnings
from typing import Any, NoReturn

from rollscope.errors import RollscopeError, RollscopeWarning

# The first pattern that matches a dotted name gives the way forward.
_CURES = {
    r"(?i:\btf\b|_tf|tf_|keras)|TF": "TensorFlow models do not run here. Port the model to TorchModelV2.",
    r"(?i)connector": "Do that work in an env wrapper, or in on_postprocess_trajectory.",
    r"(?i)learner": "Edit advantages in on_postprocess_trajectory, or add a loss in a TorchModelV2's custom_loss.",
    r"(?i)rl_?module|catalog": "Set the default module's model_config, or register a TorchModelV2 as custom_model.",
    r"(?i)policy": "Policies are PPO's own, or fixed subclasses of Policy that define compute_actions.",
    r"\.(algorithms|agents)\.": "PPO is the only algorithm. Use PPOConfig, or run this program on RLlib.",
    r"\.examples\.": "Copy that example's code into your program.",
    r"": "Do without it, or run this program on RLlib.",
}


class NotSupportedError(RollscopeError, NotImplementedError):
    """A part of RLlib that this engine does not have."""


def refuse(what: str, cure: str | None = None) -> NoReturn:
    """Raise the error for something that is lacking."""
    cure = cure or next(text for pattern, text in _CURES.items() if re.search(pattern, what))
    raise NotSupportedError(f"rollscope does not support {what}. {cure} docs/rllib.md lists what runs.")


def lacking_member(owner: object, name: str, kind: str) -> AttributeError:
    """Return the error for an attribute that one of RLlib's objects may have, and this one has not."""
    if isinstance(found := getattr(type(owner), name, None), property | functools.cached_property):
        # The property itself raised AttributeError, and Python has dropped that error.
        found.__get__(owner, type(owner))
    return AttributeError(f"rollscope's {kind} has no {name!r}. docs/rllib.md lists what runs.", name=name, obj=owner)


def warn(message: str) -> None:
    """Say that a program does not get exactly what it asked for."""
    warnings.warn(message, RollscopeWarning, stacklevel=3)


class _LackingType(type):
    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_") or not vars(cls).get("_is_stand_in"):
            raise AttributeError(name)
        refuse(f"{cls._rllib_name}.{name}")


class Lacking(metaclass=_LackingType):
    """Serves as a type hint or a base class, and cannot be instantiated."""

    _rllib_name = ""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        refuse(describe(cls))


def stand_in(dotted_name: str) -> type[Lacking]:
    """Return the class that stands for one of RLlib's."""
    members = {"_rllib_name": dotted_name, "_is_stand_in": True}
    return _LackingType(dotted_name.rpartition(".")[2], (Lacking,), members)  # type: ignore[return-value]


def describe(value: Any) -> str:
    """Name a class for a message, with the lacking class that it derives from."""
    name = getattr(value, "__name__", type(value).__name__)
    if not (isinstance(value, type) and issubclass(value, Lacking)):
        return name
    return value._rllib_name if vars(value).get("_is_stand_in") else f"{value._rllib_name} (the base of {name})"


def stands_for(value: Any, *names: str) -> bool:
    """Say whether a value is the stand-in, and not a subclass, of one of some RLlib classes."""
    return isinstance(value, type) and "_is_stand_in" in vars(value) and value.__name__ in names
