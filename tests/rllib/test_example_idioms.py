"""Habits that programs take from RLlib's examples."""

import pytest
from rllib.kit import result_of, small, train

from rollscope.rllib import NotSupportedError, TorchModelV2, ViewRequirement


@pytest.mark.slow
def test_an_evaluation_function_may_set_its_envs_in_a_generator():
    def evaluate(algorithm, group):
        group.foreach_env_runner(lambda runner: (setattr(env, "length", 7) for env in runner.env.envs))
        ((episode,),) = group.foreach_env_runner(lambda runner: runner.sample(), local_env_runner=False)
        return {"length": len(episode)}, 7, 7

    settings = {"evaluation_interval": 1, "evaluation_num_env_runners": 1, "custom_evaluation_function": evaluate}

    assert result_of(small(new=True).evaluation(**settings))["evaluation"]["length"] == 7


def test_the_class_in_logger_config_gets_each_result_and_is_closed_once():
    calls = []

    class Printer:
        def __init__(self, config, logdir):
            calls.append(config["logger_config"]["prefix"])

        def on_result(self, result):
            calls.append(result["training_iteration"])

        def close(self):
            calls.append("closed")

    train(small().debugging(logger_config={"type": Printer, "prefix": "ABC"}), 2)[0].stop()

    assert calls == ["ABC", 1, 2, "closed"]


def test_a_model_inside_an_lstm_need_not_derive_from_module():
    class Doubling(TorchModelV2):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.num_outputs = 1
            self.view_requirements["prev_actions"] = ViewRequirement("actions", self.action_space, shift=-1)

        def forward(self, input_dict, state, seq_lens):
            return 2 * input_dict["obs_flat"], []

    config = small(new=False).training(model={"custom_model": Doubling, "use_lstm": True, "lstm_cell_size": 5})

    algorithm, (result,) = train(config)

    assert [len(part) for part in algorithm.get_policy().get_initial_state()] == [5, 5]
    assert result["env_runners"]["episode_reward_mean"] == 6


def test_a_view_of_several_past_steps_is_refused():
    with pytest.raises(NotSupportedError, match="'obs' with shift='-3:0'"):
        ViewRequirement("obs", shift="-3:0")
