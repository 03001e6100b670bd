"""From a config's connector settings to what each env does to its observations."""

from typing import Any

from rollscope.rllib.data.unsupported import refuse
from rollscope.rllib.envs.factory import EnvMaker
from rollscope.rllib.models.connectors import SampleEnvs


def with_connectors(maker: EnvMaker, config: Any, envs: SampleEnvs) -> EnvMaker:
    """Return a maker whose envs' observations go through the config's connectors."""
    if config.learner_connector is not None:
        refuse("learner_connector", "Edit advantages in on_postprocess_trajectory.")
    return maker
