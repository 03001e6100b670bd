"""How far sampling has come: all that new workers need to go on as the old ones would have."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rollscope.config import Config
from rollscope.rollout.noise import NoisePosition
from rollscope.rollout.running_env import EnvProgress
from rollscope.utils.seeding import GlobalState
from rollscope.utils.serialization import Arrays, decode, encode
from rollscope.workers.messages import WorkerReply, WorkerSample, WorkerSpec


class SamplingPosition:
    """The position at the end of the last batch that every worker finished."""

    def __init__(self, config: Config) -> None:
        self.next_episode = 0
        """A number above that of every training episode so far. An episode's seed follows from its number."""
        self._config = config
        self._first_episode = 0
        self._is_vector = False
        self._progress_by_env: dict[int, EnvProgress] = {}
        self._generators_by_worker: dict[int, GlobalState] = {}

    def applied_to(self, spec: WorkerSpec) -> WorkerSpec:
        """Return the spec of a new worker that goes on from this position."""
        return replace(
            spec,
            first_episode=self._first_episode,
            progress=dict(self._progress_by_env),
            global_state=self._generators_by_worker.get(spec.worker_index),
        )

    def note_reply(self, reply: WorkerReply[Any]) -> None:
        """Note which episode numbers a worker has used, in any call."""
        self.next_episode = max(self.next_episode, reply.next_episode)
        self._is_vector |= reply.is_vector

    def advance(self, samples: Sequence[WorkerSample]) -> None:
        """Move to the end of a batch, given every worker's share of it."""
        for sample in samples:
            self._progress_by_env.update(sample.progress)
            if sample.global_state is not None:
                self._generators_by_worker[sample.worker_index] = sample.global_state

    def skip_batch(self) -> None:
        """Go past every seed that a failed batch can have used."""
        rollout = self._config.rollout
        self.renumber(self.next_episode + rollout.batch_steps + rollout.envs)

    def renumber(self, first_episode: int) -> None:
        """Start afresh, with episodes that are numbered from here on."""
        self.next_episode = first_episode
        self._first_episode = first_episode
        self._progress_by_env = {}
        self._generators_by_worker = {}

    def _seed_layout(self, is_vector: bool) -> list[int]:
        """Return the settings that decide which env gets which seeds."""
        layout = [self._config.seed, self._config.rollout.envs]
        if is_vector:
            # Each worker has a vector env of its own.
            layout.append(self._config.rollout.workers)
        return layout

    def state(self, arrays: Arrays) -> dict[str, Any]:
        """Return the position as JSON. Arrays go into `arrays`."""
        envs = {str(index): _encode_progress(progress) for index, progress in self._progress_by_env.items()}
        generators = {
            str(index): encode(state.packed(), arrays=arrays) for index, state in self._generators_by_worker.items()
        }
        return {
            "next_episode": self.next_episode,
            "first_episode": self._first_episode,
            "is_vector": self._is_vector,
            "layout": self._seed_layout(self._is_vector),
            "envs": envs,
            "generators": generators,
        }

    def load_state(self, state: Mapping[str, Any], arrays: Arrays) -> bool:
        """Take a saved position. Returns False, and takes nothing, if the settings give the envs other seeds."""
        if state.get("layout") != self._seed_layout(state.get("is_vector", False)):
            return False
        self.next_episode = state["next_episode"]
        self._first_episode = state["first_episode"]
        self._is_vector = state["is_vector"]
        self._progress_by_env = {int(index): _decode_progress(saved) for index, saved in state["envs"].items()}
        self._generators_by_worker = {
            int(index): GlobalState.unpacked(decode(saved, arrays)) for index, saved in state["generators"].items()
        }
        return True


def _encode_progress(progress: EnvProgress) -> list[Any]:
    noise = {policy: list(position) for policy, position in progress.noise.items()}
    return [progress.opened, noise, progress.pays_late]


def _decode_progress(saved: list[Any]) -> EnvProgress:
    opened, saved_noise, pays_late = saved
    noise = {policy: NoisePosition(*position) for policy, position in saved_noise.items()}
    return EnvProgress(opened, noise, pays_late)
