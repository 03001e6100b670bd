"""The old API stack's members, each used in a running callback."""

import math

import gymnasium
import numpy as np
import pytest
from rllib.kit import Choice, Pair, Steps, chance_of_one, result_of, small, train

import rollscope as rs
from rollscope.rllib import DefaultCallbacks, MultiAgentBatch, compute_advantages


def seen(hook, look, config, iterations=1):
    """Return what `look` gives at each call of a hook."""
    values = []
    callback = type("Watcher", (DefaultCallbacks,), {hook: lambda self, **given: values.append(look(**given))})
    train(config.callbacks(callback), iterations)
    return values


def at(hook, look, env=Steps, **options):
    return seen(hook, lambda episode, **_: look(episode), small(env, new=False, **options))


@pytest.mark.parametrize(
    ("look", "expected"),
    [
        (lambda e: (e.length, e.total_env_steps, e.total_agent_steps, e.started), (2, 2, 2, True)),
        (lambda e: (e.total_reward, e.last_reward_for(), e.prev_reward_for()), (3.0, 2.0, 1.0)),
        (lambda e: dict(e.agent_rewards), {("agent0", "default_policy"): 3.0}),
        (lambda e: (e.get_agents(), e.policy_for(), e.env_id), (["agent0"], "default_policy", 0)),
        (lambda e: (e.last_info_for(), e.last_info_for("nobody")), ({"t": 2}, None)),
        (lambda e: (e.last_observation_for().tolist(), e.last_raw_obs_for().tolist()), ([2.0], [2.0])),
        (lambda e: (e._agent_to_last_info, e._last_infos), ({"agent0": {"t": 2}},) * 2),
        (lambda e: dict(e._agent_reward_history), {"agent0": [1.0, 2.0]}),
        (lambda e: list(e._policies), ["default_policy"]),
        (lambda e: (e.last_done_for(), e.custom_metrics, e.hist_data, e.media), (False, {}, {}, {})),
        (lambda e: e.last_action_for() == e.worker.env.taken[-1], True),
    ],
)
def test_member_at_the_second_step(look, expected):
    assert at("on_episode_step", look)[1] == expected


def test_members_before_the_first_step():
    def look(e):
        return e.length, e.started, e.last_info_for(), e.last_observation_for(), e.last_reward_for()

    assert at("on_episode_created", look)[0] == (-1, False, None, None, 0.0)
    assert at("on_episode_start", look)[0] == (0, True, {"t": 0}, None, 0.0)
    assert at("on_episode_start", lambda e: (int(e.last_action_for()), e.last_raw_obs_for().item()))[0] == (0, 0)


def test_episode_id_is_an_int_that_lasts_one_episode():
    ids = at("on_episode_step", lambda e: e.episode_id)

    assert [ids.index(each) for each in ids] == [0, 0, 0, 3, 3, 3] and type(ids[0]) is int


def test_last_row_is_done_at_the_episodes_end():
    def dones(episode):
        return episode.batch_builder.policy_collectors["default_policy"].buffers["dones"]

    assert at("on_episode_end", dones)[0] == [False, False, True]
    assert at("on_episode_step", dones)[0] == [False]


def test_last_action_is_the_one_before_scaling():
    actions = gymnasium.spaces.Box(0, 10, (2,), np.float32)

    pairs = at("on_episode_step", lambda e: (e.last_action_for(), e.worker.env.taken[-1]), actions=actions, batch=30)

    sampled, sent = map(np.array, zip(*pairs, strict=True))
    assert np.abs(sampled).max() > 1
    np.testing.assert_allclose(np.clip(5 + 5 * sampled, 0, 10), sent, atol=1e-5)


def test_policy_outputs_match_those_of_the_batch():
    steps = at("on_episode_step", lambda e: e.last_pi_info_for())
    batch = seen("on_sample_end", lambda samples, **_: samples, small(new=False))[0]

    for name in ("vf_preds", "action_logp", "action_dist_inputs"):
        np.testing.assert_allclose([step[name] for step in steps], batch[name], atol=1e-6)


def test_departed_agent_keeps_its_info_and_shared_info_is_no_agents():
    def look(e):
        return e.get_agents(), e._last_infos, e.last_info_for(), e.last_info_for("__common__"), dict(e.agent_rewards)

    rewards = {("a", "default_policy"): 4.0, ("b", "default_policy"): 4.0}
    assert at("on_episode_end", look, Pair) == [
        (["a", "b"], {"a": {"t": 4}, "b": {"t": 2}}, None, {"clock": 4}, rewards)
    ]


