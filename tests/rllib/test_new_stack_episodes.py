"""The new API stack's episode, each member used in a running callback."""

import copy
import pickle

import numpy as np
import pytest
from rllib.kit import Pair, at, seen, small, train

from rollscope.rllib import NotSupportedError


@pytest.mark.parametrize(
    ("look", "expected"),
    [
        (lambda e: (len(e), e.env_steps(), e.agent_steps(), e.get_return()), (3, 3, 3, 6.0)),
        (lambda e: (e.is_done, e.is_terminated, e.is_truncated), (True, True, False)),
        (lambda e: np.ravel(e.get_observations(slice(-2, None))).tolist(), [2, 3]),
        (lambda e: (e.get_rewards(), e.get_rewards([0, -1]), e.get_rewards(7, fill=-1.0)), ([1, 2, 3], [1, 3], -1)),
        (lambda e: (e.get_infos(0), e.infos[-1], len(e.get_actions())), ({"t": 0}, {"t": 3}, 3)),
        (lambda e: len(e.get_extra_model_outputs("vf_preds")), 3),
        (lambda e: copy.deepcopy(e).get_return(), 6.0),
    ],
)
def test_member_at_the_end(look, expected):
    assert at("on_episode_end", look)[0] == expected


def test_id_custom_data_and_timestep_data_last_across_cuts():
    def look(episode):
        episode.add_temporary_timestep_data("t", episode.t)
        episode.custom_data.setdefault("ids", set()).add(episode.id_)
        return len(episode), list(episode.get_temporary_timestep_data("t")), len(episode.custom_data["ids"])

    assert at("on_episode_step", look, batch=2, iterations=2)[2:] == [(1, [1, 2, 3], 1), (1, [1], 1)]


def test_multi_agent_chunks_after_a_cut():
    def look(episode, prev_episode_chunks, **_):
        return [
            (len(each), each.agent_steps(), each.get_return(), each.get_rewards(), each.is_done, each.module_for("b"))
            for each in (*prev_episode_chunks, episode)
        ], {agent: chunk.get_return() for agent, chunk in episode.agent_episodes.items()}

    (chunks, returns), *_ = seen("on_episode_end", look, small(Pair, batch=3, new=True), 2)

    assert chunks == [
        (3, 5, 7.0, {"a": [1, 1, 1], "b": [2, 2]}, False, "default_policy"),
        (1, 1, 1.0, {"a": [1]}, True, "default_policy"),
    ]
    assert returns == {"a": 1.0}


def test_rewards_can_be_edited_across_cuts():
    def shape(episode, **_):
        episode.rewards[-1] = 10 * episode.get_rewards(-1)

    config = small(new=True, batch=2).callbacks(on_episode_step=shape).training(gamma=0.0, vf_clip_param=1e9, lr=0.0)
    algorithm, results = train(config, 2)

    values = [float(algorithm.get_policy().forward([[t]], None)[1][0]) for t in (2, 0)]
    errors = np.array([30, 10]) - values
    assert results[1]["learners"]["default_policy"]["vf_loss"] == pytest.approx(np.mean(errors**2), rel=1e-4)
    assert results[1]["env_runners"]["episode_return_mean"] == 60


def test_actions_cannot_be_edited():
    with pytest.raises(NotSupportedError, match="editing a running episode"):
        at("on_episode_step", lambda episode: episode.set_actions(new_data=0, at_indices=-1))


def test_one_agents_chunk_can_be_pickled_in_mid_episode():
    def look(episode):
        return pickle.loads(pickle.dumps(episode.agent_episodes["b"])).get_rewards()

    assert at("on_episode_step", look, Pair)[:2] == [[2], [2, 2]]
