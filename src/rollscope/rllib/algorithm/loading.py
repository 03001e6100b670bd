"""From a checkpoint back to the classes, the config and the policies that wrote it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rollscope.errors import CheckpointError
from rollscope.policies.base import Policy
from rollscope.policies.kinds import restore_policy
from rollscope.rllib.algorithm import stored_connectors
from rollscope.rllib.algorithm.checkpoints import StoredCheckpoint, opened
from rollscope.rllib.config.algorithm_config import AlgorithmConfig
from rollscope.rllib.config.keys import FIRST_FORMAT, HOOK_SETTINGS, RENAMED
from rollscope.rllib.config.off_policy_configs import config_class_for
from rollscope.rllib.config.serialization import recall_settings
from rollscope.rllib.config.translation import TranslatedConfig, translate
from rollscope.rllib.connectors.pipelines import EnvToModulePipeline, ModuleInputs, ModuleToEnvPipeline
from rollscope.rllib.data.specs import PolicySpec
from rollscope.rllib.data.unsupported import NotSupportedError
from rollscope.rllib.envs.creators import find_creator
from rollscope.rllib.envs.gymnasium_ids import newest_version
from rollscope.rllib.models.connectors import FlattenObservations
from rollscope.rllib.models.learned_policy import LearnedPolicy
from rollscope.spaces import Spaces, from_json
from rollscope.storage.checkpoints import Checkpoint
from rollscope.utils.serialization import CodeFinder, no_code

_CURE = "Define it before loading, or build the algorithm from its config and call restore(path)."
# Without these the envs can still be made, though training would not go on as it did.
_BESIDE_THE_ENV = {"callbacks_class", *HOOK_SETTINGS, "custom_evaluation_function", "evaluation_config", "algorithm"}
# The settings, and the config's own class, whose code can shape a network.
_OF_NETWORKS = {
    "model",
    "model_config",
    "rl_module_spec",
    "policies",
    "algorithm_config_overrides_per_module",
    "config",
}


@dataclass(frozen=True)
class Recalled:
    """A checkpoint's config, and its algorithm class if that was the program's own."""

    config: AlgorithmConfig
    algorithm_class: Any
    # If this process lacks code that sampling needs: the message that says so.
    cannot_sample: str


def recall(
    stored: StoredCheckpoint, changes: Mapping[str, Any], algorithm_class: Any = None, *, networks_only: bool = False
) -> Recalled:
    """Rebuild a checkpoint's config. `changes` and `algorithm_class` replace what was saved.

    The checkpoint may be a stranger's, so only code of the user's project and of installed packages is imported.
    """
    users_own = Checkpoint(stored.files).code_finder(trust_code=False)

    def finder_for(setting: str) -> CodeFinder:
        return no_code if networks_only and setting not in _OF_NETWORKS else users_own

    saved_classes = stored.described.get("classes", {})
    if algorithm_class:
        saved_classes = {name: each for name, each in saved_classes.items() if name != "algorithm"}
    classes, lost_classes = recall_settings(saved_classes, finder_for)
    settings, lost = recall_settings(stored.described["config"], finder_for)
    config = classes.get("config", config_class_for(settings)).from_dict(settings).update_from_dict(changes)
    if stored.is_first_format:
        config[FIRST_FORMAT] = True
    replaced = {"logger_creator", *(RENAMED.get(name, name) for name in changes)}
    lost = {name: label for name, label in (lost | lost_classes).items() if name not in replaced}
    for name in lost.keys() & {"model", "model_config", "rl_module_spec"}:
        raise CheckpointError(f"The checkpoint's {name} uses {lost[name]}, which this program lacks. {_CURE}")
    if isinstance(config.env, str) and not _finds_env(config):
        lost["env"] = f"the name {config.env!r}"
    if lost.keys() - _BESIDE_THE_ENV:
        _drop_env(config, stored)
    return Recalled(config, algorithm_class or classes.get("algorithm"), _reason(lost))


def _finds_env(config: AlgorithmConfig) -> bool:
    try:
        find_creator(config.env)
    except NotSupportedError:
        if not config[FIRST_FORMAT]:
            return False
        # Such a run was trained on the newest version of a retired id.
        config.env = newest_version(config.env.rpartition(":")[2]).id
    except (ValueError, ImportError):
        return False
    return True


def _reason(lost: Mapping[str, str]) -> str:
    """Return why an algorithm cannot sample, given what each lost setting lacks. It is empty if none is lost."""
    if not lost:
        return ""
    name, label = next(iter(lost.items()))
    reason = f"This algorithm can only compute actions: its {name} uses {label}, which this program lacks. {_CURE}"
    if label.startswith("the secret"):
        return f"{reason} Or pass {name}=... to from_checkpoint."
    if name == "callbacks_class":
        return f"{reason} To go on without callbacks, pass callbacks=[] to from_checkpoint."
    return reason


def _drop_env(config: AlgorithmConfig, stored: StoredCheckpoint) -> None:
    """Leave a config with no env and no workers, and with the policies and spaces that have weights."""
    saved = Checkpoint(stored.files)
    listed = config.policies if isinstance(config.policies, Mapping) else {}
    config.policies = {}
    for name in saved.policy_ids:
        described = saved.describe(name)
        # A PolicySpec can be indexed like the tuple that it replaced, whose last item is the policy's own config.
        spec = listed.get(name)
        given = (spec[3] or {}) if spec else {}
        # A connector factory may need the env, or be missing, so the saved policy says what it did.
        flattens = stored.own_modules[name]["flattens"] if name in stored.own_modules else True
        connectors = {
            "env_to_module_connector": FlattenObservations if flattens else None,
            "observation_filter": "MeanStdFilter" if described["model"]["normalize_obs"] else "NoFilter",
        }
        config.policies[name] = PolicySpec(None, *_saved_spaces(saved, name), {**given, **connectors})
    config.update_from_dict({"env": None, "num_env_runners": 0, "evaluation_num_env_runners": 0})
    config.evaluation_interval = None
    config.policies_to_train = None
    config.env_to_module_connector = None
    config.learner_connector = None


def _saved_spaces(saved: Checkpoint, policy_id: str) -> Spaces:
    described = saved.describe(policy_id)
    return Spaces(from_json(described["observation_space"]), from_json(described["action_space"]))


def builds_other_networks(
    config: AlgorithmConfig, translated: TranslatedConfig, policies: Mapping[str, Policy], stored: StoredCheckpoint
) -> bool:
    """Say whether a running algorithm's policies are unlike those of `config`, which differs in its format alone."""
    other = translate(config, translated.stack)
    saved = Checkpoint(stored.files)
    for name in policies.keys() & set(saved.policy_ids):
        # The first format did not preprocess Atari games.
        seen = from_json(saved.describe(name)["observation_space"])
        if seen.shape != policies[name].spaces.observation.shape:
            return True
        if other.core.model_for(name).module != translated.core.model_for(name).module:
            return True
    return False