def test_mapping_runs_once_an_agent_and_sees_what_on_episode_created_wrote():
    asked = []

    class Sides(DefaultCallbacks):
        def on_episode_created(self, *, episode, **_):
            episode.user_data["a"], episode.user_data["b"] = "left", "right"

    def choose(agent_id, episode, worker, **_):
        asked.append((agent_id, worker.worker_index))
        return episode.user_data[agent_id]

    config = small(Pair, Sides, batch=4, new=False).multi_agent(policies={"left", "right"}, policy_mapping_fn=choose)

    assert result_of(config)["env_runners"]["policy_reward_mean"] == {"left": 4.0, "right": 4.0}
    assert asked == [("a", 0), ("b", 0)]


def test_worker_and_base_env_reach_each_env():
    def look(worker, base_env, env_index, policies, **_):
        envs = base_env.get_sub_environments()
        assert envs == base_env.envs == base_env.get_unwrapped() == base_env.vector_env.envs
        assert worker.env is envs[0] and worker.policy_map is policies and worker.make_env() not in envs
        return env_index, envs[env_index].context.vector_index, worker.foreach_env(lambda env: env.t)[env_index]

    config = small(new=False, length=3).env_runners(num_envs_per_env_runner=2)

    assert seen("on_episode_end", look, config) == [(0, 0, 3), (1, 1, 3)]


def test_policy_members_in_a_hook():
    def look(policies, worker, **_):
        policy = policies["default_policy"]
        policy.set_weights({name: np.zeros_like(each) for name, each in policy.get_weights().items()})
        action, state, extra = policy.compute_single_action(np.ones(1), explore=False)
        shapes = [tuple(each.shape) for each in policy.model.parameters()]
        return int(action), state, policy.get_initial_state(), extra["action_prob"], policy.config["gamma"], shapes[0]

    assert seen("on_episode_end", look, small(new=False))[0] == (0, [], [], pytest.approx(0.5), 0.99, (8, 1))


def test_postprocessed_batch_has_rllibs_columns_and_advantages():
    config = small().training(gamma=0.5, lambda_=0.5)

    batch = seen("on_postprocess_trajectory", lambda postprocessed_batch, **_: postprocessed_batch, config)[1]

    assert {"obs", "new_obs", "action_prob", "eps_id", "unroll_id", "agent_index"} <= set(batch)
    assert [info["t"] for info in batch["infos"]] == batch["t"].tolist() == [0, 1, 2]
    assert batch["dones"].tolist() == [False, False, True] and batch["prev_rewards"].tolist() == [0, 1, 2]
    np.testing.assert_allclose(batch["action_prob"], np.exp(batch["action_logp"]))
    v = batch["vf_preds"]
    errors = [1 + 0.5 * v[1] - v[0], 2 + 0.5 * v[2] - v[1], 3 - v[2]]
    assert batch["advantages"][0] == pytest.approx(errors[0] + errors[1] / 4 + errors[2] / 16, abs=1e-5)
    np.testing.assert_allclose(
        compute_advantages(batch.copy(), 0.0, 0.5, 0.5)["value_targets"], batch["value_targets"], 1e-5
    )


def test_original_batches_hold_every_agent():
    def look(agent_id, original_batches, **_):
        return agent_id, {agent: (name, len(batch)) for agent, (name, _, batch) in original_batches.items()}

    everyone = {"a": ("default_policy", 4), "b": ("default_policy", 2)}
    assert seen("on_postprocess_trajectory", look, small(Pair, batch=4)) == [("a", everyone), ("b", everyone)]


@pytest.mark.slow
@pytest.mark.parametrize("column", ["rewards", "advantages"])
def test_edits_reverse_what_is_learnt(column):
    class Reverse(DefaultCallbacks):
        def on_postprocess_trajectory(self, postprocessed_batch, **_):
            postprocessed_batch[column] = -postprocessed_batch["actions"]

    def learnt(callbacks):
        return chance_of_one(train(small(Choice, callbacks, batch=64).training(lr=0.01, num_epochs=5), 4)[0])

    assert learnt(Reverse) < 0.25 < 0.75 < learnt(None)


def test_edited_value_targets_are_what_the_value_learns():
    class Two(DefaultCallbacks):
        def on_postprocess_trajectory(self, postprocessed_batch, **_):
            postprocessed_batch["value_targets"][:] = -2.0

    algorithm, _ = train(small(Choice, Two, batch=8).training(lr=0.02, num_epochs=100), 2)

    assert algorithm.compute_single_action(np.ones(1), full_fetch=True)[2]["vf_preds"] == pytest.approx(-2, abs=0.1)


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_train_batch_has_labels_that_line_up_with_its_rows(workers):
    config = small(Steps, batch=16, new=False, workers=workers, length=5)
    config.env_runners(num_envs_per_env_runner=2, rollout_fragment_length=2)

    batch = seen("on_learn_on_batch", lambda train_batch, **_: train_batch, config, 2)[1]

    assert len(batch) == 16
    assert batch["obs"][:, 0].tolist() == batch["t"].tolist() == [info["t"] for info in batch["infos"]]


