"""From RLlib's settings to the core's. Whatever would change learning is translated or refused."""

import contextlib
import math
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rollscope.config import Config, Learned, Scripted
from rollscope.errors import ConfigError, brief, listing, suggest
from rollscope.rllib.config import off_policy_translation, unsupported_settings
from rollscope.rllib.config.algorithm_config import AlgorithmConfig
from rollscope.rllib.config.keys import FIRST_FORMAT, HOOK_SETTINGS
from rollscope.rllib.config.off_policy_translation import algorithm_of
from rollscope.rllib.config.own_learner import has_own_learner
from rollscope.rllib.config.stack_choice import HookHints, choose_stack
from rollscope.rllib.connectors.planning import with_connectors
from rollscope.rllib.data import overrides
from rollscope.rllib.data.api_stack import Stack
from rollscope.rllib.data.constants import DEFAULT_POLICY_ID
from rollscope.rllib.data.model_keys import MODEL_DEFAULTS
from rollscope.rllib.data.specs import PolicySpec
from rollscope.rllib.data.unsupported import Lacking, describe, is_ours, refuse, stands_for
from rollscope.rllib.envs.atari import AtariSettings
from rollscope.rllib.envs.creators import find_creator
from rollscope.rllib.envs.factory import EnvMaker, NoEnv
from rollscope.rllib.models.catalog import model_settings
from rollscope.rllib.models.connectors import MeanStdFilter, SampleEnvs, flattens_for
from rollscope.rllib.models.fixed_module import ModulePolicy
from rollscope.rllib.models.module_maker import ModuleMaker
from rollscope.rllib.models.module_specs import is_stock, spec_for
from rollscope.rllib.models.onnx_export import Surroundings
from rollscope.rllib.models.policy import Policy, RandomPolicy
from rollscope.rllib.names import stored_reference
from rollscope.spaces import Spaces, as_gymnasium
from rollscope.utils.imports import parameters

_CHOICES = {
    "batch_mode": ("truncate_episodes", "complete_episodes"),
    "evaluation_duration_unit": ("episodes", "timesteps"),
    "count_steps_by": ("env_steps", "agent_steps"),
    "observation_filter": ("NoFilter", "MeanStdFilter", "ConcurrentMeanStdFilter", None),
    "framework_str": ("torch", "tf", "tf2", "tfe"),
}
# RLlib has none of the core's own improvements.
_PLAIN_MODEL = {"guess_inputs": False, "robust_normalizer": False, "shift_actions": False}
_PLAIN_PPO = {
    "scale_rewards": False,
    "normalize_advantages": "batch",
    "adam_eps": 1e-8,
    "kl_limit": None,
    "idle_batches": None,
}
# RLlib's name for each of the core's settings, for messages.
_NAMES = {
    "max_episode_steps": "horizon",
    "minibatch": "minibatch_size",
    "epochs": "num_epochs",
    "gae_lambda": "lambda_",
    "clip": "clip_param",
    "entropy": "entropy_coeff",
    "value_weight": "vf_loss_coeff",
    "value_loss_cap": "vf_clip_param",
    "value_clip": "vf_clip_param",
    "kl_penalty": "kl_coeff",
    "max_grad_norm": "grad_clip",
    "hidden": "fcnet_hiddens",
}


@dataclass(frozen=True)
class PolicyConfig:
    """One policy: its settings, any spaces that it was given, and its class if it is hand-written."""

    config: AlgorithmConfig
    observation_space: Any
    action_space: Any
    fixed: Any
    masks: bool
    # Whether its observations are standardised, and whether a connector flattens them.
    filters: bool
    flattens: bool
    # Builds its RLModule, if that runs as an object and not as one of the core's networks.
    module: ModuleMaker | None
    # A module's path in a checkpoint, for its first weights.
    load_state_path: Any


