"""What stands for a league's `policy_mapping_fn` when a checkpoint is restored in a process that lacks it."""

from dataclasses import dataclass
from typing import Any, NoReturn

from rollscope.errors import ConfigError


@dataclass(frozen=True)
class LostMapping:
    """Refuses to map any agent. The config's own function would train the restored policies in other pairings."""

    label: str
    """What the checkpoint calls the function."""

    def refuse(self) -> NoReturn:
        """Raise the error that says how to go on."""
        raise ConfigError(
            f"The checkpoint's policy_mapping_fn ({self.label}) was made during its run, and this program lacks it. "
            "So the algorithm can compute actions, but not play. Set the mapping to go on with, after restore() or in "
            "on_checkpoint_loaded: algorithm.env_runner_group.foreach_env_runner(lambda runner: "
            "runner.set_policy_mapping_fn(mapping)). Or pass policy_mapping_fn=mapping to from_checkpoint."
        )

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.refuse()
