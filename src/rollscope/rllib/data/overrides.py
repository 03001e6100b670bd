"""Overrides of methods that RLlib would call and rollscope does not. Each is refused by name."""

from collections.abc import Iterable
from typing import Any

from rollscope.rllib.data.api_stack import is_early
from rollscope.rllib.data.unsupported import is_ours, refuse

_IN_CALLBACKS = "Use callbacks, which can edit every batch, or override step."
_IN_SETTINGS = "Give the setting itself, in the config's __init__ or validate."
_IN_CHECKPOINTS = "Write and read your own files in overrides of save_checkpoint and load_checkpoint."
_IN_WRAPPER = "Do that work in an env wrapper, or in on_postprocess_trajectory."

# By the way forward: the methods of `AlgorithmConfig`.
CONFIG_METHODS = {
    _IN_WRAPPER: "build_env_to_module_connector build_learner_connector build_module_to_env_connector",
    "Edit advantages in on_postprocess_trajectory, or add a loss in a TorchModelV2's custom_loss.": (
        "build_learner build_learner_group learner_class"
    ),
    _IN_SETTINGS: """
        _enable_new_api_stack _model_config_auto_includes _translate_special_keys get_config_for_module
        get_marl_module_spec get_multi_agent_setup get_multi_rl_module_spec get_rl_module_spec
        get_rollout_fragment_length get_torch_compile_worker_config is_atari is_multi_agent is_offline is_online
        model_config rl_module_spec train_batch_size_per_learner uses_new_env_runners
        """,
    "Make the check in validate.": """
        _check_if_correct_nn_framework_installed _resolve_tf_settings _validate_callbacks_settings
        _validate_env_runner_settings _validate_evaluation_settings _validate_framework_settings
        _validate_input_settings _validate_multi_agent_settings _validate_new_api_stack_settings
        _validate_offline_settings _validate_resources_settings _validate_to_be_deprecated_settings _value_error
        validate_train_batch_size_vs_rollout_fragment_length
        """,
    _IN_CHECKPOINTS: "_serialize_dict from_state get_state serialize",
}

# The same for `Algorithm`.
ALGORITHM_METHODS = {
    _IN_CALLBACKS: """
        _compile_iteration_results _compile_iteration_results_old_api_stack _create_local_replay_buffer_if_necessary
        _make_on_env_runners_recreated_callbacks _policy_class _remote_worker_ids_for_metrics
        _run_one_training_iteration _run_one_training_iteration_and_evaluation_in_parallel
        _run_one_training_iteration_old_api_stack _set_up_metrics _sync_filters_if_needed
        _training_step_old_api_stack execution_plan get_auto_filled_metrics get_default_policy_class get_policy_class
        restore_env_runners restore_workers training_iteration training_step
        """,
    "Override evaluate, or set custom_evaluation_function.": """
        _before_evaluate _evaluate_offline_on_local_runner _evaluate_offline_with_fixed_duration
        _evaluate_on_local_env_runner _evaluate_with_auto_duration _evaluate_with_custom_eval_function
        _evaluate_with_fixed_duration _maybe_wait_for_eval_env_runner_recovery _run_offline_evaluation_old_api_stack
        _run_one_evaluation _run_one_offline_evaluation _should_create_evaluation_env_runners
        _should_create_offline_evaluation_runners evaluate_offline restore_offline_eval_runners
        """,
    _IN_CHECKPOINTS: """
        __getstate__ __setstate__ _checkpoint_info_to_algorithm_state from_state get_checkpointable_components
        get_ctor_args_and_kwargs get_metadata get_state restore_from_path set_state
        """,
    "Override get_default_config, or check the settings in the config's validate.": (
        "_default_config merge_algorithm_configs validate_config"
    ),
    "Register a function that makes and checks the env.": "_get_env_id_and_creator validate_env",
}
# Later releases leave these names free for a program's own use.
_EARLY_ALGORITHM_METHODS = {
    _IN_CALLBACKS: "_evaluate _init _make_workers _policy _setup _stop _train collect_metrics step_attempt",
    _IN_CHECKPOINTS: "_restore _save",
}
# Only Tune would call these.
TRIAL_METHODS = {
    _IN_CALLBACKS: "train_buffered",
    _IN_CHECKPOINTS: "restore save",
}

# What RLlib runs, or reads, to sample and learn with a policy.
POLICY_MEMBERS = frozenset(
    """
    _entropy_coeff_schedule _lr_schedule _optimizers _value action_distribution_fn action_sampler_fn apply_gradients
    compute_actions compute_actions_from_input_dict compute_gradients dist_class exploration extra_action_out
    extra_grad_process get_initial_state learn_on_batch learn_on_loaded_batch load_batch_into_buffer loss model
    on_global_var_update postprocess_trajectory stats_fn update_kl
    """.split()  # noqa: SIM905
)
# What RLlib calls on a hand-written policy that is trained, and on any hand-written policy.
_LEARNING_METHODS = ("learn_on_batch", "learn_on_loaded_batch", "load_batch_into_buffer")
_SAMPLING_METHODS = ("postprocess_trajectory", "on_global_var_update")


def is_overridden(owner: object, name: str) -> bool:
    """Say whether a program has supplied a member: in a subclass, on the object, or by patching our class."""
    # An object's own attributes hold settings of the same names as some properties.
    on_object = vars(owner).get(name)
    if callable(on_object) and not isinstance(on_object, type):
        return True
    holder = next((base for base in type(owner).__mro__[:-1] if name in vars(base)), None)
    if holder is None:
        return False
    member = vars(holder)[name]
    code = getattr(member, "fget", member)
    return not (is_ours(holder) and getattr(code, "__module__", "").startswith("rollscope."))


def refuse_overrides(owner: object, methods: dict[str, str]) -> None:
    """Refuse the first of some methods that a program has supplied."""
    for cure, names in methods.items():
        for name in names.split():
            if is_overridden(owner, name):
                refuse(f"overriding {name} (in {type(owner).__name__})", cure)


def check_algorithm(algorithm: object, *, under_tune: bool) -> None:
    """Refuse an algorithm that has a method which would never be called."""
    refuse_overrides(algorithm, ALGORITHM_METHODS)
    if is_early():
        refuse_overrides(algorithm, _EARLY_ALGORITHM_METHODS)
    if under_tune:
        refuse_overrides(algorithm, TRIAL_METHODS)


def check_fixed_policy(kind: type, policy_id: str, *, is_trained: bool) -> None:
    """Refuse a hand-written policy that would learn, or see its batches, in RLlib."""
    for name in _doing_work(kind, _LEARNING_METHODS if is_trained else ()):
        refuse(
            f"a hand-written policy that learns ({kind.__name__}.{name})",
            f"To have it only act, leave {policy_id!r} out of policies_to_train.",
        )
    for name in _doing_work(kind, _SAMPLING_METHODS):
        refuse(
            f"overriding {name} (in {kind.__name__})",
            "Callbacks see its batches in on_postprocess_trajectory, and compute_actions gets the timestep.",
        )


def _doing_work(kind: type, names: Iterable[str]) -> list[str]:
    """Return the methods that a program defines, but for those that only return a constant or call their base."""
    working = []
    for name in names:
        method: Any = getattr(kind, name, None)
        if method is None or getattr(method, "__module__", "").startswith("rollscope."):
            continue
        if not hasattr(method, "__code__") or set(method.__code__.co_names) - {"super", name}:
            working.append(name)
    return working