@dataclass(frozen=True)
class TranslatedConfig:
    """All that a group of workers needs, for training or for evaluation."""

    config: AlgorithmConfig
    stack: Stack
    policy_configs: dict[str, PolicyConfig]
    maker: EnvMaker
    core: Config
    logdir: Path

    def trains(self, policy: str) -> bool:
        """Say whether a policy is updated now."""
        return not self.policy_configs[policy].fixed and self._is_chosen(policy)

    def _is_chosen(self, policy: str) -> bool:
        chosen = self.config.policies_to_train
        if callable(chosen):
            # RLlib may pass a batch as well.
            return bool(chosen(policy, None) if len(parameters(chosen)) > 1 else chosen(policy))
        return chosen is None or policy in chosen

    def check_fixed_policies(self) -> None:
        """Refuse a hand-written policy that RLlib would train, or show its batches."""
        for name, policy_config in self.policy_configs.items():
            if policy_config.fixed and policy_config.module and self._is_chosen(name):
                refuse(
                    f"training the RLModule class {policy_config.module.module_class.__name__}",
                    f"PPO trains a TorchRLModule that has compute_values. If it only acts, leave {name!r} out of "
                    "policies_to_train.",
                )
            if policy_config.fixed and not self.config[FIRST_FORMAT]:
                overrides.check_fixed_policy(policy_config.fixed, name, is_trained=self._is_chosen(name))

    @property
    def clips_actions(self) -> bool:
        """Whether a Box action is held within its bounds."""
        return bool(scales_actions(self.config) or self.config.clip_actions or self.config[FIRST_FORMAT])

    def surroundings_of(self, spaces: Spaces, *, has_connectors: bool = False) -> Surroundings:
        """Return what stands between a policy and the env. `has_connectors` is for a config that has lost its env."""
        preprocessing = []
        atari = self.maker.atari
        if atari and atari.preprocesses and spaces.observation.shape == (atari.size, atari.size, atari.stacked_frames):
            preprocessing.append("RLlib's preprocessing (if the env is an Atari game)")
        if has_connectors or self.maker.connect is not None:
            preprocessing.append("connectors that change observations")
        return Surroundings(self.clips_actions, tuple(preprocessing))


def scales_actions(config: AlgorithmConfig) -> bool:
    """Say whether a network's -1..1 is stretched over a Box's bounds. Without that, RLlib's SAC does it by itself."""
    return bool(config.normalize_actions) or algorithm_of(config) == "sac"


def translate(config: AlgorithmConfig, stack: Stack, logdir: Path = Path(), no_env: str = "") -> TranslatedConfig:
    """Check a config and translate it. With `no_env`, a config without an env can still compute actions."""
    _check(config)
    maker = _maker(config, stack, logdir, no_env)
    with contextlib.closing(SampleEnvs(maker)) as envs:
        policy_configs = _policy_configs(config, stack, envs)
        maker = with_connectors(maker, config, envs, has_callbacks=_has_callbacks(config))
    if not (config.in_evaluation or config[FIRST_FORMAT]):
        for name, policy_config in policy_configs.items():
            unsupported_settings.check_policy(name, policy_config.config, config, is_filtered=policy_config.filters)
        unsupported_settings.check_run(config, stack)
    overrides.refuse_overrides(config, overrides.CONFIG_METHODS)
    try:
        policies = {name: _policy(policy_config, stack) for name, policy_config in policy_configs.items()}
        core = Config(env=maker, policies=policies, **_run_settings(config))
    except ConfigError as error:
        raise ConfigError(re.sub(r"(?m)^[\w.]+(?= should)", _rllib_name, str(error))) from None
    translated = TranslatedConfig(config, stack, policy_configs, maker, core, logdir)
    translated.check_fixed_policies()
    return translated


def validate(config: AlgorithmConfig) -> None:
    """Raise what `translate` would, on the stack that the config gets without callbacks."""
    translate(config, choose_stack(config, HookHints()))


def _has_callbacks(config: AlgorithmConfig) -> bool:
    """Say whether a program has hooks of its own that may get an episode."""
    given = config.callbacks_class
    has_own_class = bool(given) and not (isinstance(given, type) and is_ours(given))
    return has_own_class or any(config[name] for name in HOOK_SETTINGS if "episode" in name or "sample" in name)


def _rllib_name(match: re.Match[str]) -> str:
    name = match[0].removeprefix("rollout.").partition(".")[0]
    return _NAMES.get(name, name)


