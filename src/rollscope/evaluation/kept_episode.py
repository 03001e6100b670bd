"""Playing a past episode again from its seed and actions, in the env as it was set up then."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rollscope.callbacks.base import Callback
from rollscope.config import Config
from rollscope.config.encoding import refuse_missing
from rollscope.config.facts import Fact, names_with
from rollscope.config.section import merge
from rollscope.envs.adapters.base import Context
from rollscope.envs.factory import EnvFactory
from rollscope.envs.stored_code import with_env_code
from rollscope.envs.timeouts import CallTimeout
from rollscope.errors import EnvError
from rollscope.evaluation.replay_lines import ReplayLine
from rollscope.policies.fixed import PlaybackPolicy, ReplayDiverged
from rollscope.policies.mapping import PolicyMapper, SamePolicyForAll
from rollscope.rollout.action_log import ActionLog
from rollscope.rollout.single_episode import EpisodePlayer, EpisodeRequest, EpisodeResult, KeptEnv
from rollscope.storage.stored_settings import run_settings
from rollscope.utils.serialization import any_code, decode

# The settings that decide what an env does, and how it is recorded. A replay needs no policy.
_TASK_SETTINGS = [name for name in names_with(Config, Fact.TASK) if name != "policy_for"]
_REPLAY_SETTINGS = [*_TASK_SETTINGS, "rollout", "video"]


class KeptEpisode:
    """An episode whose seed and actions a run has kept. Making one imports the code that the run's settings name."""

    def __init__(self, run: Path, line: ReplayLine, changes: Mapping[str, Any]) -> None:
        """`changes` are the caller's to the run's settings."""
        stored = merge(run_settings(run), changes)
        self.line = line
        self.action_log = ActionLog.from_json(line["lives"])
        self.config = _replay_config(stored, changes, line)
        self.step_limit = _step_limit(stored, line)
        """Where an episode that takes another course is cut off."""

    def play_again(
        self, callbacks: Sequence[Callback] = (), *, render: bool = False, record_video: bool = False
    ) -> EpisodeResult:
        """Play the recorded actions in a new env. Raises EnvError if the episode goes another way."""
        line = self.line
        actions = self.action_log.actions
        mapper = SamePolicyForAll(lambda spaces: PlaybackPolicy(spaces, self.config.model, actions))
        try:
            result = self._play(mapper, line["length"], callbacks, render=render, record_video=record_video)
        except ReplayDiverged:
            raise _diverged_error(line, "other agents were asked to act") from None
        if result.checksums != self.action_log.checksums:
            raise _diverged_error(line, "the observations differ")
        if result.record.total_reward != line["return"]:
            raise _diverged_error(line, f"the return is {result.record.total_reward}, not {line['return']}")
        return result

    def play_otherwise(
        self, mapper: PolicyMapper, callbacks: Sequence[Callback] = (), *, render: bool = False
    ) -> EpisodeResult:
        """Play from the episode's seed in a new env, with other policies."""
        return self._play(mapper, self.step_limit, callbacks, render=render, record_video=False)

    def _play(
        self, mapper: PolicyMapper, max_steps: int, callbacks: Sequence[Callback], *, render: bool, record_video: bool
    ) -> EpisodeResult:
        line = self.line
        factory = EnvFactory.for_run(with_env_code(self.config), self.config.env_config)
        env = KeptEnv(render=render or record_video)
        player = EpisodePlayer(self.config, factory, CallTimeout(None), callbacks, kept_env=env)
        context = Context(line["worker_index"], line["env_index"], line["evaluation"], seed=line["seed"])
        request = EpisodeRequest(
            line["id"], context, max_steps, line["iteration"], record_video=record_video, expect_end=False
        )
        try:
            return player.play(request, mapper)
        finally:
            env.close()


def _step_limit(stored: Mapping[str, Any], line: ReplayLine) -> int:
    run_limit = stored["rollout"].get("max_episode_steps")
    evaluation_limit = stored["evaluation"]["max_steps"]
    if line["evaluation"]:
        limit = min(evaluation_limit, run_limit or evaluation_limit)
    else:
        limit = run_limit or evaluation_limit
    # A resume may have lowered the limit since.
    return max(limit, line["length"])


def _replay_config(stored: Mapping[str, Any], changes: Mapping[str, Any], line: ReplayLine) -> Config:
    """Return the settings to replay with. `stored` are the run's, with the caller's `changes` laid over them."""
    settings = {name: stored[name] for name in (*_REPLAY_SETTINGS, *changes) if name in stored}
    settings["env_config"] = merge(_env_config_when_played(stored, line), changes.get("env_config", {}))
    refuse_missing(settings, "rs.replay(run, episode, env=...) or rs.inspect_episode(run, episode, env=...)")
    # The episode has its recorded length, whatever limit a resume has set since.
    config = Config(**settings).replace(rollout={"max_episode_steps": None})
    # A field that is called "action_mask" need not be one.
    return config.replace(model={"action_masks": stored["model"]["action_masks"]})


def _env_config_when_played(stored: Mapping[str, Any], line: ReplayLine) -> dict[str, Any]:
    """Return the `env_config` that an episode had. Values too large for its line come from the run's settings."""
    evaluation = stored["evaluation"]
    evaluation_changes = evaluation["env_config"] if line["evaluation"] else {}
    suite_changes = evaluation.get("suites", {}).get(line.get("suite"), {})
    current = merge(merge(stored["env_config"], evaluation_changes), suite_changes)
    env_config = {key: current[key] for key in line["env_keys"] if key in current}
    return env_config | decode(line["env_config"], code=any_code)


def _diverged_error(line: ReplayLine, how: str) -> EnvError:
    return EnvError(
        f"Episode {line['id']} cannot be replayed, because the env does not repeat: with the same seed and actions, "
        f"{how}. The env must draw all its randomness from the seed given to reset(), and must not have been changed "
        "by a callback or an edit. `rollscope check` tests this; video.source = 'training' records episodes as they "
        "run."
    )
