"""Which API stack a program gets."""

from dataclasses import dataclass

from rollscope.rllib.config.algorithm_config import AlgorithmConfig
from rollscope.rllib.config.keys import STYLE
from rollscope.rllib.data.api_stack import Stack, is_early

# The hook parameters that only one of the stacks passes.
_OLD_PARAMETERS = {"worker", "base_env", "policies", "postprocessed_batch"}
_NEW_PARAMETERS = {"env_runner", "rl_module", "env"}


@dataclass(frozen=True)
class HookHints:
    """What a program's callbacks say about its stack."""

    required_parameters: frozenset[str] = frozenset()
    has_old_stack_hook: bool = False


def choose_stack(config: AlgorithmConfig, hints: HookHints) -> Stack:
    """Tell the stack from `api_stack`, then from the hooks' parameters, then from how the config was written."""
    for given in (config.enable_env_runner_and_connector_v2, config.enable_rl_module_and_learner):
        if given is not None:
            return Stack(new=bool(given), pinned=True)
    is_new = _looks_new(config, hints)
    return Stack(new=is_new, pinned=False, early=is_early() and not is_new)


def _looks_new(config: AlgorithmConfig, hints: HookHints) -> bool:
    if hints.required_parameters & _OLD_PARAMETERS:
        return False
    if hints.required_parameters & _NEW_PARAMETERS:
        return True

    style = config[STYLE].split()
    # `rl_module(_enable_rl_module_api=False)` is how one era asked for the old stack.
    module_api = config["_enable_rl_module_api"]
    asks_for_modules = "rl_module" in style if module_api is None else module_api
    if asks_for_modules or config.train_batch_size_per_learner is not None or config.learner_class is not None:
        return True

    if "dict" in style or "rollouts" in style or module_api is False:
        return False
    return not (config.model.get("custom_model") or config.get("noisy") or hints.has_old_stack_hook)