def _run_settings(config: AlgorithmConfig) -> dict[str, Any]:
    return {
        "algorithm": algorithm_of(config),
        "rollout": _rollout(config),
        # Drawn from NumPy's global generator, so that a program that seeds that one still repeats.
        "seed": np.random.randint(2**30) if config.seed is None else config.seed + config.in_evaluation,
        "model": {"scale_actions": scales_actions(config), "action_masks": False, **_PLAIN_MODEL},
        "device": "auto" if config.num_gpus or config.num_gpus_per_learner else "cpu",
        "checkpoint": {"every": 0, "seconds": 0, "at_end": False},
        "replay": {"keep": "none"},
        "progress": False,
    }


def _check(config: AlgorithmConfig) -> None:
    for name, value in config.to_dict().items():
        if (isinstance(value, dict) and "grid_search" in value) or type(value).__module__.startswith("ray.tune.search"):
            raise ConfigError(
                f"{name} is a search space. Pass this config to Tuner or tune.run, which pick its values."
            )
    unsupported_settings.check_lacking_parts(config)
    for name, choices in _CHOICES.items():
        value = getattr(config, name)
        if value not in choices:
            raise ConfigError(f"{name} cannot be {brief(value)}. {suggest(value, filter(None, choices))}")
    for name in ("num_env_runners", "num_envs_per_env_runner", "total_train_batch_size", "evaluation_num_env_runners"):
        value = getattr(config, name)
        least = 0 if name.endswith("num_env_runners") else 1
        if isinstance(value, bool) or not isinstance(value, int | float | np.integer) or value < least or value % 1:
            raise ConfigError(f"{name.removeprefix('total_')} should be a whole number from {least}; it is {value!r}.")


def _rollout(config: AlgorithmConfig) -> dict[str, Any]:
    envs = max(config.num_env_runners, 1) * config.num_envs_per_env_runner
    steps = config.total_train_batch_size
    fragment = config.rollout_fragment_length
    whole = config.batch_mode == "complete_episodes"
    if fragment == "auto" or whole:
        fragment = None
    elif not isinstance(fragment, int | np.integer) or fragment < 1:
        raise ConfigError(f"rollout_fragment_length should be 'auto' or a whole number from 1; it is {fragment!r}.")
    else:
        steps = math.ceil(steps / (fragment * envs)) * fragment * envs
    if algorithm_of(config) != "ppo":
        steps = off_policy_translation.batch_steps(config)
        fragment = None
    restarts = config.restart_failed_env_runners or config.ignore_env_runner_failures
    return {
        "envs": envs,
        "batch_steps": steps,
        "batch_unit": config.count_steps_by,
        "fragment_steps": fragment,
        "whole_episodes": whole,
        "max_episode_steps": None if config.horizon == math.inf else config.horizon,
        "reseed": False,
        "workers": config.num_env_runners,
        "remote_envs": bool(config.remote_worker_envs) and not config.in_evaluation,
        "max_restarts": config.max_num_env_runner_restarts if restarts or config.restart_failed_sub_environments else 0,
        **_placement(config),
    }


def _placement(config: AlgorithmConfig) -> dict[str, Any]:
    """Make workers Ray actors where that gains something: on several nodes, for a driver or a trial that spans them."""
    ray: Any = sys.modules.get("ray")
    if not (config.num_env_runners and ray and ray.is_initialized()):
        return {}
    if sum(node["Alive"] for node in ray.nodes()) < 2:
        return {}
    is_driver = ray.get_runtime_context().worker.mode == ray.SCRIPT_MODE
    reserved = ray.util.get_current_placement_group()
    if is_driver or (reserved is not None and reserved.bundle_count > 1):
        return {"backend": "ray", "resources": worker_resources(config)}
    return {}


def worker_resources(config: AlgorithmConfig) -> dict[str, float]:
    """Return what one worker asks of Ray."""
    resources = {"CPU": config.num_cpus_per_env_runner, "GPU": config.num_gpus_per_env_runner}
    return resources | config.custom_resources_per_env_runner


