"""The stand-in's scenes. Each physics tick calls `report`, and then `act` with any decisions that came back."""

import json
import random
from pathlib import Path

import wire

AVERAGE, MOST_RECENT, SUM, HISTOGRAM = range(4)


class Seek:
    """Eight agents, each on its own line of nine cells, walk to a goal and start again by themselves.

    Reaching the goal pays the parameter `prize` (1), each step costs 0.05, and a life is interrupted after 20 steps.
    A wall masks the move into it. The best mean return is 0.83, and a random walk gets about -0.1.
    """

    NAME, CELLS, AGENTS, STEP_LIMIT = "Seeker?team=0", 9, 8, 20

    def __init__(self, academy):
        self.academy, self.random = academy, random.Random(academy.seed)
        self.walkers, self.goals = {}, 0
        academy.subscribe(self.NAME, branches=[3])

    def reset(self):
        for id in range(self.AGENTS):
            self._begin(id)

    def _begin(self, id):
        cell, goal = self.random.sample(range(self.CELLS), 2)
        self.walkers[id] = {"cell": cell, "goal": goal, "steps": 0, "reward": 0.0}

    def _put(self, id, **flags):
        walker = self.walkers[id]
        seen = wire.floats([walker["cell"] / self.CELLS, (walker["goal"] - walker["cell"]) / self.CELLS])
        self.academy.put(self.NAME, id, [seen], reward=walker["reward"], **flags)
        walker["reward"] = 0.0

    def report(self):
        for id, walker in self.walkers.items():
            self._put(id, forbidden=[walker["cell"] == 0, False, walker["cell"] == self.CELLS - 1])

    def act(self, decisions):
        for id, (_, [move]) in decisions.get(self.NAME, {}).items():
            walker = self.walkers[id]
            walker["cell"] += move - 1
            if not 0 <= walker["cell"] < self.CELLS:
                raise SystemExit(f"Agent {id} took a masked action.")
            arrived = walker["cell"] == walker["goal"]
            walker["steps"] += 1
            walker["reward"] = arrived * self.academy.parameters.get("prize", 1.0) - 0.05
            if arrived or walker["steps"] == self.STEP_LIMIT:
                self._end(id, arrived)

    def _end(self, id, arrived):
        walker, record = self.walkers[id], self.academy.record
        self.goals += arrived
        record("Seeker/Distance", abs(walker["goal"] - walker["cell"]), AVERAGE)
        record("Seeker/Goals so far", self.goals, MOST_RECENT)
        record("Seeker/Goals", arrived, SUM)
        record("Seeker/Steps", walker["steps"], HISTOGRAM)
        self._put(id, done=True, interrupted=not arrived)
        self._begin(id)


class Zoo:
    """Everything that the protocol can carry, with observations and rewards that depend on every action.

    Pushers act continuously on every other tick. Two teams of Gunners have hybrid actions, masks, group rewards and
    a table of entities, and take turns. A Watcher with three cameras appears late, and comes back under a new id.
    """

    def __init__(self, academy):
        self.academy, self.random = academy, random.Random(academy.seed)
        self.next_id, self.tick, self.agents = 0, 0, {}
        academy.subscribe("Pusher?team=0", continuous=2)
        academy.subscribe("Gunner?team=0", continuous=1, branches=[2, 3])
        academy.subscribe("Gunner?team=1", continuous=1, branches=[2, 3])
        academy.subscribe("Night Watcher?team=0", branches=[4])
        for name, period, offset in [("Pusher?team=0", 2, 0)] * 2 + [("Gunner?team=0", 3, 0), ("Gunner?team=1", 3, 1)]:
            self._spawn(name, period, offset)

    def _spawn(self, name, period, offset):
        self.agents[self.next_id] = {"name": name, "period": period, "offset": offset, "state": 0.0, "decisions": 0}
        self.next_id += 1

    def reset(self):
        for agent in self.agents.values():
            agent.update(state=self.random.random(), decisions=0)

    def _cameras(self, shade):
        def image(extra):
            return wire.png(
                [
                    [[(shade + 20 * y + 7 * x + 50 * c + extra) % 256 for c in range(3)] for x in range(10)]
                    for y in range(8)
                ]
            )

        def shape(channels):
            return [8, 10, channels] if self.academy.options.channels_last else [channels, 8, 10]

        return [
            wire.picture([image(0)], shape(3), name="colour"),
            wire.picture([image(1), image(2)], shape(2), mapping=[0, 0, 0, 1, 1, 1], name="stacked grey"),
            wire.picture([image(3), image(4)], shape(5), name="grid"),
        ]

    def _put(self, id, **flags):
        agent = self.agents[id]
        name, state = agent["name"], agent["state"]
        seen = [wire.floats([state, self.random.random(), self.academy.parameters.get("wind", 0.0)])]
        if name.startswith("Gunner"):
            seen.append(wire.floats([state + each for each in range(6)], shape=[3, 2], name="entities"))
            flags.update(group_id=1 + agent["offset"], group_reward=0.25 * agent["decisions"])
            flags.update(forbidden=[False, False, *(each == self.tick % 4 for each in range(3))])
        elif name.startswith("Night"):
            seen = [*self._cameras(int(abs(state) * 100)), *seen]
        self.academy.put(name, id, seen, reward=state / 4, **flags)

    def report(self):
        self.tick += 1
        if self.tick == 6:
            self._spawn("Night Watcher?team=0", 5, 1)
        for id, agent in self.agents.items():
            if self.tick % agent["period"] == agent["offset"]:
                self._put(id)

    def act(self, decisions):
        for name, actions in decisions.items():
            for id, (continuous, discrete) in actions.items():
                agent = self.agents[id]
                effect = sum((1 + place) * value for place, value in enumerate([*continuous, *discrete]))
                agent.update(state=agent["state"] / 2 + effect, decisions=agent["decisions"] + 1)
                self.academy.record(f"Zoo/{('Mean', 'Last', 'Sum', 'Spread')[id % 4]}", effect, id % 4)
                if agent["decisions"] == 3 + id % 3:
                    self._put(id, done=True, interrupted=id % 2 == 1)
                    agent["decisions"] = 0
                    if name.startswith("Night"):
                        self._spawn(name, 5, self.agents.pop(id)["offset"])


class Script:
    """Plays a JSON list of ticks, from the top after each reset and round again at the end.

    A tick may have `agents`, `stats` as [key, value, aggregation], and `side` as raw side-channel bytes in hex.
    An agent has arguments of `wire.agent`, and may have a `behaviour`, its `actions`, and a `camera`'s brightness.
    """

    def __init__(self, academy):
        self.academy, self.tick = academy, 0
        self.ticks = json.loads(Path(academy.options.script).read_text())

    def reset(self):
        self.tick = 0

    def report(self):
        tick = self.ticks[self.tick % len(self.ticks)]
        self.tick += 1
        for agent in map(dict, tick.get("agents", [{"id": 0}])):
            name = agent.pop("behaviour", "Actor?team=0")
            self.academy.subscribe(name, **agent.pop("actions", {"branches": [2]}))
            seen = [wire.floats([0.0])]
            if "camera" in agent:
                seen.append(wire.picture([wire.png([[[agent.pop("camera")] * 3] * 6] * 4)], [3, 4, 6]))
            self.academy.put(name, agent.pop("id"), seen, **agent)
        for statistic in tick.get("stats", ()):
            self.academy.record(*statistic)
        self.academy.outbox += bytes.fromhex(tick.get("side", ""))

    def act(self, decisions):
        pass


GAMES = {"seek": Seek, "zoo": Zoo, "script": Script}
