"""From the `env` setting to a running env, and from that to the adapter of its kind.

The setting is first *located*, which gives a *source*: a Gymnasium spec, a class, or a function that makes the env.
"""

import contextlib
import copy
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rollscope.config import Config
from rollscope.envs import atari, headless
from rollscope.envs.adapters.base import Adapter, Context, unwrapped
from rollscope.envs.adapters.detect import adapter_for, refuse_foreign_vector
from rollscope.envs.adapters.groups import Grouped
from rollscope.envs.argument_copies import own_copy
from rollscope.envs.arguments import constructor_arguments
from rollscope.envs.envpool_tasks import EnvPoolTask
from rollscope.envs.mujoco_contexts import keep_contexts_apart
from rollscope.envs.numpy_compat import mend_gym
from rollscope.envs.registry import find_registered, register_missing, self_contained
from rollscope.envs.running_statistics import refuse_running_statistics
from rollscope.envs.signatures import takes_any_keyword
from rollscope.envs.wrapper_chain import has_reset_and_step
from rollscope.envs.wrappers import WrapperSpec
from rollscope.errors import ConfigError, brief
from rollscope.utils.imports import parameters, resolve

# An `env` such as "unity:PATH" is handed, less its scheme, to the function named here, which returns the source.
# The function is named in text so that its package is imported only when it is used.
SCHEMES = {"unity": "rollscope.unity:from_reference"}


@dataclass(frozen=True)
class EnvFactory:
    """Makes copies of the user's env. It can be sent to any process."""

    source: Any
    """The `env` setting, located or not."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """The `env_config` setting."""
    groups: Mapping[str, Sequence[Hashable]] = field(default_factory=dict)
    """The `agent_groups` setting."""
    registry: Sequence[bytes] = ()
    """The trainer's pickled specs. They are used only if the env asks Gymnasium for an id that this process lacks."""
    preset: str | None = None
    wrappers: Sequence[Any] = ()
    envs_per_worker: int = 1
    """A worker's share of `rollout.envs`, for the vector envs that rollscope sizes itself."""

    @classmethod
    def for_run(cls, config: Config, env_config: Mapping[str, Any], registry: Sequence[bytes] = ()) -> "EnvFactory":
        """Return the factory of a run's env. `env_config` is that of training, or that of an evaluation."""
        workers = max(config.rollout.workers, 1)
        return cls(
            source=config.env,
            arguments=env_config,
            groups=config.agent_groups,
            registry=registry,
            preset=config.preset,
            wrappers=config.wrappers,
            envs_per_worker=math.ceil(config.rollout.envs / workers),
        )

    def make(self, context: Context, *, render: bool = False) -> Any:
        """Return a new env, inside its preset and wrappers.

        Args:
            context: Which copy this is. The env gets it if its constructor names a parameter `context`.
            render: Whether to set the env to render to arrays.
        """
        source = locate_source(self.source)
        wrappers = [WrapperSpec.from_entry(entry) for entry in self.wrappers]

        mend_gym()
        try:
            env = self._construct(source, context, render)
        except gymnasium.error.UnregisteredEnv:
            if not register_missing(self.registry):
                raise
            env = self._construct(source, context, render)
        # The constructor may have been the first to import the old gym.
        mend_gym()

        if not has_reset_and_step(env):
            raise ConfigError(f"The env setting gave {brief(env)}, which has no reset() and step(). Return the env.")
        if render:
            headless.ask_for_arrays(unwrapped(env))
        with _closed_on_error(env):
            return self._wrap(env, source, wrappers)

    def adapt(self, env: Any) -> Adapter:
        """Return the adapter for an env that `make` returned. If that fails, the env is closed."""
        with _closed_on_error(env):
            adapter = adapter_for(env)
            return Grouped(adapter, self.groups) if self.groups else adapter

    def is_started_by_hand(self) -> bool:
        """Say whether someone has to start each copy, as in Unity's Editor. One copy then has to serve for all."""
        ask_source = getattr(locate_source(self.source), "is_started_by_hand", None)
        return ask_source is not None and ask_source(self.arguments) is True

    def check_arguments(self) -> None:
        """Raise ConfigError for an argument that the env does not take, without making an env."""
        source = locate_source(self.source)
        if isinstance(source, EnvSpec):
            # The env's package may be installed only where the workers run.
            with contextlib.suppress(ImportError):
                constructor_arguments(_constructor_of(source), self.arguments, Context(), source)
        else:
            constructor_arguments(source, self.arguments, Context())

    def _construct(self, source: Any, context: Context, render: bool) -> Any:
        if isinstance(source, EnvSpec):
            return self._construct_registered(source, context, render)

        arguments = constructor_arguments(source, self.arguments, context)
        if isinstance(source, EnvPoolTask):
            arguments.setdefault("num_envs", self.envs_per_worker)
        already_renders = headless.gives_pictures(arguments.get("render_mode"))
        with headless.drivers_if(render or already_renders):
            if render and not already_renders:
                return _call_with_render_mode(source, arguments)
            return source(**arguments)

    def _construct_registered(self, spec: EnvSpec, context: Context, render: bool) -> Any:
        constructor = _constructor_of(spec)
        arguments = constructor_arguments(constructor, self.arguments, context, spec)
        if self.preset == "atari" and atari.is_ale_spec(spec):
            # Here a time limit would count frames, so the preset sets it outside its frame skip.
            arguments.pop("max_episode_steps", None)
            arguments = atari.EMULATOR_ARGUMENTS | arguments

        already_renders = headless.gives_pictures((spec.kwargs | arguments).get("render_mode"))
        if render and not already_renders:
            render_modes = getattr(constructor, "metadata", {}).get("render_modes", ())
            if "rgb_array" in render_modes:
                arguments["render_mode"] = "rgb_array"

        with headless.drivers_if(render or already_renders):
            # `gymnasium.make` refuses other classes, such as multi-agent envs, though they can be registered.
            if isinstance(constructor, type) and not issubclass(constructor, gymnasium.Env):
                return constructor(**(own_copy(spec.kwargs) | arguments))
            # The loop keeps the order of calls, and checks every step itself, with messages that name the env and step.
            arguments.setdefault("disable_env_checker", True)
            return gymnasium.make(replace(spec, order_enforce=False), **arguments)

    def _wrap(self, env: Any, source: object, wrappers: Sequence[WrapperSpec]) -> Any:
        """Return a new env inside the preset and then the wrappers, refusing what rollscope cannot run."""
        refuse_foreign_vector(env)
        keep_contexts_apart(env)
        if self.preset == "atari":
            max_episode_steps = self.arguments.get("max_episode_steps") if atari.is_ale_spec(source) else None
            env = atari.preprocess(env, max_episode_steps)
        for wrapper in wrappers:
            env = wrapper.wrap(env)
            refuse_foreign_vector(env)

        if getattr(source, "allows_running_statistics", False) is not True:
            refuse_running_statistics(env)
        return env


