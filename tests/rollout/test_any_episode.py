"""Whatever happens to any agent in any step, the batches equal those of a plain calculation."""

import numpy as np
import pytest
from episode_scripts import plain_transitions, scripts
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import Collect, Scripted, config

import rollscope as rs

GAMMA = 0.9
DECAY = 0.8


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No agent acted")
@settings(max_examples=150)
@given(scripts(), st.integers(1, 15))
def test_returns_transitions_and_advantages_equal_a_plain_calculation(tmp_path_factory, script, steps):
    seen, iterations = Collect(), 4
    ppo = {"lr": 0, "gamma": GAMMA, "gae_lambda": DECAY, "scale_rewards": False}
    extras = {"model": {"hidden": [], "normalize_obs": False}, "run_dir": tmp_path_factory.mktemp("run")}
    with rs.Trainer(config(Scripted, seen, steps=steps, env_config={"script": script}, ppo=ppo, **extras)) as trainer:
        trainer.set_weights("default", {"value_head.weight": [[0.5]], "value_head.bias": [1.0]})
        results = [trainer.train() for _ in range(iterations)]

    transitions, batches = plain_transitions(script, steps * iterations), iter(seen.batches)
    for iteration in range(iterations):
        expected, ahead = [], {}
        for now, life, obs, reward, after, dead in reversed(transitions):
            if now // steps == iteration:
                error = reward + GAMMA * (0 if dead else 0.5 * after + 1) - (0.5 * obs + 1)
                ahead[life] = error + GAMMA * DECAY * ahead.get(life, 0.0)
                expected.append((obs, reward, after, dead, round(ahead[life], 6)))
        if expected:
            batch = next(batches)
            columns = (
                batch.obs[:, 0],
                batch.rewards,
                batch.next_obs[:, 0],
                batch.terminated,
                batch.advantages.round(6),
            )
            np.testing.assert_allclose(sorted(zip(*columns, strict=True)), sorted(expected), atol=1e-5)
    assert next(batches, None) is None
    assert results[-1]["episodes"] == steps * iterations // (len(script) - 1)
    for record in (record for result in results for record in result.episodes):
        assert record.total_reward == sum(sum(step[1].values()) for step in script)
        assert record.returns == {agent: sum(step[1].get(agent, 0) for step in script) for agent in record.returns}
