"""`AlgorithmConfig` and `PPOConfig`: RLlib's settings, through builders, attributes or keys of any era."""

import copy
import difflib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self

from rollscope.errors import ConfigError, suggest
from rollscope.rllib.config.keys import (
    ALGORITHM,
    ALL_DEFAULTS,
    DEFAULTS,
    FOLLOWED_WHEN_CHANGED,
    REFUSED_WHEN_CHANGED,
    RENAMED,
    STYLE,
)
from rollscope.rllib.config.policy_specs import completed_specs
from rollscope.rllib.config.serialization import remember_code
from rollscope.rllib.data.constants import DEFAULT_POLICY_ID
from rollscope.rllib.data.dicts import copied, merge_dicts
from rollscope.rllib.data.flag import Flag
from rollscope.rllib.data.specs import PolicySpec
from rollscope.rllib.data.unsupported import Partial, lacking_member, refuse, stand_in, warn
from rollscope.rllib.models.module_specs import RLModuleSpec

_MULTI_AGENT = ("policies", "policy_mapping_fn", "policies_to_train", "count_steps_by", "observation_fn")
# Dicts that an update is merged into, and the keys that `to_dict` spells as RLlib does.
_MERGED = (
    *("env_config", "model", "evaluation_config", "exploration_config", "learner_config_dict"),
    *("replay_buffer_config", "optimization", "q_model_config", "policy_model_config"),
)
_DICT_KEYS = {"lambda_": "lambda", "framework_str": "framework", "callbacks_class": "callbacks", "input_": "input"}
# Former names that `to_dict` keeps if the program used them, since it looks for them in what Tune gives back.
_SPELLINGS = {key: key for key in RENAMED if not key.startswith("_")} | {"num_rollout_workers": "num_workers"}
_NO_SETTINGS = ("_is_frozen", "_algo_class", "_spellings")


class _NotProvided:
    """RLlib's mark for an argument that leaves its setting as it is."""


NotProvided = _NotProvided()


def _is_default(name: str, value: Any) -> bool:
    default = ALL_DEFAULTS.get(name, NotProvided)
    return type(value) is type(default) and value == default


def _settings_of(config: "AlgorithmConfig") -> Iterator[tuple[str, Any]]:
    return ((name, value) for name, value in vars(config).items() if name not in _NO_SETTINGS)


def take_dict_config(config: "AlgorithmConfig", settings: Mapping[str, Any]) -> Any:
    """Update a config from a dict that is the program's whole config, and note that it was written as one."""
    # A dict that came from `to_dict` says itself how it was written.
    setattr(config, STYLE, "" if STYLE in settings else "dict")
    return config.update_from_dict(settings)


def refuse_change(name: str) -> None:
    """Raise the error for a change to a running algorithm's config that RLlib would follow."""
    refuse(
        f"changing {name} after the algorithm was built",
        "Save a checkpoint, build an algorithm with the new value, and restore the checkpoint.",
    )


