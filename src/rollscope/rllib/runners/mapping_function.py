"""`policy_mapping_fn`, in the form of any of RLlib's releases."""

from collections.abc import Callable, Collection, Hashable
from inspect import Parameter
from typing import Any

from rollscope.rllib.data.constants import DEFAULT_POLICY_ID
from rollscope.utils.imports import parameters

# From an agent and its episode, to whatever the program answers.
MappingFunction = Callable[[Hashable, Any], Any]


def bind_mapping(function: Callable[..., Any] | None, policy_ids: Collection[str], worker: object) -> MappingFunction:
    """Return `policy_mapping_fn` as a function of the agent and the episode. It gets `worker` if it can take it."""
    if function is None:
        return _default_mapping(policy_ids)

    named = parameters(function)
    kinds = {parameter.kind for parameter in named.values()}
    positional = [parameter for parameter in named.values() if parameter.kind <= Parameter.POSITIONAL_OR_KEYWORD]
    takes_any_keyword = Parameter.VAR_KEYWORD in kinds
    keywords = {"worker": worker} if "worker" in named or takes_any_keyword else {}

    if len(positional) >= 3 and not keywords and positional[2].default is Parameter.empty:
        return lambda agent, episode: function(agent, episode, worker)
    if len(positional) >= 2 or Parameter.VAR_POSITIONAL in kinds:
        return lambda agent, episode: function(agent, episode, **keywords)
    if "episode" in named or takes_any_keyword:
        return lambda agent, episode: function(agent, episode=episode, **keywords)
    return lambda agent, episode: function(agent, **keywords)


def _default_mapping(policy_ids: Collection[str]) -> MappingFunction:
    """Give every agent the only policy, or the default one. Failing both, an agent gets the policy of its name."""
    shared = next(iter(policy_ids)) if len(policy_ids) == 1 else DEFAULT_POLICY_ID
    if shared in policy_ids:
        return lambda agent, episode: shared
    return lambda agent, episode: agent if agent in policy_ids else shared
