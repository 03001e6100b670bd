"""The callback behind `step_log`: every step of every Nth episode, as JSON lines."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollscope.callbacks.base import Callback
from rollscope.callbacks.transitions import Trajectory
from rollscope.config import StepLogConfig
from rollscope.episode import AgentState, Episode, life_id, state_of
from rollscope.metrics.hook_metrics import HookMetrics
from rollscope.utils.readable_json import for_reading, json_line

# The attachment that carries finished lines to the trainer, which writes them.
STEP_LINES = "rollscope/steps"
_BULKY_ROW_BYTES = 50_000


@dataclass
class _Life:
    """One logged life. Each mark is an observation's env step, its info, and the info that belongs to no agent."""

    slot: AgentState
    episode_id: str
    marks: deque[tuple[int, Any, Any]] = field(default_factory=deque)
    marked: int = 0


def _plain(value: Any) -> Any:
    # Skips a walk over every pixel. `json_line` still mends any NaN.
    return value.tolist() if isinstance(value, np.ndarray) else for_reading(value)


def _outputs(trajectory: Trajectory) -> dict[str, Any]:
    if trajectory.dist_inputs is None:
        return {}
    columns = {"value": trajectory.values, "log_prob": trajectory.log_probs, "dist_inputs": trajectory.dist_inputs}
    return columns | {f"activations/{name}": each for name, each in trajectory.activations.items()}


class StepLog(Callback):
    """Sends rows at each batch's cut, so that a long episode is never held back whole."""

    def __init__(self, config: StepLogConfig) -> None:
        self._config = config
        # By env index, for episodes that are logged: their lives, by number.
        self._open: dict[int, dict[int, _Life]] = {}

    @staticmethod
    def _by_life(episode: Episode) -> bool:
        return state_of(episode).reports_lives

    def on_episode_start(self, episode: Episode) -> None:
        self._open.pop(episode.env_index, None)
        if episode.baseline is not None:
            return
        # The number in an id does not depend on how envs are shared among workers, so neither does the choice.
        if self._by_life(episode) or int(episode.id.rpartition("-")[2]) % self._config.every == 0:
            self._open[episode.env_index] = {}
            self.on_episode_step(episode)

    def on_episode_step(self, episode: Episode) -> None:
        known = self._open.get(episode.env_index)
        if known is None:
            return
        # Made anew, so that the lives that a never-ending scene has dropped are dropped here too.
        lives = self._open[episode.env_index] = {}
        by_life = self._by_life(episode)
        shared = for_reading(state_of(episode).shared_info) if state_of(episode).shared_info else None
        for slot in state_of(episode).lives:
            if slot.policy is None or slot.history is None or (by_life and slot.number_in_env % self._config.every):
                continue
            life = known.get(slot.number) or _Life(slot, life_id(episode, slot) if by_life else episode.id)
            lives[slot.number] = life
            slot.history.keep_in_memory()
            # Converted now, since history does not copy a simulator's own objects.
            for info in slot.history.infos[life.marked :]:
                life.marks.append((episode.length, for_reading(info), shared))
                life.marked += 1

    def on_trajectory(self, episode: Episode, metrics: HookMetrics, trajectory: Trajectory) -> None:
        life = self._open.get(episode.env_index, {}).get(int(trajectory.editor.batch.life[0]))
        if life is None:
            return
        lines = "".join(map(json_line, self._rows(episode, life, trajectory)))
        metrics.attach(STEP_LINES, lines)
        if len(lines) > _BULKY_ROW_BYTES * len(trajectory):
            metrics.warn(
                f"Each row of the step log takes about {len(lines) // len(trajectory) // 1000:,} kB, and a batch's "
                "rows are held in memory until it ends. Raise step_log.every if that is too much.",
                once_as="step_log size",
            )

    def on_episode_end(self, episode: Episode) -> None:
        self._open.pop(episode.env_index, None)

    def _rows(self, episode: Episode, life: _Life, trajectory: Trajectory) -> list[dict[str, Any]]:
        assert life.slot.history is not None
        history = life.slot.history
        observations, actions, rewards = history.obs, history.actions, history.rewards
        outputs = _outputs(trajectory) if self._config.outputs else {}
        terminated, truncated, trained_on = trajectory.terminated, trajectory.truncated, trajectory.rewards
        # "iteration" comes first, because a resume trims the log by the first such key of each line.
        who = {"iteration": episode.iteration, "episode": life.episode_id, "evaluation": episode.evaluation}
        who |= {"agent": str(trajectory.agent), "policy": trajectory.policy}
        rows, following = [], _plain(observations[trajectory.start])
        for place in range(len(trajectory)):
            step = trajectory.start + place
            obs, following = following, _plain(observations[step + 1])
            episode_step, (_, info, shared) = life.marks.popleft()[0], life.marks[0]
            row = who | {"step": step, "episode_step": episode_step, "obs": obs, "action": _plain(actions[step])}
            row |= {"reward": rewards[step], "next_obs": following, "info": info}
            row |= {"terminated": bool(terminated[place]), "truncated": bool(truncated[place])}
            if shared is not None:
                row["shared_info"] = shared
            if trained_on[place] != rewards[step]:
                row["edited_reward"] = float(trained_on[place])
            rows.append(row | {name: column[place].tolist() for name, column in outputs.items()})
        return rows
