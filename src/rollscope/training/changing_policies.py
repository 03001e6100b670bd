"""Adding and removing policies in the middle of a run."""

from rollscope.config import Frozen, Learned, Scripted
from rollscope.config.algorithm_defaults import with_defaults_of_its_algorithm
from rollscope.config.section import Section, given_settings
from rollscope.errors import ConfigError, brief, suggest
from rollscope.policies.changes import PolicySpec
from rollscope.training import refusals
from rollscope.training.saving import Saver
from rollscope.training.state import RunState
from rollscope.utils.copy_names import is_copy
from rollscope.utils.imports import Missing, resolve


def add_policy(state: RunState, saver: Saver, name: str, spec: PolicySpec) -> None:
    """Add a policy to the trainer and to every worker. If that fails, the run is as it was."""
    store = state.policy_store
    state.workers.require_idle("add_policy")
    _check_new_name(state, name)
    spec = _checked_spec(state, name, spec)
    changes_before = store.changes
    try:
        store.add_spec(name, spec)
        # A learned policy is built in the workers, which know the env's spaces.
        state.workers.bring_up_to_date()
        _refuse_unused_settings(state, name, spec)
        refusals.require_room_for_buffers(store.config, store.learners)
    except BaseException:
        store.change_to(changes_before)
        raise
    saver.state_changed()


def remove_policy(state: RunState, saver: Saver, name: str) -> None:
    """Remove a policy, with its learner and its past copies. Workers follow before they next play."""
    store = state.policy_store
    state.workers.require_idle("remove_policy")
    if name not in store.names():
        raise ConfigError(f"There is no policy {name!r} to remove. {suggest(name, store.names())}")
    if [name] == [other for other in store.names() if store.learns(other)]:
        raise ConfigError(f"{name!r} is the only policy that learns. Add the next one before you remove it.")
    if name in store.learners:
        # The scores so far were earned with this policy.
        saver.save_if_best()
        saver.weights_changed()
    store.remove(name)
    saver.state_changed()


def _check_new_name(state: RunState, name: object) -> None:
    if not isinstance(name, str) or not name or is_copy(name):
        raise ConfigError(f"A policy cannot have the id {brief(name)}. Give it a name, such as 'opponent_1'.")
    present = state.policy_store.config.policies.get(name)
    # A function that a checkpoint could not hold is given again in this way.
    lacks_its_function = isinstance(present, Scripted) and isinstance(present.function, Missing)
    if name in state.policy_store.names() and not lacks_its_function:
        raise ConfigError(
            f"There is a policy {name!r} already, which a resume also brings back. Look in trainer.policies before "
            "you add one. To replace it, call remove_policy first."
        )


def _checked_spec(state: RunState, name: str, spec: object) -> PolicySpec:
    """Return a spec that has been checked as an entry of the run's `policies` is, with its algorithm's defaults."""
    config = state.config
    others = config.policies or {f"not {name}": Learned()}
    with_it = config.replace(policies={**others, name: spec})
    checked: PolicySpec = with_it.policies[name]
    if isinstance(checked, Scripted):
        resolve(checked.function)
    if isinstance(checked, Scripted | Frozen):
        return checked
    return with_defaults_of_its_algorithm(with_it, name)


def _refuse_unused_settings(state: RunState, name: str, spec: PolicySpec) -> None:
    policy = state.policy_store.policies.get(name)
    if policy is None or not isinstance(spec, Learned):
        return
    own = given_settings(spec.model) if isinstance(spec.model, Section) else spec.model
    for setting, reason in policy.unused_settings().items():
        if setting in own:
            raise ConfigError(f"model.{setting} is set for the policy {name!r}, but {reason}, or leave it out.")
