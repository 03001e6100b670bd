"""RLlib's interface on rollscope's core: `from rollscope.rllib import PPOConfig, DefaultCallbacks, MultiAgentEnv`.

It needs no Ray. `rollscope rllib SCRIPT`, or `install()`, makes `ray.rllib` an alias of this package.
"""

from typing import Any

from rollscope.rllib.names import EXPORTS, PUBLIC_NAMES, load


def __getattr__(name: str) -> Any:
    if name not in PUBLIC_NAMES:
        raise AttributeError(f"module 'rollscope.rllib' has no attribute {name!r}")
    return load(PUBLIC_NAMES[name])


def __dir__() -> list[str]:
    return sorted(name for name in EXPORTS if not name.startswith("_"))
