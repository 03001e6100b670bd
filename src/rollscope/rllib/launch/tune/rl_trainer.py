"""`ray.train.rl.RLTrainer`, which Ray had from 2.0 to 2.6."""

from collections.abc import Mapping
from typing import Any

from rollscope.rllib.data.unsupported import Partial, refuse
from rollscope.rllib.names import load


class RLTrainer(Partial):
    """Runs one algorithm as a trial of Tune."""

    def __init__(
        self,
        algorithm: Any,
        config: Mapping[str, Any] | None = None,
        scaling_config: Any = None,
        run_config: Any = None,
        **others: Any,
    ) -> None:
        for name, value in others.items():
            if value is not None:
                refuse(f"RLTrainer({name}=...)", "Use tune.run, which can restore a checkpoint.")
        self._algorithm = algorithm
        self._config = dict(config or {})
        if scaling_config is not None:
            self._config |= {"num_workers": scaling_config.num_workers or 0, "num_gpus": int(scaling_config.use_gpu)}
        self.scaling_config = scaling_config
        self.run_config = run_config

    def fit(self) -> Any:
        """Train, and return Tune's result. An error in the trial is raised."""
        tuner = load("ray.tune:Tuner")(self._algorithm, param_space=self._config, run_config=self.run_config)
        result = tuner.fit()[0]
        if result.error:
            raise result.error
        return result
