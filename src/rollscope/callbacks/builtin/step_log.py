"""The callback behind `step_log`: every step of every Nth episode, as JSON lines."""

import re
from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rollscope.callbacks.base import Callback
from rollscope.callbacks.transitions import Trajectory
from rollscope.config import StepLogConfig
from rollscope.episode import Episode, life_id, state_of
from rollscope.history import LifeHistory
from rollscope.metrics.hook_metrics import HookMetrics
from rollscope.utils.readable_json import json_line, to_readable

# The attachment that carries finished lines to the trainer, which writes them.
STEP_LINES = "rollscope/steps"
_BULKY_ROW_BYTES = 50_000
_SEAT_OF_A_GAME = re.compile(r"-seat\d+$")


class _Moment(NamedTuple):
    """When a life got an observation, and the infos as they were then."""

    episode_step: int
    info: Any
    shared_info: Any


@dataclass
class _LoggedLife:
    history: LifeHistory
    episode_id: str
    moments: deque[_Moment] = field(default_factory=deque)
    """One for each observation, from the one that the next row starts at."""
    noted_observations: int = 0


class StepLog(Callback):
    """Sends rows at the end of each batch, so that a long episode is never held back whole."""

    def __init__(self, config: StepLogConfig) -> None:
        self._config = config
        # For each env whose episode is being logged: its logged lives, by number.
        self._lives_by_env: dict[int, dict[int, _LoggedLife]] = {}

    def on_episode_start(self, episode: Episode) -> None:
        self._lives_by_env.pop(episode.env_index, None)
        if episode.baseline is not None:
            return
        # The number in an id does not depend on how envs are shared among workers, so neither does the choice.
        _, _, number = _SEAT_OF_A_GAME.sub("", episode.id).rpartition("-")
        if state_of(episode).reports_lives or int(number) % self._config.every == 0:
            self._lives_by_env[episode.env_index] = {}
            self.on_episode_step(episode)

    def on_episode_step(self, episode: Episode) -> None:
        known_lives = self._lives_by_env.get(episode.env_index)
        if known_lives is None:
            return
        state = state_of(episode)
        shared_info = to_readable(state.shared_info) if state.shared_info else None
        # Made anew, so that the lives that a never-ending scene has dropped are dropped here too.
        logged_lives = {}
        for life in state.lives:
            if life.policy is None or life.history is None:
                continue
            if state.reports_lives and life.number_in_env % self._config.every != 0:
                continue
            logged = known_lives.get(life.number)
            if logged is None:
                life.history.keep_in_memory()
                logged = _LoggedLife(life.history, life_id(episode, life) if state.reports_lives else episode.id)
            logged_lives[life.number] = logged
            # Converted now, since history does not copy a simulator's own objects.
            for info in life.history.infos[logged.noted_observations :]:
                logged.moments.append(_Moment(episode.length, to_readable(info), shared_info))
                logged.noted_observations += 1
        self._lives_by_env[episode.env_index] = logged_lives

    def on_trajectory(self, episode: Episode, metrics: HookMetrics, trajectory: Trajectory) -> None:
        life_number = int(trajectory.editor.batch.life[0])
        logged = self._lives_by_env.get(episode.env_index, {}).get(life_number)
        if logged is None:
            return
        lines = "".join(json_line(row) for row in self._rows(episode, logged, trajectory))
        metrics.attach(STEP_LINES, lines)
        row_bytes = len(lines) // len(trajectory)
        if row_bytes > _BULKY_ROW_BYTES:
            metrics.warn(
                f"Each row of the step log takes about {row_bytes // 1000:,} kB, and a batch's rows are held in "
                "memory until it ends. Raise step_log.every if that is too much.",
                once_as="step_log size",
            )

    def on_episode_end(self, episode: Episode) -> None:
        self._lives_by_env.pop(episode.env_index, None)

    def _rows(self, episode: Episode, logged: _LoggedLife, trajectory: Trajectory) -> list[dict[str, Any]]:
        history = logged.history
        steps = range(trajectory.start, trajectory.start + len(trajectory))
        observations = [_readable(obs) for obs in history.obs[steps.start : steps.stop + 1]]
        outputs = _network_outputs(trajectory) if self._config.outputs else {}
        terminated = trajectory.terminated.tolist()
        truncated = trajectory.truncated.tolist()
        trained_rewards = trajectory.rewards.tolist()
        rows = []
        for place, step in enumerate(steps):
            before = logged.moments.popleft()
            after = logged.moments[0]
            row = {
                # This key comes first, because a resume trims the log by the first such key of each line.
                "iteration": episode.iteration,
                "episode": logged.episode_id,
                "evaluation": episode.evaluation,
                "agent": str(trajectory.agent),
                "policy": trajectory.policy,
                "step": step,
                "episode_step": before.episode_step,
                "obs": observations[place],
                "action": _readable(history.actions[step]),
                "reward": history.rewards[step],
                "next_obs": observations[place + 1],
                "info": after.info,
                "terminated": terminated[place],
                "truncated": truncated[place],
            }
            if after.shared_info is not None:
                row["shared_info"] = after.shared_info
            if trained_rewards[place] != history.rewards[step]:
                row["edited_reward"] = trained_rewards[place]
            for name, column in outputs.items():
                row[name] = column[place].tolist()
            rows.append(row)
        return rows


def _readable(value: Any) -> Any:
    # `tolist` skips a walk over every pixel. `json_line` still mends any NaN.
    return value.tolist() if isinstance(value, np.ndarray) else to_readable(value)


def _network_outputs(trajectory: Trajectory) -> dict[str, np.ndarray]:
    columns = {"value": trajectory.values, "log_prob": trajectory.log_probs, "dist_inputs": trajectory.dist_inputs}
    outputs = {name: column for name, column in columns.items() if column is not None}
    for name, column in trajectory.activations.items():
        outputs[f"activations/{name}"] = column
    return outputs
