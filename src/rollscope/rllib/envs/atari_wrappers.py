"""The preprocessing that programs on the new stack put round an Atari game."""

from typing import Any

from rollscope.rllib.data.unsupported import refuse


def wrap_atari_for_new_api_stack(env: Any, dim: int = 64, frameskip: int = 4, framestack: int | None = None) -> Any:
    """Wrap an Atari game."""
    refuse("wrap_atari_for_new_api_stack")
