"""Findings that say what an env is: its agents and spaces, its episodes, and how a network would read it."""

import contextlib
from collections.abc import Iterator, Sequence

from rollscope.config import Config, Learned
from rollscope.config.algorithm_defaults import with_algorithm_defaults
from rollscope.envs.adapters.base import UNSCORED
from rollscope.errors import ConfigError, brief, listing
from rollscope.evaluation.env_check.base import MAX_STEPS, Finding
from rollscope.evaluation.env_check.notes import EnvNotes
from rollscope.learners import new_policy
from rollscope.networks.wiring import describe_inputs
from rollscope.policies.run_policies import DEFAULT_POLICY
from rollscope.rollout.single_episode import EpisodeResult
from rollscope.spaces import Spaces


def describe_env(notes: EnvNotes) -> Iterator[Finding]:
    """Say what kind of env it is, and what it observes, takes and reports."""
    has_several_agents = notes.agent_count > 1
    if has_several_agents:
        yield Finding("ok", f"{notes.env_kind}, with {notes.agent_count} agents seen.")
    else:
        yield Finding("ok", f"{notes.env_kind}.")

    for agent, spaces in notes.agent_kinds.values():
        observation = brief(spaces.observation, 300)
        action = brief(spaces.action, 300)
        if has_several_agents:
            yield Finding("ok", f"Agents like {agent!r} observe {observation} and act in {action}.")
        else:
            yield Finding("ok", f"It observes {observation} and acts in {action}.")

    if notes.saw_mask:
        yield Finding("ok", "It gives action masks, and every one allowed some action.")
    elif notes.has_mask_method:
        text = 'Its action_masks() is never called. Return the mask from reset() and step() as info["action_mask"].'
        yield Finding("warning", text)
    info_keys = notes.info_keys - {UNSCORED}
    if info_keys:
        yield Finding("ok", f"Its infos hold {listing(info_keys, limit=12)}; metrics.info_keys can log them.")
    for name, where in notes.out_of_bounds.items():
        yield Finding("warning", f"{name} left the bounds of its space: {where}. Training uses it as it is.")


def describe_episodes(results: Sequence[EpisodeResult]) -> Iterator[Finding]:
    """Say how random episodes went, each in a new env and with its own seed."""
    records = [result.record for result in results]
    lengths = ", ".join(str(record.length) for record in records)
    returns = ", ".join(f"{record.total_reward:.6g}" for record in records)
    yield Finding("ok", f"{len(records)} random episodes had lengths {lengths} and returns {returns}.")
    if any(record.length >= MAX_STEPS and not record.terminated for record in records):
        text = f"An episode had not ended after {MAX_STEPS:,} steps. If they never end, set rollout.max_episode_steps."
        yield Finding("warning", text)
    if len({result.start_hash for result in results}) == 1:
        yield Finding("ok", "Fresh envs start alike under every seed. If starts should vary, use the seed of reset().")


def describe_network_inputs(notes: EnvNotes, config: Config) -> Iterator[Finding]:
    """Say how a network would be fed."""
    for agent, spaces in notes.agent_kinds.values():
        whose = f" for agents like {agent!r}" if len(notes.agent_kinds) > 1 else ""
        if not config.policies:
            _require_algorithm_fits(config, spaces)
            yield Finding("ok", f"The network's inputs{whose} would be {describe_inputs(spaces, config.model)}.")
        for description, names in _policies_by_inputs(config, spaces).items():
            yield Finding("ok", f"The inputs of {listing(names)}{whose} would be {description}.")


def _require_algorithm_fits(config: Config, spaces: Spaces) -> None:
    """Raise the ConfigError with which the run's algorithm would refuse these spaces or the model. PPO takes all."""
    if config.algorithm != "ppo":
        new_policy(with_algorithm_defaults(config), DEFAULT_POLICY, spaces, "cpu")


def _policies_by_inputs(config: Config, spaces: Spaces) -> dict[str, list[str]]:
    """Group the learned policies by the description of the inputs that they would make of these spaces."""
    names_by_description: dict[str, list[str]] = {}
    for name, spec in config.policies.items():
        if not isinstance(spec, Learned):
            continue
        # Random play does not show which policy acts for whom, so each is tried, and may not fit.
        with contextlib.suppress(ConfigError):
            description = describe_inputs(spaces, config.model_for(name))
            names_by_description.setdefault(description, []).append(name)
    return names_by_description
