"""The callbacks that settings switch on. Each worker makes its own."""

from rollscope.callbacks import Callback
from rollscope.config import Config
from rollscope.ready_made.info_keys import InfoKeys
from rollscope.ready_made.step_log import StepLog


def before_users(config: Config) -> list[Callback]:
    """Return those that run before the user's callbacks."""
    return [InfoKeys(config.metrics.info_keys)] if config.metrics.info_keys else []


def after_users(config: Config) -> list[Callback]:
    """Return those that run after them, and so see their edits."""
    return [StepLog(config.step_log)] if config.step_log.every else []
