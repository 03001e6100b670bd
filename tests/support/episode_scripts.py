"""Random episodes for `toys.Scripted`, and a plain calculation of their transitions."""

import itertools

from hypothesis import strategies as st
from turn_based import ALL

IDS = ["a", 7, ("team", 1), frozenset({2})]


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


def plain_transitions(script, steps):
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
