"""Calling the hooks that run in the trainer's process."""

from collections.abc import Callable, Sequence

from rollscope.callbacks.base import Callback
from rollscope.callbacks.binding import TRAINER_SIDE, listeners


class TrainerHooks:
    """The trainer-side hooks of a run's callbacks, bound once."""

    def __init__(self, callbacks: Sequence[Callback], trainer: object, current_iteration: Callable[[], int]) -> None:
        """Bind the hooks.

        Args:
            callbacks: In the order in which their hooks run.
            trainer: What a hook gets as its `trainer` argument.
            current_iteration: Says which iteration to name in a hook's error.
        """
        self.trainer = trainer
        self._hooks = {hook_name: listeners(callbacks, hook_name) for hook_name in TRAINER_SIDE}
        self._current_iteration = current_iteration

    def has(self, hook_name: str) -> bool:
        """Say whether any callback has this hook."""
        return bool(self._hooks[hook_name])

    def fire(self, hook_name: str, *arguments: object) -> None:
        """Run one hook of every callback. `arguments` are those that `TRAINER_SIDE` lists after `trainer`."""
        try:
            for hook in self._hooks[hook_name]:
                hook(self.trainer, *arguments)
        except Exception as error:
            error.add_note(f"Raised in {hook_name}, at iteration {self._current_iteration()}.")
            raise