def _maker(config: AlgorithmConfig, stack: Stack, logdir: Path, no_env: str) -> EnvMaker:
    if config.env is not None:
        create = find_creator(config.env)
    elif no_env or config.observation_space is not None or config.policies:
        given = config.observation_space, config.action_space
        spaces = None if any(each is None for each in given) else Spaces(*map(as_gymnasium, given))
        create = partial(NoEnv, spaces, no_env or "This algorithm has no env to sample from. Set config.environment().")
    else:
        raise ConfigError("The config has no env. Call .environment('CartPole-v1'), or set the key 'env'.")
    folder = "videos" if config.record_env is True else config.record_env
    return EnvMaker(
        create,
        config.env_config,
        config.num_env_runners,
        config.num_envs_per_env_runner,
        remote=bool(config.remote_worker_envs) and not config.in_evaluation,
        clip_rewards=config.clip_rewards,
        no_done_at_end=bool(config.no_done_at_end),
        soft_horizon=config.horizon if config.soft_horizon else None,
        render=bool(config.render_env),
        videos=logdir / Path(folder).expanduser() if folder else None,
        evaluation=config.in_evaluation,
        seed=None if config.seed is None else int(config.seed),
        seeds_when_made=not stack.new,
        atari=None if stack.new or config[FIRST_FORMAT] else AtariSettings.of(config),
    )


def _policy_configs(config: AlgorithmConfig, stack: Stack, envs: SampleEnvs) -> dict[str, PolicyConfig]:
    listed = config.policies or [DEFAULT_POLICY_ID]
    specs = listed if isinstance(listed, Mapping) else dict.fromkeys(sorted(listed, key=str))
    policy_configs = {name: _policy_config(config, stack, envs, name, spec) for name, spec in specs.items()}
    chosen = config.policies_to_train
    if not callable(chosen) and (unknown := set(chosen or ()) - policy_configs.keys()):
        raise ConfigError(f"policies_to_train has {listing(unknown)}, but the policies are: {listing(policy_configs)}.")
    return policy_configs


def _policy_config(config: AlgorithmConfig, stack: Stack, envs: SampleEnvs, name: Any, spec: Any) -> PolicyConfig:
    if not isinstance(name, str):
        raise ConfigError(f"A policy's id should be text, but one is {brief(name)}.")
    if not isinstance(spec, PolicySpec):
        if spec is not None and not (isinstance(spec, tuple | list) and len(spec) == 4):
            raise ConfigError(
                f"policies[{name!r}] should be a PolicySpec, or (class, obs space, action space, config)."
            )
        spec = PolicySpec(*(spec or ()))
    own = config.copy(copy_frozen=False)
    for changes in (spec.config, config.algorithm_config_overrides_per_module.get(name)):
        settings = changes.to_dict() if isinstance(changes, AlgorithmConfig) else changes
        # A program's override of this method has seen its own settings already.
        AlgorithmConfig.update_from_dict(own, settings or {})
    module = spec_for(config.rl_module_spec, name)
    if stack.new:
        module = module.completed_by(spec_for(config.get_default_rl_module_spec(), name))
    vars(own)["model_config"] = {**(own.model_config or {}), **(module.model_config or {})}
    fixed = RandomPolicy if is_stock(module.module_class, "RandomRLModule") else _fixed_class(spec.policy_class)
    pieces = envs.pieces_from(own.env_to_module_connector)
    observation_space = _first_given(spec.observation_space, module.observation_space, config.observation_space)
    is_own_module = module.has_own_code() or (stack.new and not fixed and has_own_learner(config))
    # A built-in network flattens for itself, so it matters less whose observations the connector leaves out.
    mapping = config.policy_mapping_fn if is_own_module else None
    flattens = flattens_for(name, pieces, mapping, observation_space if is_own_module else None)
    maker = None
    if is_own_module:
        maker = module.maker(_module_settings(own), flattens=flattens)
        fixed = None if _can_learn(maker.module_class) and algorithm_of(config) == "ppo" else ModulePolicy
    return PolicyConfig(
        own,
        observation_space,
        _first_given(spec.action_space, module.action_space, config.action_space),
        fixed,
        module=maker,
        load_state_path=module.load_state_path,
        masks=maker is None and is_stock(module.module_class, "ActionMaskingTorchRLModule"),
        filters=MeanStdFilter in map(type, pieces) or own.observation_filter not in ("NoFilter", None),
        flattens=flattens,
    )


