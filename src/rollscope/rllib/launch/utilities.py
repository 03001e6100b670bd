"""The small helpers that programs import from `ray.rllib.utils`."""

import functools
import random
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rollscope.errors import brief, import_extra
from rollscope.rllib.config.algorithm_config import default_dict
from rollscope.rllib.config.off_policy_configs import DQNConfig, SACConfig
from rollscope.rllib.data.dicts import merge_dicts
from rollscope.rllib.data.preprocessing import to_numpy
from rollscope.rllib.data.unsupported import AbsentFramework, refuse
from rollscope.rllib.envs.classes import make_multi_agent

DEFAULT_CONFIG = default_dict()
MultiAgentCartPole = make_multi_agent("CartPole-v1")
MultiAgentPendulum = make_multi_agent("Pendulum-v1")


def override(parent_cls: Any) -> Callable[[Any], Any]:
    """Mark a method as overriding one of a base class."""
    return mark


def mark(obj: Any = None, **options: Any) -> Any:
    """Stand for the decorators that only label an API, used with or without arguments."""
    return mark if obj is None else obj


def try_import_torch(error: bool = False) -> tuple[Any, Any]:
    """Return `torch` and `torch.nn`; if torch is missing, None twice, or with `error` how to install it."""
    try:
        torch = import_extra("torch", "torch", "This program")
    except ValueError:
        if error:
            raise
        return None, None
    return torch, torch.nn


def try_import_tf(error: bool = False) -> tuple[Any, Any, None]:
    """Answer as if TensorFlow were not installed. Both modules are false, and using one names TensorFlow."""
    cure = "Port the model to TorchModelV2, and put any other use of it behind `if tf:`."
    if error:
        refuse("TensorFlow (try_import_tf)", cure)
    absent = AbsentFramework("TensorFlow", cure)
    return absent, absent, None


def try_import_tfp(error: bool = False) -> Any:
    """Answer as if TensorFlow Probability were not installed."""
    return try_import_tf(error)[0]


def deprecation_warning(old: str, new: str | None = None, *, help: str | None = None, error: Any = None) -> None:
    """Warn that something is deprecated. With `error`, which is true or an exception's class, raise instead."""
    message = " ".join(filter(None, [f"{old} is deprecated.", new and f"Use {new}.", help]))
    if error:
        raise (error if isinstance(error, type) else ValueError)(message)
    warnings.warn(message, DeprecationWarning, stacklevel=2)


def update_global_seed_if_necessary(framework: str | None = None, seed: int | None = None) -> None:
    """Seed the global generators of Python and NumPy, and torch's if that is the framework."""
    if seed is None:
        return
    random.seed(seed)
    np.random.seed(seed)
    if framework == "torch":
        import_extra("torch", "torch", "This program").manual_seed(seed)


def convert_to_numpy(x: Any, reduce_type: bool = True) -> Any:
    """Turn every tensor in nested dicts, lists and tuples into an array of its own."""
    if isinstance(x, Mapping):
        return {key: convert_to_numpy(value) for key, value in x.items()}
    if type(x) in (list, tuple):
        return type(x)(map(convert_to_numpy, x))
    is_tensor = hasattr(x, "detach")
    return to_numpy(x).copy() if is_tensor else x


