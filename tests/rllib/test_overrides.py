"""An override or patch that RLlib would follow is followed, or refused by name."""

import pytest
from rllib import installed
from rllib.kit import Pair, Steps, small, train

import rollscope as rs
from rollscope.errors import ConfigError
from rollscope.rllib import (
    PPO,
    Algorithm,
    ModelCatalog,
    NotSupportedError,
    Policy,
    PolicySpec,
    PPOConfig,
    RLModuleSpec,
    RolloutWorker,
)
from rollscope.rllib.config.keys import ALL_DEFAULTS, RENAMED
from rollscope.rllib.data import overrides
from rollscope.rllib.launch.aliases import AliasModule


def config_with(**members):
    return type("OwnConfig", (PPOConfig,), members)().update_from_dict(small(new=True).to_dict())


def listed(*tables):
    return {name for table in tables for names in table.values() for name in names.split()}


@pytest.mark.slow
def test_each_method_of_the_installed_rllib_is_offered_or_its_override_is_refused():
    algorithm = {*installed.methods("algorithms/algorithm.py", "Algorithm")}
    algorithm |= {*installed.methods("algorithms/ppo/ppo.py", "PPO")}
    config = {*installed.methods("algorithms/algorithm_config.py", "AlgorithmConfig")}
    config |= {*installed.methods("algorithms/ppo/ppo.py", "PPOConfig")}
    never_called_in_training = {"_export_model", "_record_usage", "resource_help", "pop"}
    never_called_in_training |= {"DEFAULT_POLICY_MAPPING_FN", "DEFAULT_AGENT_TO_MODULE_MAPPING_FN"}

    unknown = algorithm - {*dir(PPO), *listed(overrides.ALGORITHM_METHODS, overrides.TRIAL_METHODS)}
    unknown |= config - {*dir(PPOConfig), *listed(overrides.CONFIG_METHODS), *ALL_DEFAULTS, *RENAMED}

    assert unknown <= never_called_in_training


@pytest.mark.parametrize("name", ["build_learner_connector", "get_multi_agent_setup", "get_rollout_fragment_length"])
def test_a_configs_method_that_is_never_called_is_refused(name):
    with pytest.raises(NotSupportedError, match=rf"overriding {name} \(in OwnConfig\)"):
        config_with(**{name: lambda self: None}).build()


def test_a_configs_own_module_and_learner_are_checked():
    with pytest.raises(ConfigError, match="dict, which should derive from RLModule"):
        config_with(get_default_rl_module_spec=lambda self: RLModuleSpec(module_class=dict)).build()
    with pytest.raises(NotSupportedError, match="the Learner dict"):
        config_with(get_default_learner_class=lambda self: dict).build()


class Narrow(PPOConfig):
    def get_default_rl_module_spec(self):
        return RLModuleSpec(model_config={"fcnet_hiddens": [3]})

    def validate(self):
        super().validate()
        self.train_batch_size = 9


class Counting(PPO):
    @classmethod
    def get_default_config(cls):
        return Narrow(cls)

    def evaluate(self):
        return super().evaluate() | {"round": self.iteration + 1}


@pytest.mark.parametrize("new", [True, None])
def test_overrides_are_followed_and_come_back_from_a_checkpoint(new):
    first = Counting(small(new=new).evaluation(evaluation_interval=1, evaluation_duration=1))
    first.train()
    first.stop()

    algorithm = Algorithm.from_checkpoint(first.save_to_path("saved"))
    result = algorithm.train()
    algorithm.stop()

    assert algorithm.get_weights()["default_policy"]["policy.0.weight"].shape == (3, 1)
    assert result["num_env_steps_sampled_lifetime"] == 18
    assert result["evaluation"]["round"] == 2 and result["evaluation"]["env_runners"]["episode_return_mean"] == 6


@pytest.mark.parametrize("name", ["_policy_class", "training_step", "validate_env", "get_state", "__getstate__"])
def test_an_algorithms_member_that_is_never_used_is_refused(name):
    with pytest.raises(NotSupportedError, match=rf"overriding {name} \(in Own\)"):
        type("Own", (PPO,), {name: Policy})(small())


def test_a_patch_to_the_algorithm_is_refused(monkeypatch):
    algorithm = small().build()
    algorithm.training_step = lambda: {}
    with pytest.raises(NotSupportedError, match="training_step"):
        algorithm.train()
    algorithm.stop()

    monkeypatch.setattr(PPO, "training_step", lambda self: {}, raising=False)
    with pytest.raises(NotSupportedError, match="training_step"):
        small().build()


