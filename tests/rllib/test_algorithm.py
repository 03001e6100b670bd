"""The algorithm's own members: evaluation, worker groups, acting and checkpoints."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from rllib.kit import Pair, Steps, result_of, small, train
from toys import frames

import rollscope as rs
from rollscope.rllib import PPO, Algorithm, DefaultCallbacks, NotSupportedError, Policy, RLModule, collect_metrics
from rollscope.rllib.config import serialization


def same(one, other):
    return one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_evaluation_plays_exactly_its_episodes_in_its_own_envs(workers):
    config = small().env_runners(num_envs_per_env_runner=2)
    changes = {"env_config": {"pay": 2.0}, "explore": False}
    config.evaluation(
        evaluation_interval=1, evaluation_duration=5, evaluation_num_workers=workers, evaluation_config=changes
    )
    algorithm = config.build()

    result, again = algorithm.train(), algorithm.evaluate()

    assert result["evaluation"]["hist_stats"]["episode_reward"] == [12.0] * 5
    assert (result["episode_reward_mean"], result["timesteps_total"]) == (6.0, 6)
    assert again["evaluation"]["episodes_this_iter"] == again["env_runners"]["num_episodes"] == 5
    taken = [env for envs in algorithm.eval_env_runner_group.foreach_env(lambda env: env.taken) for env in envs]
    greedy = [algorithm.compute_single_action(np.array([t]), explore=False) for t in range(3)]
    assert sum(map(len, taken)) == 30 and all(each == greedy * (len(each) // 3) for each in taken)
    algorithm.stop()


@pytest.mark.parametrize(
    "function",
    [
        lambda: {"mine": 4},
        lambda trainer: {"mine": 4},
        lambda a, group: {"mine": 4},
        lambda a, group: ({"mine": 4}, 0, 0),
    ],
)
@pytest.mark.parametrize("new", [False, True])
def test_custom_evaluation_of_each_era_reaches_the_result(function, new):
    config = small(new=new).evaluation(evaluation_interval=1, custom_evaluation_function=function)

    assert result_of(config)["evaluation"] == {"mine": 4}


def test_early_programs_find_evaluation_figures_and_settings_where_they_were():
    def on_evaluate_end(algorithm, evaluation_metrics, **_):
        inner = evaluation_metrics["evaluation"]
        inner["scaled"] = inner["episode_reward_mean"] * algorithm.config["evaluation_config"]["env_config"]["pay"]

    config = small(pay=2.0).evaluation(evaluation_interval=1).callbacks(on_evaluate_end=on_evaluate_end)

    assert result_of(config)["evaluation"]["scaled"] == 24


@pytest.mark.slow
def test_custom_evaluation_drives_remote_workers():
    def evaluate(trainer, workers):
        for worker, pay in zip(workers.remote_workers(), (1.0, 3.0), strict=True):
            worker.foreach_env.remote(lambda env, pay=pay: setattr(env, "pay", pay))
        batches = workers.foreach_worker(lambda worker: worker.sample(), local_worker=False)
        return collect_metrics(remote_workers=workers.remote_workers()) | {"last": batches[1]["rewards"].tolist()}

    config = (
        small().rollouts().evaluation(evaluation_interval=1, evaluation_num_workers=2, custom_eval_function=evaluate)
    )

    evaluation = result_of(config)["evaluation"]

    assert (evaluation["episode_reward_mean"], evaluation["last"]) == (12.0, [3, 6, 9])


@pytest.mark.slow
def test_episodes_come_back_from_remote_runners():
    def evaluate(algorithm, runners):
        played = runners.foreach_env_runner(
            lambda runner: (runner.sample(num_episodes=2), runner.get_metrics()), local_env_runner=False
        )
        algorithm.metrics.aggregate([metrics for _, metrics in played], key=("evaluation", "env_runners"))
        return {"returns": [episode.get_return() for episode in played[0][0]]}, 8, 12

    config = small(Pair, new=True)
    config.evaluation(evaluation_interval=1, evaluation_num_env_runners=1, custom_evaluation_function=evaluate)

    evaluation = result_of(config)["evaluation"]

    assert evaluation["returns"] == [8.0, 8.0] and evaluation["env_runners"]["num_env_steps_sampled"] == 8


def test_record_env_films_evaluation_episodes(tmp_path):
    changes = {"record_env": str(tmp_path / "films")}

    train(small().evaluation(evaluation_interval=1, evaluation_num_episodes=2, evaluation_config=changes))

    films = [[frame.mean() for frame in frames(path)] for path in (tmp_path / "films").glob("*.mp4")]
    assert films == [pytest.approx([0, 40, 80, 120], abs=4)] * 2


@pytest.mark.slow
def test_worker_group_members_in_a_hook():
    class Look(DefaultCallbacks):
        def on_train_result(self, *, algorithm, result, **_):
            group = algorithm.workers
            assert group is algorithm.env_runner_group and group.local_worker() is group.local_env_runner
            algorithm.set_weights({"default_policy": {"value_head.bias": np.array([5.0])}})
            group.sync_weights()
            result["biases"] = group.foreach_worker(lambda w: w.get_policy().get_weights()["value_head.bias"][0])
            result["indices"] = group.foreach_env_runner(lambda runner: runner.worker_index)
            result["envs"] = group.foreach_env(lambda env: (env.context.worker_index, env.context.num_workers))
            result["own"] = (
                len(group.remote_workers()),
                algorithm.config["num_workers"],
                Path(algorithm.logdir).is_dir(),
            )

    result = result_of(small(Steps, Look, workers=2))

    assert (result["biases"], result["indices"]) == ([5, 5, 5], [0, 1, 2])
    assert (result["envs"], result["own"]) == ([[], [(1, 2)], [(2, 2)]], (2, 2, True))


def test_sampling_by_hand_leaves_training_intact():
    algorithm = small(batch=4, new=False).build()
    algorithm.train()

    assert algorithm.workers.local_worker().sample()["t"].tolist() == [0, 1, 2, 0]
    assert set(algorithm.train()["env_runners"]["hist_stats"]["episode_lengths"]) == {3}
    algorithm.stop()


def test_algorithm_maps_actions_onto_bounds_and_the_policy_does_not():
    space = gymnasium.spaces.Dict(push=gymnasium.spaces.Box(10, 20, (2,)), gear=gymnasium.spaces.Discrete(3, start=1))
    algorithm, _ = train(small(actions=space))

    action = algorithm.compute_single_action(np.zeros(1), explore=False)
    raw = algorithm.get_policy().compute_single_action(np.zeros(1), explore=False)[0]

    assert space.contains(action) and action["gear"] == raw["gear"]
    np.testing.assert_allclose(action["push"], 15 + 5 * raw["push"], rtol=1e-6)


def test_module_agrees_with_the_policy():
    algorithm, _ = train(small(new=True))
    module, obs = algorithm.get_module(), torch.tensor([[1.0], [-3.0]])

    logits = module.forward_inference({"obs": obs})["action_dist_inputs"]
    distribution = module.get_inference_action_dist_cls().from_logits(logits)

    _, _, extra = algorithm.get_policy().compute_actions(obs.numpy())
    np.testing.assert_allclose(logits, extra["action_dist_inputs"])
    np.testing.assert_allclose(module.compute_values({"obs": obs}), extra["vf_preds"])
    assert distribution.to_deterministic().sample().tolist() == logits.argmax(1).tolist()
    np.testing.assert_allclose(distribution.logp(torch.tensor([0, 0])), logits.log_softmax(1)[:, 0], rtol=1e-5)


@pytest.mark.parametrize(
    "form", [lambda s: s, str, lambda s: s.checkpoint, lambda s: f"{s}/checkpoint-2", lambda s: "saves"]
)
def test_restore_takes_each_eras_form_of_path(form):
    loaded = []
    first = small().rollouts().build()
    for _ in range(2):
        first.train()
        saved = first.save("saves")
    second = (
        small()
        .debugging(seed=1)
        .callbacks(on_checkpoint_loaded=lambda algorithm: loaded.append(algorithm.iteration))
        .build()
    )

    second.restore(form(saved))

    assert same(first.get_policy().get_weights(), second.get_policy().get_weights()) and loaded == [2]
    result = second.train()
    assert (result["training_iteration"], result["timesteps_total"]) == (3, 18)
    first.stop(), second.stop()


@pytest.fixture
def saved_pair(tmp_path):
    config = small(Pair, batch=4).multi_agent(policies={"p", "q"}, policy_mapping_fn=lambda a, *_: "pq"[a == "b"])
    algorithm = config.build()
    algorithm.train()
    algorithm.save_to_path(tmp_path / "saved")
    algorithm.train()
    yield algorithm, algorithm.save_to_path(tmp_path / "saved")
    algorithm.stop()


def test_from_checkpoint_finds_lambdas_without_any_pickle(saved_pair):
    first, path = saved_pair

    second = Algorithm.from_checkpoint(path)

    assert {file.suffix for file in Path(path).rglob("*.*")} == {".json", ".safetensors", ".txt"}
    assert isinstance(second, PPO) and same(first.get_weights()["q"], second.get_weights()["q"])
    assert second.train()["policy_reward_mean"] == {"p": 4.0, "q": 4.0} and second.iteration == 3
    second.stop()


def test_checkpoint_whose_code_is_missing_still_acts_and_says_why_it_cannot_train(saved_pair, monkeypatch):
    first, path = saved_pair
    monkeypatch.setattr(serialization, "_SEEN", {})

    second = Algorithm.from_checkpoint(path)

    assert same(first.get_weights()["p"], second.get_weights()["p"])
    with pytest.raises(rs.ConfigError, match=r"policy_mapping_fn uses .*lambda"):
        second.train()
    second.stop()


def test_one_policy_loads_by_rllibs_inner_paths_and_natively(saved_pair):
    algorithm, path = saved_pair
    weights = algorithm.get_weights()

    assert same(Policy.from_checkpoint(f"{path}/policies/q").get_weights(), weights["q"])
    assert same(RLModule.from_checkpoint(f"{path}/learner_group/learner/rl_module")["p"].get_state(), weights["p"])
    assert np.array_equal(rs.load_policy(path, "q").get_weights()["value_head.bias"], weights["q"]["value_head.bias"])
    algorithm.restore_from_path(
        f"{path}/learner_group/learner/rl_module/q", component="learner_group/learner/rl_module/p"
    )
    assert same(algorithm.get_weights()["p"], weights["q"])


def test_missing_and_foreign_checkpoints_are_explained(tmp_path):
    with pytest.raises(rs.CheckpointError, match="no checkpoint at"):
        Algorithm.from_checkpoint(tmp_path / "nothing")
    (tmp_path / "algorithm_state.pkl").touch()
    with pytest.raises(rs.CheckpointError, match="saved by RLlib itself"):
        Algorithm.from_checkpoint(tmp_path)


def test_adding_a_policy_and_overriding_the_training_step_are_refused():
    class Own(PPO):
        def training_step(self):
            return {}

    with pytest.raises(NotSupportedError, match="add_policy"):
        train(small(), 0)[0].add_policy("new")
    with pytest.raises(NotSupportedError, match="training_step"):
        Own(small())
