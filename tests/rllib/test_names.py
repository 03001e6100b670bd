"""RLlib's constants have its values, and what is lacking says so by name."""

import ast
import typing

import pytest
from rllib import installed
from rllib.kit import Pair, output_of, small, train

import rollscope.rllib as front
from rollscope.rllib import NotSupportedError
from rollscope.rllib.config.keys import ALL_DEFAULTS, RENAMED
from rollscope.rllib.data import constants
from rollscope.rllib.launch.aliases import AliasModule


@pytest.mark.slow
def test_every_constant_has_the_installed_rllibs_value():
    theirs = {(module, name): value for module, name, value in installed.constants()}

    ours = {(module, name): getattr(AliasModule(module), name) for module, name in theirs}

    assert ours == theirs and len(theirs) > 200


def test_every_result_key_is_known_without_ray():
    keys = installed.literals(installed.statements("utils/metrics/__init__.py"))

    assert {name: constants.CONSTANTS.get(name) for name in keys} == keys


@pytest.mark.parametrize(
    ("file", "name"),
    [("core/columns.py", "Columns"), ("policy/sample_batch.py", "SampleBatch")],
)
def test_column_names_are_the_installed_rllibs(file, name):
    theirs = installed.literals(installed.class_body(file, name))

    assert {key: getattr(getattr(front, name), key) for key in theirs} == theirs


def test_model_defaults_are_the_installed_rllibs():
    assignments = (each for each in installed.statements("models/catalog.py") if isinstance(each, ast.AnnAssign))
    table = next(each.value for each in assignments if each.target.id == "MODEL_DEFAULTS")
    # The only names in it stand for a setting that is deprecated.
    values = [-1 if isinstance(each, ast.Name) else ast.literal_eval(each) for each in table.values]

    assert dict(zip(map(ast.literal_eval, table.keys), values, strict=True)) == front.MODEL_DEFAULTS
    assert front.PPOConfig().model["vf_share_layers"] is False


def test_every_setting_of_the_installed_rllibs_builders_is_known():
    builders = "environment env_runners learners training multi_agent evaluation reporting resources debugging "
    builders += "fault_tolerance checkpointing experimental offline_data rl_module framework"
    methods = installed.methods("algorithms/algorithm_config.py", "AlgorithmConfig")
    arguments = [methods[name].args for name in builders.split()]

    names = {each.arg for given in arguments for each in (*given.args[1:], *given.kwonlyargs)}

    assert {RENAMED.get(name, name) for name in names} - ALL_DEFAULTS.keys() == set()


def test_a_stop_condition_can_be_keyed_by_the_iterations_timer():
    metrics = AliasModule("ray.rllib.utils.metrics")

    result = train(small(new=True))[1][0]

    assert 0 < result[metrics.TIMERS][metrics.TRAINING_ITERATION_TIMER] <= result["time_this_iter_s"]


@pytest.mark.parametrize("use", [str, bool, hash, lambda value: value["lr"], lambda value: value.copy()])
def test_an_unknown_constant_can_be_imported_and_not_used(use):
    value = AliasModule("ray.rllib.utils.metrics").NO_SUCH_KEY

    with pytest.raises(NotSupportedError, match=r"metrics\.NO_SUCH_KEY"):
        use(value)


def test_a_config_can_hold_the_stand_in_for_ppos_own_learner():
    learner = AliasModule("ray.rllib.algorithms.ppo.torch.ppo_torch_learner").PPOTorchLearner

    result = train(small(new=True).training(learner_class=learner))[1][0]

    assert result["training_iteration"] == 1


def test_the_registry_of_algorithms_holds_ppo():
    assert AliasModule("ray.rllib.algorithms.registry").ALGORITHMS["PPO"]()[0] is front.PPO


def test_the_typing_module_hands_out_pythons_own_names():
    module = AliasModule("ray.rllib.utils.typing")

    assert typing.get_origin(module.Dict[str, module.TensorType]) is dict
    assert module.Optional is typing.Optional and module.TYPE_CHECKING is False


@pytest.mark.parametrize(
    ("owner", "member"),
    [
        ("RLModuleSpec", "as_multi_rl_module_spec"),
        ("MultiRLModuleSpec", "add_modules"),
        ("ModelCatalog", "get_action_dist"),
        ("PPOConfig", "build_learner"),
        ("Policy", "from_state"),
        ("SampleBatch", "timeslices"),
        ("MetricsLogger", "tensors_to_numpy"),
        ("SingleAgentEpisode", "from_state"),
    ],
)
def test_a_lacking_member_of_a_class_is_named(owner, member):
    assert not hasattr(getattr(front, owner), member)
    with pytest.raises(NotSupportedError, match=rf"does not support \w+\.{member}"):
        getattr(getattr(front, owner), member)


def test_a_lacking_member_of_an_object_is_named():
    algorithm = train(small(), 0)[0]
    objects = [algorithm, algorithm.config, algorithm.workers, algorithm.env_runner.async_env, algorithm.metrics]

    for each in [*objects, algorithm.get_policy(), algorithm.get_module(), front.RLModuleSpec(), front.SampleBatch()]:
        with pytest.raises(NotSupportedError, match=r"does not support \w+\.some_member"):
            each.some_member()
    with pytest.raises(NotSupportedError, match=r"MultiAgentEnv\.to_base_env"):
        Pair().to_base_env()


def test_tensorflow_is_false_and_names_itself_when_it_is_used():
    _, tf, _ = front.try_import_tf()

    assert not tf
    with pytest.raises(NotSupportedError, match=r"TensorFlow.*'random'.*TorchModelV2"):
        tf.random.set_seed(0)


@pytest.mark.slow
def test_a_bare_import_of_ray_gives_tune_in_a_workers_hook(tmp_path):
    (tmp_path / "program.py").write_text("""
import json
import ray
from ray.rllib.algorithms.ppo import PPOConfig

def note(*, episode, **kwargs):
    episode.custom_metrics.update(ray.tune.utils.flatten_dict({"a": {"b": 3}}))

config = PPOConfig().environment("CartPole-v1").rollouts(num_rollout_workers=1).callbacks(on_episode_end=note)
result = config.training(train_batch_size=200, num_epochs=1).build().train()
print(json.dumps({"mean": result["custom_metrics"]["a/b_mean"]}))
""")

    assert output_of("program.py") == {"mean": 3}