def test_each_fragment_ends_with_on_sample_end():
    config = small(batch=5, new=False).env_runners(rollout_fragment_length=2)

    assert seen("on_sample_end", lambda samples, **_: samples["t"].tolist(), config) == [[0, 1], [2, 0], [1, 2]]


def test_samples_of_several_policies():
    config = small(Pair, batch=4, new=False).multi_agent(policies={"a", "b"}, policy_mapping_fn=lambda agent: agent)

    (samples,) = seen("on_sample_end", lambda samples, **_: samples, config)

    assert isinstance(samples, MultiAgentBatch)
    assert (samples.count, samples.agent_steps(), samples.policy_batches["b"]["rewards"].tolist()) == (4, 6, [2, 2])


def metrics_after(write, section="custom_metrics", **options):
    """Run two episodes, numbered 1 and 2."""

    class Writer(DefaultCallbacks):
        count = 0

        def on_episode_end(self, *, episode, worker, **_):
            self.count += 1
            write(episode, self.count)

    return result_of(small(Steps, Writer, **options))[section]


def spread(name, low, mean, high):
    return {f"{name}_min": low, f"{name}_mean": mean, f"{name}_max": high}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (lambda e, n: n, spread("x", 1, 1.5, 2)),
        (lambda e, n: np.float32(n), spread("x", 1, 1.5, 2)),
        (lambda e, n: n == 1, spread("x", 0, 0.5, 1)),
        (lambda e, n: np.array([[n, 3 * n]]), spread("x", 1, 3, 6)),
        (lambda e, n: [3.0 * n] * n, spread("x", 3, 5, 6)),
        (lambda e, n: [n] * (n - 1), spread("x", 2, 2, 2)),
        (lambda e, n: [], {}),
        (lambda e, n: [[1], [n, 2]], spread("x", 1, 1.5, 2)),
        (lambda e, n: math.nan if n == 1 else 4, spread("x", 4, 4, 4)),
        (lambda e, n: {"a": {"b": n}, "c": [0, n]}, spread("x/a/b", 1, 1.5, 2) | spread("x/c", 0, 0.75, 2)),
        (lambda e, n: e.agent_rewards, spread("x/agent0/default_policy", 6, 6, 6)),
    ],
)
def test_kind_of_custom_metric(value, expected):
    assert metrics_after(lambda episode, n: episode.custom_metrics.update(x=value(episode, n))) == expected


def test_list_that_grows_during_the_episode():
    class Appender(DefaultCallbacks):
        def on_episode_step(self, *, episode, worker, **_):
            episode.custom_metrics.setdefault("t", []).append(episode.length)

    assert result_of(small(Steps, Appender, batch=2), 2)["custom_metrics"] == spread("t", 1, 2, 3)


def test_replaced_dict_with_text_keeps_its_numbers_and_names_the_rest_once():
    def write(episode, n):
        episode.custom_metrics = {"cash": n, "mood": "calm", "owner": None, "till/open": True}

    with pytest.warns(rs.RollscopeWarning, match="left out: mood, owner") as warnings:
        metrics = metrics_after(write)

    assert metrics == spread("cash", 1, 1.5, 2) | spread("till/open", 1, 1, 1) and len(warnings) == 1


def test_hist_data_of_numbers_and_of_dicts():
    def write(episode, n):
        episode.hist_data = {"plain": [n, n], "sales": [{"price": n, "item": "tea"}]}

    hist = metrics_after(write, "hist_stats")

    assert (hist["plain"], hist["sales/price"], hist["episode_lengths"]) == ([1, 1, 2, 2], [1, 2], [3, 3])
    assert hist["sales"][1] == {"price": 2, "item": "tea"}


def test_media_is_reported_once():
    class Noter(DefaultCallbacks):
        def on_episode_end(self, *, episode, worker, **_):
            episode.media["note"] = episode.length

    _, results = train(small(Steps, Noter, batch=2, length=4), 3)

    assert [result["episode_media"] for result in results] == [{}, {"note": [4]}, {}]


def test_rows_of_an_agent_that_joins_late_carry_the_envs_step():
    class Late(Pair):
        def reset(self, **_):
            return {"a": super().reset()[0]["a"]}, {}

        def step(self, actions):
            obs, *rest = super().step(actions)
            return (obs | {"b": obs["a"]} if self.t == 1 else obs, *rest)

    def look(agent_id, postprocessed_batch, **_):
        return agent_id, postprocessed_batch["t"].tolist()

    assert seen("on_postprocess_trajectory", look, small(Late, batch=4)) == [("a", [0, 1, 2, 3]), ("b", [1])]


def test_no_done_at_end_bootstraps_and_workers_know_the_timestep():
    def look(worker, samples, **_):
        return samples["terminateds"].any(), samples["truncateds"].sum(), worker.get_policy().global_timestep

    assert seen("on_sample_end", look, small(new=False).rollouts(no_done_at_end=True), 2) == [(0, 2, 0), (0, 2, 6)]
