"""From finished episodes and the learner's stats to RLlib's result keys."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollscope.metrics.collector import MAX_DEPTH
from rollscope.rllib.data.api_stack import Stack
from rollscope.rllib.data.metrics_logger import MetricsLogger
from rollscope.rllib.data.preprocessing import to_numpy
from rollscope.utils.copying import SCALARS


def _numbers(name: Any, value: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield a number or a list of numbers for each leaf of a user's value, and None for a leaf that has none."""
    name = "/".join(map(str, name)) if isinstance(name, tuple) else str(name)
    if type(value) in SCALARS:
        yield name, float(value)
    elif depth >= MAX_DEPTH:
        yield name, None
    elif isinstance(value, Mapping):
        for key, each in value.items():
            yield from _numbers((name, *key) if isinstance(key, tuple) else (name, key), each, depth + 1)
    elif (array := _numeric(value)) is not None:
        yield name, array.astype(float).tolist()
    elif isinstance(value, Iterable) and not isinstance(value, str | bytes) and getattr(value, "shape", None) != ():
        pooled: dict[str, Any] = {}
        for leaf, numbers in (pair for each in value for pair in _numbers(name, each, depth + 1)):
            if numbers is None:
                yield leaf, None
            else:
                pooled.setdefault(leaf, []).extend(np.ravel(numbers).tolist())
        yield from pooled.items()
    else:
        yield name, None


def _numeric(value: Any) -> np.ndarray | None:
    try:
        array = to_numpy(value)
    except (ValueError, TypeError):
        return None
    return array if array.dtype.kind in "biuf" else None


@dataclass
class RolloutMetrics:
    """One finished episode."""

    episode_length: int
    episode_reward: float
    agent_rewards: dict[tuple[Hashable, str], float]
    seconds: float
    agent_steps: dict[Hashable, int] = field(default_factory=dict)
    custom_metrics: dict[str, Any] = field(default_factory=dict)
    hist_data: dict[str, list[Any]] = field(default_factory=dict)
    media: dict[str, Any] = field(default_factory=dict)

    def module_returns(self) -> dict[str, float]:
        """Return what the agents of each module earned together."""
        grouped = _grouped((module, reward) for (_, module), reward in self.agent_rewards.items())
        return {module: sum(rewards) for module, rewards in grouped.items()}

    def take_from(self, episode: Any) -> set[str]:
        """Copy what hooks wrote on an old-stack episode, and return the names of the metrics that are no numbers."""
        left_out = set()
        for name, value in (pair for item in episode.custom_metrics.items() for pair in _numbers(*item)):
            if value is None:
                left_out.add(name)
            else:
                self.custom_metrics[name] = value
        for name, values in episode.hist_data.items():
            listed = isinstance(values, Iterable) and not isinstance(values, Mapping | str)
            items = self.hist_data[name] = list(values) if listed else [values]
            if any(isinstance(item, Mapping) for item in items):
                self.hist_data |= {leaf: each for leaf, each in _numbers(name, items) if each and leaf != name}
        self.media = dict(episode.media)
        return left_out


@dataclass
class RunnerMetrics:
    """What one worker has sampled and logged since it was last asked."""

    episodes: list[RolloutMetrics] = field(default_factory=list)
    stats: dict[Any, Any] = field(default_factory=dict)
    env_steps: int = 0
    module_steps: Counter[str] = field(default_factory=Counter)
    agent_steps: Counter[str] = field(default_factory=Counter)
    left_out: set[str] = field(default_factory=set)
    changed_attributes: set[Any] = field(default_factory=set)

    def as_stats(self) -> dict[Any, Any]:
        """Return it in the form that `MetricsLogger.aggregate` takes."""
        logger = MetricsLogger()
        logger.aggregate([self.stats])
        for episode in self.episodes:
            for reduce in ("mean", "min", "max"):
                logger.log_value(f"episode_return_{reduce}", episode.episode_reward, reduce=reduce)
                logger.log_value(f"episode_len_{reduce}", episode.episode_length, reduce=reduce)
            logger.log_dict(
                {str(agent): pay for (agent, _), pay in episode.agent_rewards.items()}, key="agent_episode_returns_mean"
            )
            logger.log_dict(episode.module_returns(), key="module_episode_returns_mean")
        logger.log_dict({"num_episodes": len(self.episodes), "num_env_steps_sampled": self.env_steps}, reduce="sum")
        return logger.reduce()