def softmax(x: Any, axis: int = -1, epsilon: float | None = None) -> np.ndarray:
    """Return probabilities from logits."""
    logits = to_numpy(x)
    weights = np.exp(logits - logits.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def one_hot(x: Any, depth: int = 0, on_value: float = 1.0, off_value: float = 0.0) -> np.ndarray:
    """Return each index as a vector of `depth` entries."""
    depth = depth or int(np.max(x)) + 1
    is_on = to_numpy(x)[..., None] == np.arange(depth)
    return np.where(is_on, on_value, off_value).astype(np.float32)


def force_list(elements: Any = None) -> list[Any]:
    """Return a collection as a list, None as an empty one, and anything else as a list of one."""
    if elements is None:
        return []
    if isinstance(elements, list | tuple | set):
        return list(elements)
    return [elements]


def flatten_space(space: Any) -> list[Any]:
    """Return the spaces inside a Dict or Tuple, with a Dict's in the order of its keys."""
    parts = getattr(space, "spaces", None)
    if parts is None:
        return [space]
    if isinstance(parts, Mapping):
        parts = [parts[key] for key in sorted(parts)]
    return [leaf for part in parts for leaf in flatten_space(part)]


def check(
    x: Any, y: Any, decimals: int = 5, atol: float | None = None, rtol: float | None = None, false: bool = False
) -> None:
    """Raise AssertionError unless two nested values are nearly equal, or with `false` unless they differ."""
    if atol is None and rtol is None:
        atol = 1.5 * 10.0**-decimals
    are_close = _are_close(convert_to_numpy(x), convert_to_numpy(y), atol=atol or 0, rtol=rtol or 0)
    if false and are_close:
        raise AssertionError(f"{brief(x)} and {brief(y)} are equal.")
    if not false and not are_close:
        raise AssertionError(f"{brief(x)} and {brief(y)} differ.")


def _are_close(x: Any, y: Any, *, atol: float, rtol: float) -> bool:
    if isinstance(x, Mapping):
        if not isinstance(y, Mapping) or x.keys() != y.keys():
            return False
        return all(_are_close(x[key], y[key], atol=atol, rtol=rtol) for key in x)
    if isinstance(x, list | tuple):
        if len(x) != len(y):
            return False
        return all(_are_close(left, right, atol=atol, rtol=rtol) for left, right in zip(x, y, strict=True))
    if not (_is_numeric(x) and _is_numeric(y)):
        return np.array_equal(x, y)
    # A single number is compared with every entry.
    shapes_fit = np.shape(x) == np.shape(y) or np.ndim(y) == 0
    return shapes_fit and np.allclose(x, y, atol=atol, rtol=rtol, equal_nan=True)


def _is_numeric(value: Any) -> bool:
    return np.asarray(value).dtype.kind in "biuf"


def check_env(env: Any, config: Any = None) -> None:
    """Reset an env and take one random step, and raise if an answer breaks its spaces."""
    from rollscope.envs.factory import EnvFactory
    from rollscope.spaces import ObservationCodec

    adapter = EnvFactory(None).adapt(env)
    first_events, _, _ = adapter.reset(None)
    actions = {agent: adapter.spaces(agent).action.sample() for agent, obs, *_ in first_events if obs is not None}
    next_events, _, _ = adapter.step(actions)
    for agent, obs, *_ in (*first_events, *next_events):
        if obs is not None:
            ObservationCodec(adapter.spaces(agent).observation).encode([obs])


def check_learning_achieved(
    tune_results: Any, min_value: float, evaluation: bool = False, metric: str = "env_runners/episode_return_mean"
) -> None:
    """Raise ValueError unless some trial's last result reached a value."""
    table = tune_results.get_dataframe() if hasattr(tune_results, "get_dataframe") else tune_results.dataframe()
    column = f"evaluation/{metric}" if evaluation else metric
    best = table[column].max()
    # Written so that NaN falls short.
    if not best >= min_value:
        raise ValueError(f"The best {metric} is {best}, which is short of {min_value}.")


def get_algorithm_class(alg: str, return_config: bool = False) -> Any:
    """Return the class for an algorithm's name."""
    if alg not in ALGORITHMS:
        refuse(f"the algorithm {alg!r}", "Use PPO, DQN or SAC, or run this program on RLlib.")
    # Imported here, as a program that wants only these helpers need not load the trainer.
    from rollscope.rllib.algorithm.algorithm import ALGORITHM_CLASSES

    kind = ALGORITHM_CLASSES[alg]
    return (kind, default_dict(type(kind.get_default_config()))) if return_config else kind


# By name: a function that returns the algorithm's class and its default config.
ALGORITHMS = {name: functools.partial(get_algorithm_class, name, return_config=True) for name in ("PPO", "DQN", "SAC")}
DQN_DEFAULT_CONFIG = default_dict(DQNConfig)
SAC_DEFAULT_CONFIG = default_dict(SACConfig)


def with_common_config(extra_config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the default dict config with some changes."""
    return merge_dicts(default_dict(), extra_config)
