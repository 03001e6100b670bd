"""What the episodes of both API stacks read from the core's records of an episode and its lives."""

import copy
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from rollscope.episode import Episode, EpisodeState, state_of
from rollscope.policies.actor_critic import DIST_INPUTS, ActorCriticPolicy
from rollscope.rollout.life import Life
from rollscope.rollout.running_env import EnvProgress, RunningEnv, running_episode


def actions_taken(life: Life) -> int:
    """Return how often a life has acted, counting an action that awaits its next observation."""
    return life.steps + 1 if life.acted else life.steps


def finished_steps(life: Life) -> int:
    """Return how many of a life's steps have had their next observation."""
    return life.steps if life.history is None else len(life.history.obs) - 1


def acted_rows(life: Life) -> list[int]:
    """Return the rows of the batch in hand on which an agent has acted."""
    if life.buffer is None:
        return []
    return life.rows if life.acted else life.rows[:-1]


def model_outputs(life: Life, rows: Sequence[int]) -> dict[str, np.ndarray]:
    """Return what the network computed for some of an agent's rows, or nothing for a hand-written policy."""
    buffer = life.buffer
    if not rows or buffer is None or not isinstance(buffer.policy, ActorCriticPolicy):
        return {}
    dist_inputs = buffer.outputs[DIST_INPUTS][rows]
    log_prob = buffer.policy.distribution.terms(dist_inputs, buffer.action[rows]).log_prob
    values, _ = buffer.policy.predict_values(buffer.obs, buffer.state, np.array(rows))
    return {
        "action_dist_inputs": dist_inputs,
        "action_logp": log_prob,
        "action_prob": np.exp(log_prob),
        "vf_preds": values,
    }


def _unclipped_returns(state: EpisodeState) -> Mapping[Hashable, float] | None:
    """Return what each agent has really been paid, or None if the env's rewards are not clipped."""
    # The attribute is the front's own: `envs/factory.py` puts it on the adapter that clips.
    return getattr(state.adapter, "unclipped", None)


def unclipped_total_reward(episode: Episode) -> float:
    """Return the reward so far, summed over agents, before any clipping."""
    unclipped = _unclipped_returns(state_of(episode))
    return episode.total_reward if unclipped is None else sum(unclipped.values(), 0.0)


def agent_rewards(episode: Episode) -> dict[tuple[Hashable, str], float]:
    """Return what each agent has been paid under each policy, before any clipping."""
    state = state_of(episode)
    unclipped = _unclipped_returns(state)
    totals: dict[tuple[Hashable, str], float] = {}
    for life in state.lives:
        if life.policy is None:
            continue
        key = (life.agent, life.policy)
        if unclipped is None:
            totals[key] = totals.get(key, 0.0) + life.total_reward
        else:
            totals[key] = unclipped.get(life.agent, 0.0)
    return totals


def detached_copy(episode: Episode) -> Episode:
    """Return a copy that can be pickled. It has each agent's latest life, and no link to the env or the worker."""
    state = copy.copy(running_episode(episode))
    state.env = _blank_copy(state.env)
    state.adapter = None  # type: ignore[assignment]
    state.choose_policy = None  # type: ignore[assignment]
    state.events = ()
    state.due = []
    state.departed = []
    state.latest_lives = {agent: detached_life(life) for agent, life in state.latest_lives.items()}
    state.lives = list(state.latest_lives.values())
    state.view = Episode(
        state,
        id=episode.id,
        seed=episode.seed,
        env_index=episode.env_index,
        worker_index=episode.worker_index,
        iteration=episode.iteration,
        evaluation=episode.evaluation,
        baseline=episode.baseline,
    )
    state.view.length = episode.length
    return state.view


def detached_life(life: Life) -> Life:
    """Return a copy of one life that can be pickled."""
    detached = copy.copy(life)
    detached.env = _blank_copy(life.env)
    detached.episode = None
    detached.buffer = None
    detached.noise = iter(())
    return detached


def _blank_copy(env: RunningEnv) -> RunningEnv:
    return RunningEnv(env.pool_index, env.env_index, env.worker_index, EnvProgress())
