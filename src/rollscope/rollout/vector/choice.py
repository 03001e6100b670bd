"""Whether the whole-array sampler can play a vector env."""

from collections.abc import Sequence

from rollscope.callbacks.base import Callback
from rollscope.callbacks.binding import ENV_SIDE, overrides
from rollscope.callbacks.builtin.info_keys import InfoKeys
from rollscope.callbacks.builtin.step_log import StepLog
from rollscope.config import Config, Learned
from rollscope.video.recorder import VideoRecorder

_EPISODE_HOOKS = [name for name, arguments in ENV_SIDE.items() if "episode" in arguments]
_SETTING_BEHIND: dict[type, str] = {StepLog: "step_log", VideoRecorder: "a video of training"}


def why_not_whole_arrays(config: Config, callbacks: Sequence[Callback], copies: int) -> str | None:
    """Return what needs the general loop, in words, or None if nothing does."""
    for callback in callbacks:
        hooks = [name for name in _EPISODE_HOOKS if overrides(callback, name)]
        if hooks and type(callback) is not InfoKeys:
            return _SETTING_BEHIND.get(type(callback), f"{type(callback).__name__}.{hooks[0]}")

    learned = [name for name, spec in config.policies.items() if isinstance(spec, Learned)]
    rollout = config.rollout
    needs = {
        "a vector env of one copy": copies == 1,
        "policy_for": config.policy_for is not None,
        "a policy other than one learned one": bool(config.policies) and not len(learned) == len(config.policies) == 1,
        "self_play": config.self_play.every,
        "model.previous": config.model_for(learned[0] if learned else "").previous,
        "rollout.max_episode_steps": rollout.max_episode_steps,
        "rollout.whole_episodes": rollout.whole_episodes,
        "rollout.max_restarts": rollout.max_restarts,
    }
    return next((name for name, is_set in needs.items() if is_set), None)