class SettingsDict(dict[str, Any]):
    """A config as a dict. It holds each setting once, and can be read and changed by any of the setting's names."""

    def __missing__(self, key: str) -> Any:
        if key == "multiagent":
            return self.setdefault(key, {name: self[name] for name in _MULTI_AGENT})
        held = self._held_as(key)
        return copied(ALL_DEFAULTS[RENAMED.get(key, key)]) if held is None else self[held]

    def _held_as(self, key: Any) -> str | None:
        return next((name for name in self if RENAMED.get(name, name) == RENAMED.get(key, key)), None)

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or self._held_as(key) is not None

    def __setitem__(self, key: str, value: Any) -> None:
        if not super().__contains__(key):
            self.pop(key, None)
        super().__setitem__(key, value)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def pop(self, key: str, *default: Any) -> Any:
        return super().pop(self._held_as(key) or key, *default)

    def update(self, *args: Any, **settings: Any) -> None:
        for key, value in dict(*args, **settings).items():
            self[key] = value

    def get(self, key: str, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default

    def copy(self) -> "SettingsDict":
        return SettingsDict(copied(self))


class _Overrides(dict[str, Any]):
    """A built algorithm's `evaluation_config`. What it does not change reads as in training, as it did in RLlib 1."""

    base: "AlgorithmConfig"

    def __missing__(self, key: str) -> Any:
        return self.base[key]


def _builder(name: str, *positional: str, style: str = "") -> Callable[..., Any]:
    """Make a builder method. Settings have moved between builders over the years, so each takes any of them."""

    def method(self: "AlgorithmConfig", *args: Any, **settings: Any) -> "AlgorithmConfig":
        if len(args) > len(positional):
            raise TypeError(f"{name}() takes its settings by keyword.")
        self._add_style(style)
        for key, value in (dict(zip(positional, args, strict=False)) | settings).items():
            key = f"callbacks_{key}" if key.startswith("on_") else key
            setting = RENAMED.get(key, key)
            if setting not in ALL_DEFAULTS and setting not in self.own_defaults and key != "vf_share_layers":
                hint = suggest(key, [*DEFAULTS, *RENAMED, *self.own_defaults], limit=0)
                raise ConfigError(f"{name}() has no setting {key!r}. {hint}")
            self._update(key, value)
        return self

    method.__name__ = name
    return method


class AlgorithmConfig(Partial):
    """Holds settings as they are given, Tune's search spaces included. They are checked when an algorithm is built."""

    # The settings that an algorithm has beside PPO's, and its other defaults for those.
    own_defaults: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, algo_class: Any = None) -> None:
        vars(self).update(
            copied(ALL_DEFAULTS | dict(self.own_defaults)), _style="builder", _is_frozen=False, _algo_class=algo_class
        )
        vars(self)["_spellings"] = dict(_DICT_KEYS)

    environment = _builder("environment", "env")
    framework = _builder("framework", "framework")
    callbacks = _builder("callbacks", "callbacks_class")
    api_stack = _builder("api_stack", "enable_rl_module_and_learner", "enable_env_runner_and_connector_v2")
    rollouts = _builder("rollouts", style="rollouts")
    rl_module = _builder("rl_module", style="rl_module")
    env_runners = _builder("env_runners")
    learners = _builder("learners")
    training = _builder("training")
    multi_agent = _builder("multi_agent")
    evaluation = _builder("evaluation")
    reporting = _builder("reporting")
    resources = _builder("resources")
    debugging = _builder("debugging")
    exploration = _builder("exploration")
    fault_tolerance = _builder("fault_tolerance")
    checkpointing = _builder("checkpointing")
    experimental = _builder("experimental")
    offline_data = _builder("offline_data")
    python_environment = _builder("python_environment")

    def _add_style(self, style: str) -> None:
        vars(self)[STYLE] = " ".join(sorted({*self._style.split(), *style.split()}))

    def _update(self, key: str, value: Any) -> None:
        name = RENAMED.get(key, key)
        if value is NotProvided:
            return
        if isinstance(value, AlgorithmConfig):
            value = {each: setting for each, setting in _settings_of(value) if not _is_default(each, setting)}
        if name == "multiagent":
            self._update_all(value)
        elif name == "vf_share_layers":
            self._update("model", {name: value})
        elif name == STYLE:
            self._add_style(value)
        elif name in _MERGED and isinstance(value, Mapping | None) and "grid_search" not in (value or {}):
            setattr(self, name, merge_dicts(getattr(self, name), value or {}))
        else:
            setattr(self, key, value)

    def _update_all(self, settings: Mapping[str, Any]) -> None:
        changed: set[str] = set()
        nested = settings.get("multiagent") or {}
        for key, value in [*((k, v) for k, v in settings.items() if k != "multiagent"), *nested.items()]:
            name = RENAMED.get(key, key)
            # A plain dict of defaults that was edited under a setting's former name holds both.
            if key == _DICT_KEYS.get(name, name) and _is_default(name, value) and name in changed:
                continue
            if name not in vars(self) and name != "vf_share_layers":
                self._admit(key)
            changed.add(name)
            self._update(key, value)

    @staticmethod
    def _admit(key: str) -> None:
        near = difflib.get_close_matches(key, [*DEFAULTS, *RENAMED], n=1, cutoff=0.85)
        # Programs put this argument of `ray.init` in their configs, and it is no slip for `num_gpus`.
        if near and key != "num_cpus":
            raise ConfigError(f"There is no setting {key!r}. Did you mean {near[0]!r}?")
        warn(f"The setting {key!r} is unknown here and has no effect. Your code can read it from the config.")

    def update_from_dict(self, config_dict: Mapping[str, Any]) -> Self:
        """Take the settings in a dict."""
        self._update_all(config_dict)
        return self

    @classmethod
    def from_dict(cls, config_dict: Mapping[str, Any]) -> Self:
        """Return the defaults, with the settings in a dict."""
        return take_dict_config(cls(), config_dict)

    @classmethod
    def overrides(cls, **settings: Any) -> dict[str, Any]:
        """Return some settings as `evaluation_config` and a policy's `config` take them."""
        if "exploration" in settings:
            # RLlib lets this pass, since a builder method has that name.
            warn("overrides(exploration=...) has no effect. The setting is called explore.")
            del settings["exploration"]
        return {key: value for key, value in settings.items() if cls().training(**{key: value})}

    def to_dict(self) -> SettingsDict:
        """Return a copy as a dict, which Tune can search and `from_dict` can read."""
        # Tune prints and logs every key, so those that mean nothing here appear only if the program set them.
        shown = (
            (name, value) for name, value in _settings_of(self) if name in DEFAULTS or not _is_default(name, value)
        )
        settings = SettingsDict({self._spellings.get(name, name): copied(value) for name, value in shown})
        remember_code(settings)
        return settings

    def copy(self, copy_frozen: bool | None = None) -> Self:
        """Return a copy. It is frozen if this one is, unless `copy_frozen` says otherwise."""
        twin = copy.copy(self)
        vars(twin).update(copied(vars(self)), _is_frozen=self._is_frozen if copy_frozen is None else copy_frozen)
        return twin

    def freeze(self) -> None:
        """Refuse further changes, which a running algorithm would not follow."""
        if isinstance(self.evaluation_config, Mapping):
            overrides = vars(self)["evaluation_config"] = _Overrides(self.evaluation_config)
            overrides.base = self
        self._is_frozen = True

    def validate(self) -> None:
        """Raise what building would raise about the settings. Building calls an override of it."""
        from rollscope.rllib.config.translation import validate

        validate(self)

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        """Return the spec that supplies whatever `rl_module_spec` leaves out."""
        return RLModuleSpec()

    def get_default_learner_class(self) -> Any:
        """Return the class that stands for the algorithm's own Learner."""
        return stand_in("ray.rllib.algorithms.ppo.torch.ppo_torch_learner.PPOTorchLearner")

    def build_algo(self, env: Any = None, logger_creator: Any = None, use_copy: bool = True) -> Any:
        """Return an algorithm with a copy of these settings."""
        given = {"env": env, "logger_creator": logger_creator}
        return self.algo_class(self.copy(copy_frozen=False).update_from_dict({k: v for k, v in given.items() if v}))

    build = build_algo

    @property
    def algo_class(self) -> Any:
        """The class that `build_algo` builds."""
        from rollscope.rllib.algorithm.algorithm import ALGORITHM_CLASSES

        return self._algo_class or ALGORITHM_CLASSES[self.get(ALGORITHM, "ppo").upper()]

    @algo_class.setter
    def algo_class(self, value: Any) -> None:
        self._algo_class = value

    @property
    def multiagent(self) -> dict[str, Any]:
        """The multi-agent settings, as dict configs nested them."""
        return {name: getattr(self, name) for name in _MULTI_AGENT}

    @property
    def is_multi_agent(self) -> "Flag":
        """Whether there is any policy but the default one."""
        return Flag(bool(set(self.policies or ()) - {DEFAULT_POLICY_ID}))

    @property
    def total_train_batch_size(self) -> int:
        """The env steps of one update."""
        per_learner = self.train_batch_size_per_learner
        return self.train_batch_size if per_learner is None else per_learner * (self.num_learners or 1)

    def get_rollout_fragment_length(self, worker_index: int = 0) -> int:
        """Return how many steps each env takes between cuts."""
        if self.rollout_fragment_length != "auto":
            return self.rollout_fragment_length
        if ALGORITHM in self:
            return self.n_step
        return -(-self.total_train_batch_size // (max(self.num_env_runners, 1) * self.num_envs_per_env_runner))

    def get_multi_agent_setup(
        self, *, policies: Any = None, env: Any = None, spaces: Any = None, default_policy_class: Any = None
    ) -> tuple[dict[str, PolicySpec], Callable[..., bool] | None]:
        """Return a full `PolicySpec` for each policy, and a function that says whether a policy is trained.

        Spaces that a spec lacks come from `spaces`, which has a pair for each policy, from `env`, or from this config.
        """
        specs = completed_specs(self, policies or self.policies, env, spaces or {}, default_policy_class)
        chosen = self.policies_to_train
        if chosen is None or callable(chosen):
            return specs, chosen
        return specs, lambda policy_id, batch=None: policy_id in chosen

    def get_evaluation_config_object(self) -> Self:
        """Return the settings that evaluation runs with."""
        config = self.copy(copy_frozen=False)
        config.record_env = False
        config.update_from_dict(self.evaluation_config or {})
        config.in_evaluation = True
        config.num_env_runners = self.evaluation_num_env_runners
        return config

    def __getattr__(self, name: str) -> Any:
        if RENAMED.get(name) in vars(self):
            return vars(self)[RENAMED[name]]
        if name.startswith("__"):
            raise AttributeError(name)
        raise lacking_member(self, name, suggest(name, DEFAULTS, otherwise=""))

    def __setattr__(self, name: str, value: Any) -> None:
        if vars(self).get("_is_frozen") and name != "_is_frozen":
            raise AttributeError(f"{name!r} cannot be set on a built algorithm's config. Change a config.copy(False).")
        if name in _SPELLINGS:
            self._spellings[RENAMED[name]] = _SPELLINGS[name]
        object.__setattr__(self, RENAMED.get(name, name), value)

    def __getitem__(self, key: str) -> Any:
        if key == "multiagent":
            return self.multiagent
        name = RENAMED.get(key, key)
        if name in _NO_SETTINGS:
            raise KeyError(name)
        return vars(self)[name]

    def __setitem__(self, key: str, value: Any) -> None:
        if not self._is_frozen:
            return self._update_all({key: value})
        # RLlib lets programs of the dict era do this.
        name = RENAMED.get(key, key)
        if name in REFUSED_WHEN_CHANGED and value != self[name]:
            refuse_change(name)
        if name in DEFAULTS and name not in (*FOLLOWED_WHEN_CHANGED, *REFUSED_WHEN_CHANGED):
            warn(f"config[{key!r}] was set after the algorithm was built, which has no effect here or in RLlib.")
        vars(self)[name] = value

    def __contains__(self, key: str) -> bool:
        return key == "multiagent" or RENAMED.get(key, key) in vars(self)

    def get(self, key: str, default: Any = None) -> Any:
        """Return a setting by any of its names."""
        return self[key] if key in self else default  # noqa: SIM401

    def keys(self) -> Any:
        """Return the keys of `to_dict`."""
        return self.to_dict().keys()

    def values(self) -> Any:
        """Return the values of `to_dict`."""
        return self.to_dict().values()

    def items(self) -> Any:
        """Return the items of `to_dict`."""
        return self.to_dict().items()


class PPOConfig(AlgorithmConfig):
    """PPO's settings, with RLlib's defaults."""


def default_dict(config_class: type[AlgorithmConfig] = PPOConfig) -> SettingsDict:
    """Return `DEFAULT_CONFIG`: the defaults as the dict era knew them."""
    settings = config_class().to_dict()
    settings[STYLE] = "dict"
    settings["multiagent"] = {name: settings.pop(name, None) for name in _MULTI_AGENT}
    return settings