def _module_settings(config: AlgorithmConfig) -> dict[str, Any]:
    """Return a module's `model_config`. Programs of 2.10 and thereabouts gave their own keys in `model`."""
    changed = {key: value for key, value in config.model.items() if value != MODEL_DEFAULTS.get(key, ...)}
    return {"vf_share_layers": False, **changed, **config.model_config}


def _can_learn(module_class: type) -> bool:
    """Say whether a module is a torch one that gives values: by a method, or as it did until 2.10, in training."""
    if getattr(module_class, "framework", None) != "torch" or not hasattr(module_class, "state_dict"):
        return False
    train_pass = getattr(module_class._forward_train, "__code__", None)  # type: ignore[attr-defined]  # noqa: SLF001
    names_values = train_pass is not None and not {"VF_PREDS", "vf_preds"}.isdisjoint(
        [*train_pass.co_names, *train_pass.co_consts]
    )
    return hasattr(module_class, "compute_values") or names_values


def _first_given(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def _fixed_class(kind: Any) -> Any:
    if kind is None or stands_for(
        kind,
        "PPOTorchPolicy",
        "PPOTFPolicy",
        "PPOTF1Policy",
        "PPOTF2Policy",
        "DQNTorchPolicy",
        "DQNTFPolicy",
        "SACTorchPolicy",
        "SACTFPolicy",
    ):
        return None
    if not isinstance(kind, type) or issubclass(kind, Lacking) or not issubclass(kind, Policy):
        refuse(f"the policy class {describe(kind)}")
    return kind


def vf_clip_setting(stack: Stack) -> str:
    """Return the core's name for `vf_clip_param`. RLlib 1 limited how far a value moves, and later ones its error."""
    return "value_clip" if stack.early else "value_loss_cap"


def _policy(policy_config: PolicyConfig, stack: Stack) -> Learned | Scripted:
    if policy_config.fixed:
        # The core only records this, and never calls it.
        if policy_config.module:
            return Scripted(policy_config.module)
        is_own_class = is_ours(policy_config.fixed)
        return Scripted(stored_reference(policy_config.fixed) if is_own_class else policy_config.fixed)
    config = policy_config.config
    algorithm = algorithm_of(config)
    if policy_config.module is None:
        changes = {} if algorithm == "ppo" else off_policy_translation.model_changes(config, stack)
        model = model_settings(config, stack, changes, is_first_format=config[FIRST_FORMAT])
    else:
        sequence_length = policy_config.module.model_config.get("max_seq_len", MODEL_DEFAULTS["max_seq_len"])
        model = {"module": policy_config.module, "sequence_length": sequence_length, "train_mode": True}
    model |= {
        "action_masks": policy_config.masks,
        "normalize_obs": policy_config.filters,
    }
    if algorithm == "dqn":
        # RLlib's exploration leaves out the actions that a model masks.
        model["action_masks"] = bool(config.model.get("custom_model"))
        return Learned(model=model, dqn=off_policy_translation.dqn_settings(config, stack))
    if algorithm == "sac":
        return Learned(model=model, sac=off_policy_translation.sac_settings(config, stack))
    return Learned(model=model, ppo=_ppo_settings(config, stack))


def _ppo_settings(config: AlgorithmConfig, stack: Stack) -> dict[str, Any]:
    kl_penalty = config.kl_coeff if config.use_kl_loss else 0.0
    minibatch = config.minibatch_size and config.minibatch_size * (config.num_learners or 1)
    ppo = {
        "lr": config.lr_schedule or config.lr,
        "epochs": config.num_epochs,
        "minibatch": 2**62 if minibatch is None else minibatch,
        "gamma": config.gamma,
        "gae_lambda": config.lambda_ if config.use_gae else 1.0,
        "clip": config.clip_param,
        "entropy": config.entropy_coeff_schedule or config.entropy_coeff,
        "value_weight": config.vf_loss_coeff,
        vf_clip_setting(stack): None if config.vf_clip_param == math.inf else config.vf_clip_param,
        "kl_penalty": kl_penalty,
        "kl_target": config.kl_target if kl_penalty else None,
        "max_grad_norm": config.grad_clip,
    }
    return ppo | _PLAIN_PPO