def test_a_patch_to_code_that_training_goes_round_is_refused():
    module = AliasModule("ray.rllib.algorithms.ppo.ppo_torch_policy")
    policy = train(small(), 0)[0].get_policy()
    patches = [(module.PPOTorchPolicy, "loss"), (module, "compute_gae_for_sample_batch"), (policy, "loss")]

    for owner, name in [*patches, (RolloutWorker, "sample"), (ModelCatalog, "get_model_v2")]:
        with pytest.raises(NotSupportedError, match=rf"replacing \S*\.{name}\."):
            setattr(owner, name, lambda *args: None)


def test_a_patch_that_silences_a_message_is_let_be():
    module = AliasModule("ray.rllib.utils.deprecation")

    module.deprecation_warning = print

    assert module.deprecation_warning is print


def test_a_patch_to_another_algorithm_is_let_be():
    kind = AliasModule("ray.rllib.algorithms.sac.sac_torch_policy").SACTorchPolicy

    kind.loss = print

    assert kind.loss is print


class Tabular(Policy):
    def compute_actions(self, obs_batch, **kwargs):
        return [0] * len(obs_batch), [], {}

    def learn_on_batch(self, samples):
        self.seen = samples.count


def with_opponent(kind, trained):
    policies = {"a": PolicySpec(), "b": PolicySpec(kind)}
    return small(Pair).multi_agent(policies=policies, policy_mapping_fn=lambda agent: agent, policies_to_train=trained)


@pytest.mark.parametrize("trained", [None, ["a", "b"], lambda policy_id, batch=None: True])
def test_a_hand_written_policy_that_would_learn_is_refused(trained):
    with pytest.raises(NotSupportedError, match=r"Tabular\.learn_on_batch.*leave 'b' out of policies_to_train"):
        with_opponent(Tabular, trained).build()


def test_a_hand_written_policy_plays_unless_it_needs_its_batches():
    class Watching(Tabular):
        def postprocess_trajectory(self, batch, *others):
            self.seen = batch.count

    assert train(with_opponent(Tabular, ["a"]))[1][0]["policy_reward_mean"] == {"a": 4, "b": 4}
    with pytest.raises(NotSupportedError, match=r"postprocess_trajectory \(in Watching\)"):
        with_opponent(Watching, ["a"]).build()


@pytest.fixture
def built():
    algorithm = small().build()
    yield algorithm
    algorithm.stop()


def test_a_built_configs_new_evaluation_interval_is_followed(built):
    built.config["evaluation_interval"] = 1

    assert "evaluation" in built.train()


def test_a_change_to_a_built_config_that_rllib_ignores_is_pointed_out(built):
    with pytest.warns(rs.RollscopeWarning, match="no effect here or in RLlib"):
        built.config["gamma"] = 0.5


def test_a_change_to_a_built_config_that_only_rllib_follows_is_refused(built):
    with pytest.raises(NotSupportedError, match="changing train_batch_size"):
        built.config["train_batch_size"] = 12


def test_such_a_change_to_an_unfrozen_config_is_refused_at_the_next_iteration(built):
    built.train()
    built.config._is_frozen = False
    built.config.num_sgd_iter = 3

    with pytest.raises(NotSupportedError, match="changing num_epochs"):
        built.train()


def test_a_policys_kl_target_and_exploration_can_be_changed():
    algorithm = small(Steps, new=False, batch=30).training(lr=0.01, num_epochs=3).build()
    policy = algorithm.get_policy()

    policy.kl_target = 1e-12
    policy.config["explore"] = False
    algorithm.train()

    assert policy.kl_coeff == pytest.approx(0.2 * 1.5)
    taken = algorithm.env_runner.env.taken
    assert taken == taken[:3] * 10
    algorithm.stop()


def test_a_member_that_the_algorithm_lacks_is_named():
    algorithm, _ = train(small(new=True))

    with pytest.raises(AttributeError, match=r"does not support PPO\.local_replay_buffer"):
        algorithm.local_replay_buffer  # noqa: B018


def test_overriding_the_training_step_is_refused():
    class Own(PPO):
        def training_step(self):
            return {}

    with pytest.raises(NotSupportedError, match="training_step"):
        Own(small())
