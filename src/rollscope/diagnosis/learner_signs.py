"""What one policy's `learn/` keys say: the size of its updates, its exploration, and its value.

Healthy runs show several of these signs too. A solved task has little entropy, and where nothing fails there is no
variance to explain. So most signs count only together with a curve that has stalled, or a setting that causes them.
"""

import math
from collections.abc import Iterator

from rollscope.diagnosis.findings import Finding, number
from rollscope.diagnosis.history import LENGTH, LogSummary, NumberSummary
from rollscope.diagnosis.progress import MIN_ENV_STEPS, CurveReading
from rollscope.diagnosis.stored import StoredSettings

_MIN_UPDATES = 3
_UPDATES_TO_LEARN = 5
# PPO's updates usually have a KL divergence near 0.01. Under the second figure, the policy hardly changes.
_LARGE_KL = 0.15
_NEGLIGIBLE_KL = 1e-5
# This much is enough, in a run that has a large rate and has not risen.
_RAISED_KL = 0.025
# One early update of this size can leave a policy that never explores again.
_RUINOUS_KL = 1.0
# `ppo.kl_limit` had to cut the learning rate to this share of it.
_DEEP_LR_CUT = 0.3
# Ten times the default of PPO and SAC, and thirty times that of DQN.
_LARGE_LR = 0.01
# A share of the entropy, or of the deviation, that the policy began with.
_COLLAPSED = 0.1
# A first deviation of Box actions under this, where -1 to 1 is the whole range, is no exploration.
_TINY_STD = 0.06
_TINY_EPSILON = 0.005
SATURATED = 0.8
_LOW_EXPLAINED_VARIANCE = 0.1
# Q-values this many times larger than any return have diverged.
_DIVERGED = 20


def saturation_finding(evidence: str, settings: StoredSettings, policy: str | None) -> Finding:
    """Return the finding that Box actions lie at their bounds, with the advice that suits the settings."""
    log_std = settings.number("model.log_std", policy) or 0.0
    if settings.get("model.scale_actions", policy) is False:
        advice = "Set model.scale_actions = true, so that the network's range is that of the action space."
    elif log_std > 0.5:
        advice = f"Lower model.log_std from {number(log_std)} to 0."
    elif (settings.number("ppo.entropy", policy) or 0.0) > 0.01:
        advice = "Lower ppo.entropy. It pays for noise beyond the bounds too, where the env sees none of it."
    else:
        advice = "Unless the extremes are the best actions, widen the action space, or add a small cost for large ones."
    summary = "Actions are nearly always at a bound of their space, where a small change has no effect."
    return Finding("actions_saturated", summary, evidence, advice)


