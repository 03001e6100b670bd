"""An algorithm as a Ray Tune trainable."""

import os
from typing import Any

from rollscope.errors import import_extra
from rollscope.rllib.algorithm.algorithm import ALGORITHM_CLASSES, PPO, Algorithm, build_algorithm
from rollscope.rllib.config.algorithm_config import AlgorithmConfig
from rollscope.rllib.data.overrides import refuse_overrides
from rollscope.rllib.envs import registry
from rollscope.rllib.launch.tune import ranking, restoring
from rollscope.rllib.launch.tune.functions import lasting_folder

tune: Any = import_extra("ray.tune", "ray", "Tuning")


class _Trial(tune.Trainable):
    """Runs an algorithm for Tune. Programs get this class from `get_trainable_cls`, and use it as the algorithm's."""

    algorithm_class: type[Algorithm]

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # Tune passes `storage`, and unpickling passes nothing. Any other call is a program that wants the algorithm.
        is_trial = kwargs.get("storage") or not (args or kwargs)
        if is_trial:
            return super().__new__(cls)
        return cls.algorithm_class(*args, **kwargs)

    @classmethod
    def get_default_config(cls) -> AlgorithmConfig:
        return cls.algorithm_class.get_default_config()

    @classmethod
    def from_checkpoint(cls, *args: Any, **kwargs: Any) -> Algorithm:
        return cls.algorithm_class.from_checkpoint(*args, **kwargs)

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Any:
        return cls.algorithm_class.default_resource_request(config)

    @property
    def logdir(self) -> str:
        """Where the algorithm writes."""
        return lasting_folder(self._storage, self._logdir)

    def setup(self, config: dict[str, Any]) -> None:
        os.makedirs(self.logdir, exist_ok=True)
        # A program's relative paths should lead to the folder that Tune keeps.
        if self._storage and os.getcwd() == os.path.realpath(self._logdir):
            os.chdir(self.logdir)
        self.algorithm = build_algorithm(self.algorithm_class, config, trial=self)

    def step(self) -> dict[str, Any]:
        return self.algorithm.train()

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        self.algorithm.save_checkpoint(checkpoint_dir)

    def load_checkpoint(self, checkpoint_dir: str) -> None:
        self.algorithm.load_checkpoint(checkpoint_dir)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        refuse_overrides(self.algorithm, {"Remove it: a trial is rebuilt from its new config.": "reset reset_config"})
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        if hasattr(self, "algorithm"):
            self.algorithm.stop()


def as_trainable(algorithm_class: type[Algorithm] = PPO) -> Any:
    """Return the class that `Tuner` and `tune.run` take for an algorithm. Under `rollscope rllib` this is automatic.

    Args:
        algorithm_class: `PPO`, or a subclass of it.
    """
    registry.share_with_tune()
    ranking.mend()
    restoring.patch_tune()
    tune.tune._Config.register(AlgorithmConfig)  # noqa: SLF001 (how Tune knows a config object)
    return type(algorithm_class.__name__, (_Trial,), {"algorithm_class": algorithm_class})


def _register_all() -> None:
    """Give Tune the trainables "PPO", "DQN" and "SAC". It calls this when it meets a name that it does not know."""
    for name, algorithm_class in ALGORITHM_CLASSES.items():
        tune.register_trainable(name, as_trainable(algorithm_class))