@contextlib.contextmanager
def _closed_on_error(env: Any) -> Iterator[None]:
    try:
        yield
    except BaseException:
        with contextlib.suppress(Exception):
            env.close()
        raise


def _constructor_of(spec: EnvSpec) -> Any:
    """Return the class or function that a spec names, importing it if need be."""
    if isinstance(spec.entry_point, str):
        return load_env_creator(spec.entry_point)
    return spec.entry_point


def _call_with_render_mode(constructor: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Make an env with `render_mode="rgb_array"`, or without it if the constructor does not take that."""
    with_render_mode = arguments | {"render_mode": "rgb_array"}
    if "render_mode" in parameters(constructor):
        return constructor(**with_render_mode)
    if takes_any_keyword(constructor):
        # Its **kwargs may go on to something that takes no render mode, which only trying can show.
        try:
            return constructor(**with_render_mode)
        except TypeError as error:
            if "render_mode" not in str(error):
                raise
    return constructor(**arguments)


def locate_source(source: Any) -> Any:
    """Return the spec, class or function that the `env` setting names. Anything but text is returned as it is.

    The text is one of:

        unity:PATH                  a scheme from SCHEMES, and what it takes
        module:name, file.py:name   a class or function
        envpool:ID                  an EnvPool task
        package:ID                  an id that a package registers when it is imported
        ID                          a registered id
    """
    if not isinstance(source, str):
        return source

    prefix, _, name = source.rpartition(":")
    if prefix:
        scheme, _, after_scheme = source.partition(":")
        if scheme in SCHEMES:
            make_source = resolve(SCHEMES[scheme])
            return make_source(after_scheme)
        if all(part.isidentifier() for part in name.split(".")):
            return _import_constructor(source)
        if prefix == "envpool":
            return EnvPoolTask.named(name)
        # In a file's path alone, the colon is that of a Windows drive.
        if not source.endswith(".py"):
            # This imports the package or file, which registers the id.
            resolve(f"{prefix}:__name__")

    if source.endswith(".py"):
        raise ConfigError(f"Say which class or function in the file makes the env, as in {source}:MyEnv.")
    return find_registered(name)


def _import_constructor(reference: str) -> Any:
    constructor = resolve(reference)
    if not callable(constructor):
        raise ConfigError(f"{reference} is {brief(constructor)}. Name the env's class, or a function that makes it.")
    return constructor


def portable_source(source: Any) -> Any:
    """Check the `env` setting, and return it in a form that other processes can use.

    A bare id becomes its spec, since the script that registered it does not run in workers.
    """
    located = locate_source(source)
    if isinstance(source, str) and ":" in source:
        return source
    if isinstance(located, EnvSpec):
        return self_contained(located)
    return located


def with_env_defaults(config: Config) -> Config:
    """Return the config with the defaults that depend on the env filled in.

    An Atari game is evaluated to its end. A source whose copies are whole programs, as Unity's are, sets
    `one_per_worker = True`. Each worker then gets one copy, and the source's own `settle(config)` may change more.
    """
    if config.preset == "atari" and "max_steps" not in config.evaluation.model_fields_set:
        config = config.replace(evaluation={"max_steps": atari.MAX_GAME_STEPS})

    has_scheme = isinstance(config.env, str) and config.env.partition(":")[0] in SCHEMES
    source = locate_source(config.env) if has_scheme else config.env
    if getattr(source, "one_per_worker", False) is not True:
        return config

    settle_for_source = getattr(source, "settle", None)
    if settle_for_source is not None:
        config = settle_for_source(config)
    rollout = config.rollout
    envs = rollout.envs if "envs" in rollout.model_fields_set else max(rollout.workers, 1)
    # The run gets an object of its own, since it tells that where its folder is.
    own_source = copy.copy(source) if hasattr(source, "run_dir") else source
    return config.replace(env=own_source, rollout={"envs": envs})
