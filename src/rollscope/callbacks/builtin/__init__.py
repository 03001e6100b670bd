"""The callbacks that come with rollscope, and those among them that settings switch on. Each worker makes its own."""

from rollscope.callbacks.base import Callback
from rollscope.callbacks.builtin.info_keys import InfoKeys
from rollscope.callbacks.builtin.step_log import StepLog
from rollscope.config import Config


def before_users(config: Config) -> list[Callback]:
    """Return the switched-on callbacks that run before the user's."""
    return [InfoKeys(config.metrics.info_keys)] if config.metrics.info_keys else []


def after_users(config: Config) -> list[Callback]:
    """Return the switched-on callbacks that run after the user's, and so see their edits."""
    return [StepLog(config.step_log)] if config.step_log.every else []
