"""How far sampling has come: all that new workers need to go on as the old ones would have."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rollscope.config import Config
from rollscope.rollout.noise import NoisePosition
from rollscope.rollout.running_env import EnvProgress
from rollscope.utils.seeding import GlobalState
from rollscope.utils.serialization import Arrays, decode, encode
from rollscope.workers.worker import WorkerReply, WorkerSpec


class SamplingPosition:
    """Stands at the end of the last batch that every worker finished."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.next_episode = 0
        """Above the number of every training episode so far, and so of every seed."""
        self._first_episode = 0
        self._is_vector = False
        self._envs: dict[int, EnvProgress] = {}
        self._generators: dict[int, GlobalState] = {}
        # By worker: the replies to a call that some worker has yet to answer.
        self._uncommitted: dict[int, WorkerReply] = {}

    def placed(self, setup: WorkerSpec) -> WorkerSpec:
        """Return a new worker's setup with its place filled in."""
        generators = self._generators.get(setup.worker_index)
        return replace(setup, first_episode=self._first_episode, progress=self._envs, global_state=generators)

    def note(self, worker_index: int, reply: WorkerReply) -> None:
        """Take in one worker's reply."""
        self.next_episode = max(self.next_episode, reply.next_episode)
        self._is_vector |= reply.is_vector
        self._uncommitted[worker_index] = reply

    def commit(self) -> None:
        """Move on to where the replies stand, now that all are in."""
        for worker_index, reply in self._uncommitted.items():
            self._envs = {**self._envs, **reply.progress}
            if reply.global_state is not None:
                self._generators[worker_index] = reply.global_state
        self.drop_uncommitted()

    def drop_uncommitted(self) -> None:
        """Forget the replies to a call that was cut short."""
        self._uncommitted = {}

    def skip_batch(self) -> None:
        """Go past every seed that a failed batch can have used."""
        rollout = self._config.rollout
        self.renumber(self.next_episode + rollout.batch_steps + rollout.envs)

    def renumber(self, first_episode: int) -> None:
        """Number episodes afresh, from here on."""
        self.next_episode = self._first_episode = first_episode
        self._envs = {}
        self._generators = {}

    def _layout(self, is_vector: bool) -> list[int]:
        """Return the settings that decide which env gets which seeds. Each worker has its own vector env."""
        rollout = self._config.rollout
        return [self._config.seed, rollout.envs, *([rollout.workers] if is_vector else [])]

    def state(self, arrays: Arrays) -> dict[str, Any]:
        """Return the position as JSON. Arrays go into `arrays`."""
        envs = {
            str(index): [each.opened, {name: list(noise) for name, noise in each.noise.items()}, each.pays_late]
            for index, each in self._envs.items()
        }
        return {
            "next_episode": self.next_episode,
            "first_episode": self._first_episode,
            "is_vector": self._is_vector,
            "layout": self._layout(self._is_vector),
            "envs": envs,
            "generators": {
                str(index): encode(each.packed(), arrays=arrays) for index, each in self._generators.items()
            },
        }

    def load_state(self, state: Mapping[str, Any], arrays: Arrays) -> bool:
        """Take a saved position, and say whether that worked. It does not once the envs get other seeds."""
        if state.get("layout") != self._layout(state.get("is_vector", False)):
            return False
        self.next_episode = state["next_episode"]
        self._first_episode = state["first_episode"]
        self._is_vector = state["is_vector"]
        self._envs = {
            int(index): EnvProgress(opened, {name: NoisePosition(*each) for name, each in noise.items()}, pays_late)
            for index, (opened, noise, pays_late) in state["envs"].items()
        }
        self._generators = {
            int(index): GlobalState.unpacked(decode(each, arrays)) for index, each in state["generators"].items()
        }
        return True
