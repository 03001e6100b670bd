"""The pipelines that a program runs itself."""

from rollscope.rllib.data.unsupported import Partial


class EnvToModulePipeline(Partial):
    """RLlib's `EnvToModulePipeline`."""


class ModuleToEnvPipeline(Partial):
    """RLlib's `ModuleToEnvPipeline`."""