class LearnerSigns:
    """One reading of a learned policy's updates."""

    def __init__(self, policy: str, history: LogSummary, settings: StoredSettings, progress: CurveReading) -> None:
        self._policy = policy
        self._history = history
        self._settings = settings
        self._progress = progress
        self._algorithm = settings.algorithm(policy)
        self._first = history.first_updates.get(policy, [])

    @property
    def has_enough_updates(self) -> bool:
        """Whether the logs are long enough to be read."""
        return len(self._first) >= _MIN_UPDATES and self._history.env_steps >= MIN_ENV_STEPS

    @property
    def hardly_moves(self) -> bool:
        """Whether no update has changed the policy to speak of."""
        kl = self._stat("kl")
        rate = self._stat("lr")
        return kl.high < _NEGLIGIBLE_KL if kl.count else rate.count > 0 and rate.high < 1e-6

    @property
    def has_had_time(self) -> bool:
        """Whether there have been enough updates, of some size, to learn an easy task."""
        return (
            len(self._first) >= _UPDATES_TO_LEARN and self._history.env_steps >= MIN_ENV_STEPS and not self.hardly_moves
        )

    def cure_for_standstill(self) -> str | None:
        """Return the change to a setting that would keep any policy from learning, if the run has such a setting."""
        section = self._algorithm
        if not self._first and section != "ppo":
            return f"No update has been made yet. Train for longer, or lower {section}.warmup_steps."
        if self.hardly_moves and self._stat("lr").high < 1e-4:
            return f"The updates hardly change the policy. Raise {section}.lr to 0.0003."
        if section == "ppo" and (self._setting("ppo.entropy") or 0.0) >= 0.1:
            return "The bonus for entropy may outweigh the reward. Lower ppo.entropy to 0.01."
        gamma = self._setting(f"{section}.gamma")
        if gamma is not None and gamma < 0.8 and self._history.between(LENGTH).mean > 5:
            return f"The policy looks only a few steps ahead. Raise {section}.gamma from {number(gamma)} to 0.99."
        return None

    def findings(self) -> Iterator[Finding]:
        """Yield what these updates show to be wrong."""
        if not self.has_enough_updates:
            return
        if self._algorithm == "ppo":
            # With so narrow a distribution, any update is a large one.
            never_explored = self._never_explored()
            found = [never_explored or self._large_ppo_updates(), self._saturated(), self._poor_value()]
            found.append(None if never_explored else self._collapsed_entropy())
        else:
            found = [self._large_off_policy_updates(), self._diverged_q_values(), self._no_epsilon()]
        yield from filter(None, found)

    def _stat(self, stat: str, start: float = 0.0, stop: float = 1.0) -> NumberSummary:
        return self._history.between(f"learn/{self._policy}/{stat}", start, stop)

    def _first_values(self, stat: str) -> list[float]:
        return [stats[stat] for stats in self._first if stat in stats]

    def _setting(self, name: str) -> float | None:
        return self._settings.number(name, self._policy)

    @property
    def _has_stalled(self) -> bool:
        return self._progress.is_flat or self._progress.has_fallen

    # The size of updates.

    def _large_ppo_updates(self) -> Finding | None:
        evidence = self._evidence_of_large_updates()
        if evidence is None:
            return None
        rate = self._stat("lr").high
        if rate > 1e-3:
            advice = f"Lower ppo.lr from {number(rate)} to {number(min(rate / 3, 1e-3))}."
        elif (self._setting("ppo.epochs") or 0) > 10:
            advice = "Lower ppo.epochs to 10."
        else:
            advice = "Lower ppo.lr to a third."
        if not self._stat("update_kept").count:
            advice += " Setting ppo.kl_limit = 0.1 also holds such updates back."
        return Finding("updates_too_large", "Updates change the policy too much.", evidence, advice)

    def _evidence_of_large_updates(self) -> str | None:
        log_kl = self._stat("log_kl")
        typical = math.exp(log_kl.mean) if log_kl.count else 0.0
        is_rate_suspect = self._stat("lr").high >= _LARGE_LR and not self._progress.has_risen
        if typical > (_RAISED_KL if is_rate_suspect else _LARGE_KL):
            return f"A typical update had a KL divergence of {number(typical)}, where about 0.01 is usual."

        # Late in a healthy run the policy is sharp, and the limit acts often. So the first updates decide.
        pulled_back = self._first_values("pulled_back")
        factor = min(self._first_values("lr_factor"), default=1.0)
        if factor < _DEEP_LR_CUT:
            return (
                f"{sum(pulled_back):.0f} of the first {len(pulled_back)} updates went past ppo.kl_limit and were "
                f"pulled back, and the learning rate had to be cut to {factor:.1%} of its setting."
            )
        largest = max(self._first_values("kl"), default=0.0)
        is_ruinous = largest > _RUINOUS_KL or (largest > _LARGE_KL and self._has_stalled)
        if is_ruinous and not pulled_back:
            return f"One of the first updates had a KL divergence of {number(largest)}, where about 0.01 is usual."
        return None

    def _large_off_policy_updates(self) -> Finding | None:
        rate = self._stat("lr").high
        if rate < _LARGE_LR or not (self._has_stalled or self._diverged_q_values()):
            return None
        return Finding(
            "updates_too_large",
            "The learning rate is too high for the Q-values to settle.",
            f"It was {number(rate)}, where 0.001 or less is usual. {self._progress.describe()}",
            f"Lower {self._algorithm}.lr to 0.0003.",
        )

    # Exploration.

    def _never_explored(self) -> Finding | None:
        deviations = self._first_values("action_std")
        is_scaled = self._settings.get("model.scale_actions", self._policy) is not False
        if not deviations or deviations[0] >= _TINY_STD or not is_scaled or self._settings.starts_trained:
            return None
        return Finding(
            "entropy_collapse",
            "The policy has hardly explored from the start.",
            f"The deviation of its actions began at {number(deviations[0])}, on a range of -1 to 1.",
            "Raise model.log_std to 0.",
        )

    def _collapsed_entropy(self) -> Finding | None:
        # The entropy of a Box action has no floor, and its deviation has.
        stat, words = ("action_std", "deviation") if self._stat("action_std").count else ("entropy", "entropy")
        first = max(self._first_values(stat), default=0.0)
        recent = self._stat(stat, 0.75)
        # The first update may have been the one that ended exploration.
        has_collapsed = recent.mean < max(_COLLAPSED * first, 0.02)
        # Simplex actions have a negative entropy, and no deviation.
        if not recent.count or first < 0 or not has_collapsed:
            return None
        progress = self._progress
        if self._has_stalled:
            outcome = progress.describe()
        elif progress.has_settled_for_less:
            outcome = (
                f"An earlier episode had a return of {number(progress.whole.high)}, and no recent one has had more "
                f"than {number(progress.recent.high)}."
            )
        else:
            return None
        weight = max(self._setting("ppo.entropy") or 0.0, 0.001)
        return Finding(
            "entropy_collapse",
            "The policy stopped exploring before it was good.",
            f"The {words} of its actions fell from {number(first)} to {number(recent.mean)}. {outcome}",
            f"Raise ppo.entropy to {number(10 * weight)}.",
        )

    def _no_epsilon(self) -> Finding | None:
        epsilon = self._stat("epsilon")
        is_poor = self._has_stalled or self._progress.has_settled_for_less
        if not epsilon.count or epsilon.mean >= _TINY_EPSILON or not is_poor:
            return None
        return Finding(
            "entropy_collapse",
            "The policy hardly ever tries a random action.",
            f"The chance of one was {number(epsilon.mean)} on average. {self._progress.describe()}",
            "Give dqn.epsilon a schedule, such as [[0, 1], [10000, 0.05]].",
        )

    def _saturated(self) -> Finding | None:
        share = self._stat("actions_at_bounds", 0.75)
        if share.mean < SATURATED:
            return None
        evidence = f"In the last quarter of the run, {share.mean:.0%} of the sampled action values were at a bound."
        return saturation_finding(evidence, self._settings, self._policy)

    # The value.

    def _poor_value(self) -> Finding | None:
        quarters = [self._stat("explained_variance", part / 4, (part + 1) / 4) for part in range(4)]
        best = max((quarter.mean for quarter in quarters if quarter.count), default=1.0)
        advice = self._cure_for_value()
        # A setting that keeps the value from learning leaves it whatever its first weights explain by chance.
        if best >= (2 * _LOW_EXPLAINED_VARIANCE if advice else _LOW_EXPLAINED_VARIANCE):
            return None
        if advice is None:
            # In an episode of one step the value is no more than a baseline.
            is_bandit = self._history.between(LENGTH).high <= 1
            if not self._progress.is_flat or self.hardly_moves or is_bandit:
                return None
            advice = (
                "The return may be mostly noise, or depend on something that the observation lacks. Add that, or "
                "raise rollout.batch_steps to average the noise out."
            )
        return Finding(
            "value_not_learnt",
            "The value does not predict the return, so updates follow noise.",
            f"In its best quarter of the run, it explained {max(best, 0.0):.0%} of the return's variance.",
            advice,
        )

    def _cure_for_value(self) -> str | None:
        """Return the change to a setting that keeps the value from learning, if there is one."""
        weight = self._setting("ppo.value_weight")
        if weight is not None and weight < 1e-3:
            return f"Raise ppo.value_weight from {number(weight)} to 0.5."
        loss = self._stat("value_loss", 0.75).mean
        if self._settings.get("ppo.scale_rewards", self._policy) is False and loss > 1000:
            return "Set ppo.scale_rewards = true. The returns are too large for the value to reach."
        cap = self._setting("ppo.value_loss_cap")
        if cap is not None and loss > 0.8 * cap:
            return "Leave ppo.value_loss_cap out. Most errors are above it, where they give no gradient."
        return None

    def _diverged_q_values(self) -> Finding | None:
        q_values = self._stat("q", 0.75)
        returns = self._progress.whole
        lengths = self._history.between(LENGTH)
        if not q_values.count or not returns.count or not lengths.count:
            return None
        # A time limit ends an episode and not its value, so a Q-value may be the return of several episodes.
        gamma = self._setting(f"{self._algorithm}.gamma") or 0.99
        episodes_ahead = max(1 / max(1 - gamma, 1e-6) / max(lengths.mean, 1.0), 1.0)
        largest = max(abs(returns.low), abs(returns.high))
        if not largest or abs(q_values.mean) < _DIVERGED * largest * episodes_ahead:
            return None
        return Finding(
            "value_not_learnt",
            "The Q-values have run away from the returns.",
            f"Their recent mean was {number(q_values.mean)}, while returns lay between {number(returns.low)} and "
            f"{number(returns.high)}.",
            f"Lower {self._algorithm}.lr, or raise {self._algorithm}.target_every.",
        )
