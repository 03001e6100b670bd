"""The batches that the old API stack's hooks get, and edits to them."""

import numpy as np
import pytest
from rllib.kit import Choice, Pair, Steps, chance_of_one, seen_by_subclass, small, train

from rollscope.rllib import DefaultCallbacks, MultiAgentBatch, compute_advantages


def second_trajectory():
    config = small().training(gamma=0.5, lambda_=0.5)
    return seen_by_subclass("on_postprocess_trajectory", lambda postprocessed_batch, **_: postprocessed_batch, config)[
        1
    ]


def test_postprocessed_batch_has_rllibs_columns():
    batch = second_trajectory()

    assert {"obs", "new_obs", "action_prob", "eps_id", "unroll_id", "agent_index"} <= set(batch)
    assert [info["t"] for info in batch["infos"]] == batch["t"].tolist() == [0, 1, 2]
    assert batch["dones"].tolist() == [False, False, True]
    assert batch["prev_rewards"].tolist() == [0, 1, 2]
    np.testing.assert_allclose(batch["action_prob"], np.exp(batch["action_logp"]))


def test_postprocessed_batch_has_generalised_advantages():
    batch = second_trajectory()

    values = batch["vf_preds"]
    errors = [1 + 0.5 * values[1] - values[0], 2 + 0.5 * values[2] - values[1], 3 - values[2]]
    assert batch["advantages"][0] == pytest.approx(errors[0] + errors[1] / 4 + errors[2] / 16, abs=1e-5)


def test_compute_advantages_gives_the_batchs_own_value_targets():
    batch = second_trajectory()

    recomputed = compute_advantages(batch.copy(), 0.0, 0.5, 0.5)

    np.testing.assert_allclose(recomputed["value_targets"], batch["value_targets"], 1e-5)


def test_original_batches_hold_every_agent():
    def look(agent_id, original_batches, **_):
        return agent_id, {agent: (name, len(batch)) for agent, (name, _, batch) in original_batches.items()}

    everyone = {"a": ("default_policy", 4), "b": ("default_policy", 2)}
    assert seen_by_subclass("on_postprocess_trajectory", look, small(Pair, batch=4)) == [
        ("a", everyone),
        ("b", everyone),
    ]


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

    batch = seen_by_subclass("on_learn_on_batch", lambda train_batch, **_: train_batch, config, 2)[1]

    assert len(batch) == 16
    assert batch["obs"][:, 0].tolist() == batch["t"].tolist() == [info["t"] for info in batch["infos"]]


def test_each_fragment_ends_with_on_sample_end():
    config = small(batch=5, new=False).env_runners(rollout_fragment_length=2)

    assert seen_by_subclass("on_sample_end", lambda samples, **_: samples["t"].tolist(), config) == [
        [0, 1],
        [2, 0],
        [1, 2],
    ]


def test_samples_of_several_policies():
    config = small(Pair, batch=4, new=False).multi_agent(policies={"a", "b"}, policy_mapping_fn=lambda agent: agent)

    (samples,) = seen_by_subclass("on_sample_end", lambda samples, **_: samples, config)

    assert isinstance(samples, MultiAgentBatch)
    assert (samples.count, samples.agent_steps(), samples.policy_batches["b"]["rewards"].tolist()) == (4, 6, [2, 2])


def test_rows_of_an_agent_that_joins_late_carry_the_envs_step():
    class Late(Pair):
        def reset(self, **_):
            return {"a": super().reset()[0]["a"]}, {}

        def step(self, actions):
            obs, *rest = super().step(actions)
            return (obs | {"b": obs["a"]} if self.t == 1 else obs, *rest)

    def look(agent_id, postprocessed_batch, **_):
        return agent_id, postprocessed_batch["t"].tolist()

    assert seen_by_subclass("on_postprocess_trajectory", look, small(Late, batch=4)) == [
        ("a", [0, 1, 2, 3]),
        ("b", [1]),
    ]


def test_no_done_at_end_makes_every_ending_a_truncation():
    def look(samples, **_):
        return samples["terminateds"].any(), samples["truncateds"].sum()

    config = small(new=False).rollouts(no_done_at_end=True)

    assert seen_by_subclass("on_sample_end", look, config, 2) == [(0, 2), (0, 2)]
