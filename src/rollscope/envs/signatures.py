"""Asking which arguments a user's function takes."""

import inspect
from collections.abc import Callable
from typing import Any

from rollscope.utils.imports import parameters


def takes_any_keyword(function: Callable[..., Any]) -> bool:
    """Say whether a function or class has a `**kwargs` parameter."""
    return any(parameter.kind is inspect.Parameter.VAR_KEYWORD for parameter in parameters(function).values())