def load_policies(checkpoint: Any) -> tuple[dict[str, LearnedPolicy], str | None]:
    """Return a checkpoint's learned policies, with no env and no workers, and the id that the path names."""
    with opened(checkpoint) as stored:
        config = recall(stored, {"env": None}, algorithm_class=object, networks_only=True).config
        saved = Checkpoint(stored.files)
        _drop_env(config, stored)
        translated = translate(config, stored.stack)
        names = [saved.pick(stored.policy)] if stored.policy else saved.policy_ids
        cores = {name: restore_policy(saved.snapshot(name, model=translated.core.model_for(name))) for name in names}
    policies = {}
    for name, core in cores.items():
        surroundings = translated.surroundings_of(
            core.spaces, has_connectors=stored_connectors.exist(stored.connectors)
        )
        settings = translated.policy_configs[name].config.to_dict()
        policies[name] = LearnedPolicy(core, settings, surroundings=surroundings)
    return policies, stored.policy


def load_env_to_module(checkpoint: Any) -> EnvToModulePipeline:
    """Return the pipeline that makes batches for a checkpoint's modules. It needs no env."""
    with opened(checkpoint) as stored:
        saved = Checkpoint(stored.files)
        chain = stored_connectors.recall_chain(stored.connectors, saved.code_finder(trust_code=False))
        own = stored.own_modules
        filtered = [name for name in saved.policy_ids if name in own and saved.describe(name)["model"]["normalize_obs"]]
        policies = load_policies(stored.folder)[0] if filtered else {}
        modules = {
            name: ModuleInputs(
                _saved_spaces(saved, name),
                flattens=name in own and own[name]["flattens"],
                standardizer=policies[name].core if name in filtered else None,
            )
            for name in saved.policy_ids
        }
    return EnvToModulePipeline(modules=modules, chain=chain)


def load_module_to_env(checkpoint: Any) -> ModuleToEnvPipeline:
    """Return the pipeline that turns the outputs of a checkpoint's modules into actions."""
    with opened(checkpoint) as stored:
        saved = Checkpoint(stored.files)
        modules = {name: ModuleInputs(_saved_spaces(saved, name)) for name in saved.policy_ids}
    described = {name: stored.described["config"][name] for name in ("normalize_actions", "clip_actions")}
    settings, _ = recall_settings(described, lambda setting: no_code)
    return ModuleToEnvPipeline(modules=modules, **settings)
