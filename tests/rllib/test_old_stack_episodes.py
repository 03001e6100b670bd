"""The old API stack's episode and worker, each member used in a running callback."""

import gymnasium
import numpy as np
import pytest
from rllib.kit import Pair, Steps, result_of, seen_by_subclass, small

from rollscope.rllib import DefaultCallbacks


def at(hook, look, env=Steps, **options):
    return seen_by_subclass(hook, lambda episode, **_: look(episode), small(env, new=False, **options))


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


def state_before_any_step(episode):
    return (
        episode.length,
        episode.started,
        episode.last_info_for(),
        episode.last_observation_for(),
        episode.last_reward_for(),
    )


def test_members_before_the_reset():
    assert at("on_episode_created", state_before_any_step)[0] == (-1, False, None, None, 0.0)


def test_members_before_the_first_step():
    assert at("on_episode_start", state_before_any_step)[0] == (0, True, {"t": 0}, None, 0.0)
    assert at("on_episode_start", lambda e: (int(e.last_action_for()), e.last_raw_obs_for().item()))[0] == (0, 0)


def test_last_action_is_worked_back_once_its_batch_has_left():
    config = small(new=False, batch=2, actions=gymnasium.spaces.Box(0, 10, (2,)))

    def look(episode, worker, **_):
        return episode, worker.env

    ((episode, env),) = seen_by_subclass("on_episode_start", look, config)

    np.testing.assert_allclose(5 + 5 * episode.last_action_for(), env.taken[-1], atol=1e-5)


def test_a_very_long_episode_keeps_its_whole_history():
    config = small(new=False, batch=1100, length=1500)

    (rewards,) = seen_by_subclass("on_episode_end", lambda episode, **_: episode._agent_reward_history, config, 2)

    assert rewards["agent0"] == list(range(1, 1501))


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
    batch = seen_by_subclass("on_sample_end", lambda samples, **_: samples, small(new=False))[0]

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

    assert seen_by_subclass("on_episode_end", look, config) == [(0, 0, 3), (1, 1, 3)]


def test_policy_members_in_a_hook():
    def look(policies, worker, **_):
        policy = policies["default_policy"]
        policy.set_weights({name: np.zeros_like(each) for name, each in policy.get_weights().items()})
        action, state, extra = policy.compute_single_action(np.ones(1), explore=False)
        shapes = [tuple(each.shape) for each in policy.model.parameters()]
        return int(action), state, policy.get_initial_state(), extra["action_prob"], policy.config["gamma"], shapes[0]

    assert seen_by_subclass("on_episode_end", look, small(new=False))[0] == (
        0,
        [],
        [],
        pytest.approx(0.5),
        0.99,
        (8, 1),
    )
