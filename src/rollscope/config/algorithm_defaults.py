"""The defaults outside its own section that suit an algorithm better than PPO's do."""

from typing import Any

from rollscope.config.learning import ModelConfig
from rollscope.config.schema import Config, Learned
from rollscope.config.section import Section, given_settings

# One tower serves both heads: DQN's are two halves of one estimate, and SAC does not use the second.
_OFF_POLICY_MODEL = {"hidden": (256, 256), "activation": "relu", "share_layers": True}
_MODEL_DEFAULTS: dict[str, dict[str, Any]] = {
    "ppo": {},
    "dqn": _OFF_POLICY_MODEL,
    "sac": _OFF_POLICY_MODEL | {"state_dependent_std": True},
}
ALGORITHM_DEPENDENT_MODEL_SETTINGS = sorted({name for defaults in _MODEL_DEFAULTS.values() for name in defaults})

# New steps are learnt from only at the end of an iteration, so iterations are short.
_OFF_POLICY_BATCH_STEPS = 128
# Ten such iterations would be too few for a checkpoint that holds the replay buffer. `checkpoint.seconds` still holds.
_OFF_POLICY_CHECKPOINT_EVERY = 200


def with_algorithm_defaults(config: Config) -> Config:
    """Return the config with its algorithms' defaults wherever the user gave no value."""
    if config.rollout.overlap and not config.rollout.workers:
        config = config.replace(rollout={"workers": 1})
    algorithms = config.algorithms_in_use()
    if algorithms <= {"ppo"}:
        return config

    run_defaults = _model_defaults(config.algorithm, config.model)
    policies = dict(config.policies)
    for name, spec in config.policies.items():
        if isinstance(spec, Learned):
            model = config.model_for(name)
            own_defaults = _not_given(model, _model_defaults(config.algorithm_of(name), model))
            # Only what differs is written to the policy, so that it goes on following the run's `model`.
            differences = {key: value for key, value in own_defaults.items() if value != run_defaults[key]}
            own_changes = given_settings(spec.model) if isinstance(spec.model, Section) else spec.model
            policies[name] = spec.replace(model=differences | own_changes)
    config = config.replace(model=_not_given(config.model, run_defaults), policies=policies)

    if "ppo" in algorithms:
        # PPO needs its large batches, and the others can learn from those too.
        return config
    envs = config.rollout.envs if "envs" in config.rollout.model_fields_set else max(config.rollout.workers, 1)
    rollout = {"envs": envs, "batch_steps": max(_OFF_POLICY_BATCH_STEPS, envs)}
    return config.replace(
        rollout=_not_given(config.rollout, rollout),
        checkpoint=_not_given(config.checkpoint, {"every": _OFF_POLICY_CHECKPOINT_EVERY}),
    )


def with_defaults_of_its_algorithm(config: Config, name: str) -> Learned:
    """Return a policy that is added to a run, whose `model` has the defaults of the run's algorithm filled in."""
    spec: Learned = config.policies[name]
    model = config.model_for(name)
    run_defaults = _model_defaults(config.algorithm, config.model)
    differences = {}
    for key, value in _model_defaults(config.algorithm_of(name), model).items():
        if value != run_defaults[key] and getattr(config.model, key) == run_defaults[key]:
            differences[key] = value
    own_changes = given_settings(spec.model) if isinstance(spec.model, Section) else spec.model
    return spec.replace(model=differences | own_changes)


def _model_defaults(algorithm: str, model: ModelConfig) -> dict[str, Any]:
    """Return an algorithm's default for each `model` setting that some algorithm changes."""
    defaults = {name: ModelConfig.model_fields[name].default for name in ALGORITHM_DEPENDENT_MODEL_SETTINGS}
    # A user's module replaces the network that they describe.
    if model.module is not None:
        return defaults
    own = dict(_MODEL_DEFAULTS[algorithm])
    if not model.hidden:
        own.pop("activation", None)
    return defaults | own


def _not_given(section: Section, defaults: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in defaults.items() if name not in section.model_fields_set}
