"""Whatever happens to any agent in any step, the batches equal those of a plain calculation."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import Collect, Scripted, config
from turn_based import ALL

import rollscope as rs

IDS = ["a", 7, ("team", 1), frozenset({2})]


GAMMA = 0.9
DECAY = 0.8


@st.composite
def scripts(draw):
    """An episode in which anything may happen to any agent in any step. Rewards never follow an agent's end."""
    live = set(draw(st.sets(st.sampled_from(IDS), max_size=3)))
    script = [([agent for agent in IDS if agent in live], {}, [], [])]
    for _ in range(draw(st.integers(1, 12))):
        observed, rewards, flags = [], {}, ([], [])
        for agent in IDS:
            if agent in live and draw(st.booleans()):
                rewards[agent] = float(draw(st.integers(-9, 9)))
            if draw(st.booleans()):
                observed.append(agent)
            if agent in live and draw(st.integers(0, 4)) == 0:
                flags[draw(st.integers(0, 1))].append(agent)
                live.remove(agent)
            elif agent in observed:
                live.add(agent)
        script.append((observed, rewards, *flags))
    script[-1][draw(st.integers(2, 3))].append(ALL)
    return script


def plainly(script, steps):
    """Each agent's transitions, one step at a time: (finished at, life, obs, reward, next obs, terminated)."""
    transitions, lives = [], itertools.count()
    for now in range(steps):
        t = now % (len(script) - 1) + 1
        if t == 1:
            acting = {agent: [next(lives), 0, 0.0] for agent in script[0][0]}
        observed, rewards, terminated, truncated = script[t]
        for agent in IDS:
            own = agent in terminated or agent in truncated
            over = own or ALL in terminated or ALL in truncated
            if agent in acting:
                acting[agent][2] += rewards.get(agent, 0.0)
                life, obs, reward = acting[agent]
                if agent in observed or over:
                    dead = agent in terminated if own else ALL in terminated
                    transitions.append((now, life, obs, reward, t if agent in observed else obs, dead))
                    acting[agent] = [life, t, 0.0]
                if over:
                    del acting[agent]
            elif agent in observed and not over:
                acting[agent] = [next(lives), t, 0.0]
    return transitions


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

    transitions, batches = plainly(script, steps * iterations), iter(seen.batches)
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
