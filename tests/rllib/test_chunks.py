"""Slices, batches and array forms of the new API stack's episodes. The expected values are RLlib 2.61's."""

import numpy as np
import pytest
from rllib.kit import Pair, Turns, at, seen, small

from rollscope.rllib import NotSupportedError
from rollscope.rllib.data.columns import stacked


def described(chunk):
    return chunk.t_started, list(chunk.get_rewards()), np.ravel(chunk.get_observations()).tolist(), bool(chunk.is_done)


@pytest.mark.parametrize(
    ("cut", "expected"),
    [
        (lambda e: e[1:3], (1, [2, 3], [1, 2, 3], False)),
        (lambda e: e[-2:], (3, [4, 5], [3, 4, 5], True)),
        (lambda e: e[1:][1:-1], (2, [3, 4], [2, 3, 4], False)),
        (lambda e: e.slice(slice(0, 2)), (0, [1, 2], [0, 1, 2], False)),
    ],
)
def test_a_slice_is_a_chunk_of_its_own(cut, expected):
    assert at("on_episode_end", lambda episode: described(cut(episode)), length=5) == [expected]


def test_a_slice_stays_as_it_was_while_the_episode_goes_on():
    assert [part.get_rewards() for part in at("on_episode_step", lambda episode: episode[-2:], batch=3)] == [
        [1],
        [1, 2],
        [2, 3],
    ]


def test_other_slices_are_refused_by_name():
    with pytest.raises(NotSupportedError, match=r"episode\[start:stop\]"):
        at("on_episode_end", lambda episode: episode[::2])
    with pytest.raises(NotSupportedError, match="slicing a multi-agent episode"):
        at("on_episode_end", lambda episode: episode[1:], Pair)


def test_an_episode_becomes_a_batch():
    batch = at("on_episode_end", lambda episode: episode.get_sample_batch())[0]

    assert batch["obs"].ravel().tolist() == batch["t"].tolist() == [info["t"] for info in batch["infos"]] == [0, 1, 2]
    assert (batch["rewards"].tolist(), batch["terminateds"].tolist()) == ([1, 2, 3], [False, False, True])
    logits = batch["action_dist_inputs"]
    expected = logits[range(3), batch["actions"]] - np.log(np.exp(logits).sum(axis=1))
    assert batch["action_logp"] == pytest.approx(expected, abs=1e-6)


def test_a_multi_agent_episode_becomes_a_batch_for_each_agent():
    batch = at("on_episode_end", lambda episode: episode.get_sample_batch(), Turns)[0]

    assert {agent: each["rewards"].tolist() for agent, each in batch.policy_batches.items()} == {
        "a": [1, 3, 5],
        "b": [2, 4],
    }
    assert batch.count == 5


def test_sampled_chunks_give_arrays_and_keep_the_networks_outputs():
    during, after = [], []
    config = small(new=True, batch=4).callbacks(
        on_episode_step=lambda episode, **_: during.append(episode.get_extra_model_outputs("action_logp", -1))
    )

    for samples in seen("on_sample_end", lambda samples, **_: samples, config, 2):
        after += samples

    assert [chunk.get_rewards().sum() for chunk in after] == [6, 1, 5, 3]
    assert after[2].get_observations().shape == (3, 1) and after[2].get_infos() == [{"t": 1}, {"t": 2}, {"t": 3}]
    assert np.concatenate([chunk.extra_model_outputs["action_logp"][:] for chunk in after]) == pytest.approx(during)


def test_sampled_chunks_give_lists_if_the_config_says_so():
    config = small(new=True).env_runners(episodes_to_numpy=False)

    assert seen("on_sample_end", lambda samples, **_: samples[0].get_rewards(), config) == [[1, 2, 3]]


def test_nested_items_become_nested_arrays():
    arrays = stacked([{"at": (1, 2.0)}, {"at": (3, 4.0)}])

    assert [each.tolist() for each in arrays["at"]] == [[1, 3], [2.0, 4.0]]


def test_an_index_by_own_steps_sees_the_move_just_made():
    def look(episode):
        return episode.get_rewards(-1, env_steps=False), episode.get_rewards(env_steps=False), episode.get_infos(-1)

    assert at("on_episode_step", look, Turns)[1:4] == [
        ({"a": 1, "b": 2}, {"a": [1]}, {"a": {"t": 2}}),
        ({"a": 3, "b": 2}, {"a": [1], "b": [2]}, {"b": {}}),
        ({"a": 3, "b": 4}, {"a": [1, 3], "b": [2]}, {"a": {}}),
    ]