def _mean(values: Sequence[float]) -> float:
    return sum(values) / len(values) if values else math.nan


def _spread(stem: str, values: Sequence[float]) -> dict[str, float]:
    extremes = {f"{stem}_min": min(values, default=math.nan), f"{stem}_max": max(values, default=math.nan)}
    return {f"{stem}_mean": _mean(values), **extremes}


def _grouped(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return dict(groups)


def _custom_metrics(episodes: Sequence[RolloutMetrics], per_episode: bool) -> dict[str, Any]:
    stats: dict[str, Any] = {}
    for name, values in _grouped(item for episode in episodes for item in episode.custom_metrics.items()).items():
        if any(type(value) is list for value in values):
            kept = [value for value in values if not np.isnan(value).any()]
            pooled = [number for value in kept for number in np.ravel(value).tolist()]
        else:
            # NaN is not equal to itself.
            kept = [value for value in values if value == value]
            pooled = kept
        if per_episode:
            stats[name] = kept
        elif pooled or len(kept) < len(values):
            stats |= _spread(name, pooled)
    return stats


def summarize_episodes(
    episodes: Sequence[RolloutMetrics],
    new_episodes: Sequence[RolloutMetrics] | None = None,
    keep_custom_metrics: bool = False,
) -> dict[str, Any]:
    """Return the old stack's keys over a window of episodes, of which some are new."""
    new_episodes = episodes if new_episodes is None else new_episodes
    returns = [episode.episode_reward for episode in episodes]
    lengths = [episode.episode_length for episode in episodes]
    by_policy: dict[str, list[float]] = {}
    hist: dict[str, list[Any]] = {}
    for episode in episodes:
        for (_, policy), reward in episode.agent_rewards.items():
            by_policy.setdefault(policy, []).append(reward)
        for name, items in episode.hist_data.items():
            hist.setdefault(name, []).extend(items)
    hist |= {f"policy_{policy}_reward": rewards for policy, rewards in by_policy.items()}
    return {
        **_spread("episode_reward", returns),
        **_spread("episode_return", returns),
        "episode_len_mean": _mean(lengths),
        "episodes_this_iter": len(new_episodes),
        "num_episodes": len(new_episodes),
        "episodes_timesteps_total": sum(lengths),
        "policy_reward_mean": {policy: _mean(rewards) for policy, rewards in by_policy.items()},
        "policy_reward_min": {policy: min(rewards) for policy, rewards in by_policy.items()},
        "policy_reward_max": {policy: max(rewards) for policy, rewards in by_policy.items()},
        "custom_metrics": _custom_metrics(episodes, keep_custom_metrics),
        "hist_stats": hist | {"episode_reward": returns, "episode_lengths": lengths},
        "episode_media": _grouped(item for each in new_episodes for item in each.media.items()),
    }


def _means(pairs: Iterable[tuple[Any, float]]) -> dict[str, float]:
    return {str(key): _mean(values) for key, values in _grouped(pairs).items()}


def _new_stack_keys(episodes: Sequence[RolloutMetrics]) -> dict[str, Any]:
    is_multi_agent = any(episode.agent_steps for episode in episodes)
    agent_returns = []
    for episode in episodes:
        for (agent, _), reward in episode.agent_rewards.items():
            agent_returns.append((agent if is_multi_agent else "default_agent", reward))
    module_returns = [item for episode in episodes for item in episode.module_returns().items()]

    keys: dict[str, Any] = {
        **_spread("episode_return", [episode.episode_reward for episode in episodes]),
        **_spread("episode_len", [episode.episode_length for episode in episodes]),
        "episode_duration_sec_mean": _mean([episode.seconds for episode in episodes]),
    }
    for whose, returns in (("agent", agent_returns), ("module", module_returns)):
        keys[f"{whose}_episode_returns_mean"] = _means(returns)
        if not is_multi_agent:
            # RLlib's single-agent runner spells this key without the "s".
            keys[f"{whose}_episode_return_mean"] = _means(returns)
    if is_multi_agent:
        keys["agent_steps"] = _means(item for episode in episodes for item in episode.agent_steps.items())
    return keys


def sampling_section(
    window: Sequence[RolloutMetrics], new: Sequence[RolloutMetrics], stack: Stack, config: Any
) -> dict[str, Any]:
    """Return the keys that stand at the top of a result or an evaluation, `env_runners` among them."""
    if stack.pinned and stack.new:
        return {"env_runners": _new_stack_keys(window) | {"num_episodes": len(new)}}
    old = summarize_episodes(window, new, config.keep_per_episode_custom_metrics)
    if stack.pinned:
        return {"env_runners": old, "custom_metrics": {}, "episode_media": {}}
    former = {} if stack.new else {"sampler_results": dict(old)}
    return {**old, **former, "env_runners": old | _new_stack_keys(window)}


# The core's name of each learner stat, with the old stack's and the new stack's.
_LEARNER_KEYS = {
    "policy_loss": ("policy_loss", "policy_loss"),
    "value_loss": ("vf_loss", "vf_loss"),
    "total_loss": ("total_loss", "total_loss"),
    "explained_variance": ("vf_explained_var", "vf_explained_var"),
    "kl": ("kl", "mean_kl_loss"),
    "entropy": ("entropy", "entropy"),
    "kl_penalty": ("cur_kl_coeff", "curr_kl_coeff"),
    "entropy_weight": ("entropy_coeff", "curr_entropy_coeff"),
    "lr": ("cur_lr", "default_optimizer_learning_rate"),
    "grad_norm": ("grad_gnorm", "gradients_default_optimizer_global_norm"),
}


# The old stack's name and the new stack's for each of the stats of the core's DQN and SAC.
_OFF_POLICY_KEYS = {
    "lr": ("cur_lr", "default_optimizer_learning_rate"),
    "q": ("mean_q", "qf_mean"),
    "td_error": ("mean_td_error", "td_error_mean"),
    "q_loss": ("critic_loss", "qf_loss"),
    "policy_loss": ("actor_loss", "policy_loss"),
    "log_temperature": ("log_alpha_value", "log_alpha_value"),
    "temperature": ("alpha_value", "alpha_value"),
    "epsilon": ("cur_epsilon", "epsilon"),
    "grad_norm": ("grad_gnorm", "gradients_default_optimizer_global_norm"),
}


def learner_stats(
    result: Mapping[str, Any], policy_id: str, value_weight: float
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return one policy's update in the core's result: under the old stack's names, and under the new stack's."""
    stem = f"learn/{policy_id}/"
    stats = {"kl_penalty": 0.0, "explained_variance": math.nan}
    stats |= {key.removeprefix(stem): value for key, value in result.items() if key.startswith(stem)}
    if "temperature" in stats:
        stats["log_temperature"] = math.log(stats["temperature"]) if stats["temperature"] else -math.inf
        stats["policy_loss"] = -stats["temperature"] * stats["entropy"] - stats["q"]
    if "buffer_rows" in stats:
        known = {names: stats[key] for key, names in _OFF_POLICY_KEYS.items() if key in stats}
        return {old: value for (old, _), value in known.items()}, {new: value for (_, new), value in known.items()}
    bonus = stats["entropy_weight"] * stats["entropy"] - stats["kl_penalty"] * stats["kl"]
    losses = stats["policy_loss"] + value_weight * stats["value_loss"] + stats.get("auxiliary_loss", 0.0)
    stats["total_loss"] = losses - bonus
    old = {old_name: stats[key] for key, (old_name, _) in _LEARNER_KEYS.items()}
    new = {new_name: stats[key] for key, (_, new_name) in _LEARNER_KEYS.items()}
    return old, new


def merge_into(target: dict[Any, Any], extra: Mapping[Any, Any]) -> dict[Any, Any]:
    """Add nested values to a result, in place."""
    for key, value in extra.items():
        if isinstance(value, Mapping) and isinstance(target.get(key), dict) and value is not target[key]:
            merge_into(target[key], value)
        else:
            target[key] = value
    return target
