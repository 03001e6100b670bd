"""The parts of a run that have state, and how that goes into a checkpoint and comes back."""

from collections.abc import Mapping
from typing import Any

from rollscope.callbacks.binding import make_callbacks
from rollscope.config import Config
from rollscope.config.section import merge
from rollscope.envs.factory import EnvFactory
from rollscope.evaluation.evaluator import Evaluator
from rollscope.metrics.results import Result
from rollscope.networks.base import Arrays
from rollscope.policy_store import PolicyStore
from rollscope.storage.callback_state import CallbackStates
from rollscope.storage.checkpoints import Checkpoint, CheckpointContents
from rollscope.storage.ranking import scoring_fingerprint, task_fingerprint
from rollscope.training.counters import Counters
from rollscope.training.imitation_state import ImitationState
from rollscope.training.patience import Patience
from rollscope.training.self_play import SelfPlay
from rollscope.utils import seeding
from rollscope.utils.imports import resolve
from rollscope.utils.serialization import decode, encode
from rollscope.workers.group import WorkerGroup


class RunState:
    """Holds all that a checkpoint saves. Its owner closes `workers`."""

    def __init__(self, config: Config, policy_store: PolicyStore) -> None:
        self.config = config
        self.callbacks = make_callbacks(config)
        _check_evaluation_settings(config)

        self.policy_store = policy_store
        self.counters = Counters()
        """`load` replaces this object, and so may any hook that calls `trainer.load`."""
        self.patience = Patience(config)
        self.imitation = ImitationState(is_pending=config.imitate.source is not None)
        self.self_play = SelfPlay(config, policy_store)
        self.result = Result()
        """The latest iteration's, or what a checkpoint kept of it."""
        self._saved_generators: seeding.GlobalState | None = None

        self.workers = WorkerGroup(config, self.callbacks, policy_store)
        self.callback_states = CallbackStates(self.callbacks, self.workers.read_callback_state)
        records_evaluations = bool(config.video.every) and config.video.source == "evaluation"
        evaluates_repeatedly = bool(config.evaluation.every) or records_evaluations
        try:
            self.evaluator = Evaluator(self.workers, config, self.callbacks, repeatedly=evaluates_repeatedly)
        except BaseException:
            self.workers.close()
            raise

    def start(self) -> None:
        """Read the frozen policies, and make the envs."""
        self.policy_store.load_frozen()
        self.workers.start()
        # Only now, since making the envs may draw from the global generators.
        if self._saved_generators is not None:
            seeding.set_global_state(self._saved_generators)

    def contents(self) -> CheckpointContents:
        """Return the state of every part, for a checkpoint."""
        arrays: Arrays = {}
        # The counters get an iteration's time only after its checkpoint has been written.
        seconds = self.result.get("time/total_s", self.counters.seconds)
        state = {
            "counters": self.counters.state() | {"seconds": seconds},
            "patience": self.patience.state(),
            "imitation": self.imitation.state(arrays),
            "policy_changes": self.policy_store.changes_state(),
            "self_play": self.self_play.state(),
            "evaluator": self.evaluator.state(),
            "workers": self.workers.state(arrays),
            "callbacks": self.callback_states.state(arrays),
            "generators": encode(seeding.global_state().packed(), arrays=arrays),
        }
        return CheckpointContents(self.policy_store.snapshots(), self.policy_store.learner_states(), state, arrays)

    def load(self, checkpoint: Checkpoint, settings: Mapping[str, Any], *, same_run: bool) -> None:
        """Give every part its state from a checkpoint.

        Args:
            checkpoint: Of any run.
            settings: This run's, encoded as a checkpoint stores them.
            same_run: Whether the checkpoint is one of this run's own.
        """
        state = checkpoint.state
        arrays = checkpoint.state_arrays()
        # A run's own checkpoints name nothing that its settings have not already run.
        trust_code = same_run or self.config.trust_code
        same_task = task_fingerprint(checkpoint.settings) == task_fingerprint(settings)
        self.policy_store.load_state(checkpoint, trust_code=trust_code)
        if same_task:
            # Transitions of another task would teach what no longer holds.
            self.policy_store.load_buffers(checkpoint)
        self.callback_states.load_state(state["callbacks"], arrays, checkpoint.code_finder(trust_code))
        self.counters = Counters.from_state(state["counters"], same_task=same_task)
        self.imitation = ImitationState.from_state(state.get("imitation", {}), arrays)
        self.imitation.is_pending &= self.config.imitate.source is not None
        self.self_play.load_state(state.get("self_play", {}))
        self.evaluator.load_state(state["evaluator"])
        self.workers.load_state(state["workers"], arrays, same_run=same_run)
        if "generators" in state and checkpoint.settings["seed"] == settings["seed"]:
            self._saved_generators = seeding.GlobalState.unpacked(decode(state["generators"], arrays))
        self._load_result(checkpoint, settings, same_task)

    def _load_result(self, checkpoint: Checkpoint, settings: Mapping[str, Any], same_task: bool) -> None:
        """Take the saved result and patience, as far as they say anything about this run's `stop` limits."""
        if same_task:
            self.result = Result(checkpoint.state["result"])
        else:
            self.result = Result(self.counters.result_keys(with_restarts=False))
        self.result["time/total_s"] = self.counters.seconds

        metric = self.config.stop.metric or ""
        if same_task and scoring_fingerprint(checkpoint.settings, metric) == scoring_fingerprint(settings, metric):
            self.patience.load_state(checkpoint.state.get("patience", {}))
        else:
            self.result.pop(metric, None)
            self.patience.load_state({})
        self.result.update(self.patience.result_keys())


def _check_evaluation_settings(config: Config) -> None:
    """Raise at the start what would otherwise be raised at the first evaluation."""
    evaluation = config.evaluation
    resolve(evaluation.function)
    for changes in (evaluation.env_config, *evaluation.suites.values()):
        if changes:
            env_config = merge(config.evaluation_env_config(evaluation), changes)
            EnvFactory.for_run(config, env_config).check_arguments()
