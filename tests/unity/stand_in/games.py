"""The stand-in's scenes. Each physics tick calls `report`, and then `act` with any decisions that came back."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

import wire

# C#'s StatAggregationMethod.
AVERAGE, MOST_RECENT, SUM, HISTOGRAM = range(4)


@dataclass
class Walker:
    cell: int
    goal: int
    steps: int = 0
    unreported_reward: float = 0.0


class Seek:
    """Eight agents, each on its own line of nine cells, walk to a goal and start again by themselves.

    The actions are left, stay and right. Reaching the goal pays the parameter `prize` (1), each step costs 0.05, and a
    life is interrupted after 20 steps. A wall masks the move into it. The best mean return is 0.83, and a random walk
    gets about -0.1.
    """

    NAME = "Seeker?team=0"
    CELLS = 9
    AGENTS = 8
    STEP_LIMIT = 20
    STEP_COST = 0.05

    def __init__(self, academy):
        self.academy = academy
        self.random = random.Random(academy.seed)
        self.walkers = {}
        self.goals_reached = 0
        academy.add_behaviour(self.NAME, branches=[3])

    def reset(self):
        for agent_id in range(self.AGENTS):
            self._begin_life(agent_id)

    def report(self):
        for agent_id, walker in self.walkers.items():
            at_left_wall = walker.cell == 0
            at_right_wall = walker.cell == self.CELLS - 1
            self._report_agent(agent_id, forbidden=[at_left_wall, False, at_right_wall])

    def act(self, decisions):
        for agent_id, action in decisions.get(self.NAME, {}).items():
            walker = self.walkers[agent_id]
            [move] = action.discrete
            walker.cell += move - 1
            if not 0 <= walker.cell < self.CELLS:
                raise SystemExit(f"Agent {agent_id} took a masked action.")
            walker.steps += 1
            arrived = walker.cell == walker.goal
            prize = self.academy.parameters.get("prize", 1.0) if arrived else 0.0
            walker.unreported_reward = prize - self.STEP_COST
            if arrived or walker.steps == self.STEP_LIMIT:
                self._end_life(agent_id, arrived)
                self._begin_life(agent_id)

    def _begin_life(self, agent_id):
        cell, goal = self.random.sample(range(self.CELLS), 2)
        self.walkers[agent_id] = Walker(cell, goal)

    def _end_life(self, agent_id, arrived):
        walker = self.walkers[agent_id]
        self.goals_reached += arrived
        self.academy.record("Seeker/Distance", abs(walker.goal - walker.cell), AVERAGE)
        self.academy.record("Seeker/Goals so far", self.goals_reached, MOST_RECENT)
        self.academy.record("Seeker/Goals", arrived, SUM)
        self.academy.record("Seeker/Steps", walker.steps, HISTOGRAM)
        self._report_agent(agent_id, done=True, interrupted=not arrived)

    def _report_agent(self, agent_id, **fields):
        walker = self.walkers[agent_id]
        observation = wire.floats([walker.cell / self.CELLS, (walker.goal - walker.cell) / self.CELLS])
        self.academy.report(self.NAME, agent_id, [observation], reward=walker.unreported_reward, **fields)
        walker.unreported_reward = 0.0


@dataclass
class ZooAgent:
    behaviour: str
    # It decides in the ticks whose number leaves `offset` when divided by `period`.
    period: int
    offset: int
    state: float = 0.0
    decisions: int = 0


class Zoo:
    """Everything that the protocol can carry, with observations and rewards that depend on every action.

    Pushers act continuously on every other tick. Two teams of Gunners have hybrid actions, masks, group rewards and
    a table of entities, and take turns. A Watcher with three cameras appears late, and comes back under a new id.
    """

    PUSHER = "Pusher?team=0"
    GUNNERS = ("Gunner?team=0", "Gunner?team=1")
    WATCHER = "Night Watcher?team=0"
    WATCHER_APPEARS_AT = 6
    CAMERA_HEIGHT = 8
    CAMERA_WIDTH = 10
    STATISTICS = {AVERAGE: "Zoo/Mean", MOST_RECENT: "Zoo/Last", SUM: "Zoo/Sum", HISTOGRAM: "Zoo/Spread"}

    def __init__(self, academy):
        self.academy = academy
        self.random = random.Random(academy.seed)
        self.tick = 0
        self.agents = {}
        self.next_id = 0

        academy.add_behaviour(self.PUSHER, continuous=2)
        for _ in range(2):
            self._spawn(self.PUSHER, period=2, offset=0)
        for offset, behaviour in enumerate(self.GUNNERS):
            academy.add_behaviour(behaviour, continuous=1, branches=[2, 3])
            self._spawn(behaviour, period=3, offset=offset)
        academy.add_behaviour(self.WATCHER, branches=[4])

    def reset(self):
        for agent in self.agents.values():
            agent.state = self.random.random()
            agent.decisions = 0

    def report(self):
        self.tick += 1
        if self.tick == self.WATCHER_APPEARS_AT:
            self._spawn_watcher()
        for agent_id, agent in self.agents.items():
            if self.tick % agent.period == agent.offset:
                self._report_agent(agent_id)

    def act(self, decisions):
        for actions in decisions.values():
            for agent_id, action in actions.items():
                self._apply(agent_id, action)

    def _apply(self, agent_id, action):
        agent = self.agents[agent_id]
        # Each value has its own weight, so that values in the wrong order would show.
        values = [*action.continuous, *action.discrete]
        effect = sum(weight * value for weight, value in enumerate(values, start=1))
        agent.state = agent.state / 2 + effect
        agent.decisions += 1
        aggregation = agent_id % 4
        self.academy.record(self.STATISTICS[aggregation], effect, aggregation)

        life_length = 3 + agent_id % 3
        if agent.decisions == life_length:
            self._report_agent(agent_id, done=True, interrupted=agent_id % 2 == 1)
            agent.decisions = 0
            if agent.behaviour == self.WATCHER:
                del self.agents[agent_id]
                self._spawn_watcher()

    def _spawn(self, behaviour, period, offset):
        self.agents[self.next_id] = ZooAgent(behaviour, period, offset)
        self.next_id += 1

    def _spawn_watcher(self):
        self._spawn(self.WATCHER, period=5, offset=1)

    def _report_agent(self, agent_id, **fields):
        agent = self.agents[agent_id]
        wind = self.academy.parameters.get("wind", 0.0)
        observations = [wire.floats([agent.state, self.random.random(), wind])]
        if agent.behaviour in self.GUNNERS:
            entities = [agent.state + index for index in range(6)]
            observations.append(wire.floats(entities, shape=[3, 2], name="entities"))
            fields["group_id"] = 1 + agent.offset
            fields["group_reward"] = 0.25 * agent.decisions
            fields["forbidden"] = [False, False] + [choice == self.tick % 4 for choice in range(3)]
        elif agent.behaviour == self.WATCHER:
            observations = self._cameras(shade=int(abs(agent.state) * 100)) + observations
        self.academy.report(agent.behaviour, agent_id, observations, reward=agent.state / 4, **fields)

    def _cameras(self, shade):
        pngs = [self._draw(shade + number) for number in range(5)]
        return [
            wire.picture(pngs[0:1], self._camera_shape(3), name="colour"),
            wire.picture(pngs[1:3], self._camera_shape(2), mapping=[0, 0, 0, 1, 1, 1], name="stacked grey"),
            wire.picture(pngs[3:5], self._camera_shape(5), name="grid"),
        ]

    def _camera_shape(self, channels):
        if self.academy.options.channels_last:
            return [self.CAMERA_HEIGHT, self.CAMERA_WIDTH, channels]
        return [channels, self.CAMERA_HEIGHT, self.CAMERA_WIDTH]

    def _draw(self, shade):
        def pixel(y, x):
            return [(shade + 20 * y + 7 * x + 50 * channel) % 256 for channel in range(3)]

        return wire.png([[pixel(y, x) for x in range(self.CAMERA_WIDTH)] for y in range(self.CAMERA_HEIGHT)])


@dataclass
class Chaser:
    place: float
    goal: float
    speed: float = 0.0
    ticks: int = 0
    unreported_reward: float = 0.0


# What a Chaser observes: its place and its goal, the goal only in a life's first decision, or a picture of both.
SENSES = ("vector", "glimpse", "camera", "grey_camera", "tiny_camera", "uncompressed_camera")


class Chase:
    """Four agents steer along a line from -1 to 1, and each tick costs their distance from a goal.

    They decide in every third tick, as under a Decision Requester. A life ends in between, so that its ending is sent
    in an exchange that has no decision.
    """

    NAME = "Chaser?team=0"
    AGENTS = 4
    DECISION_PERIOD = 3
    LIFE_TICKS = 16
    SPEED = 0.15
    # C#'s DimensionProperty.
    CHANNELS, SPATIAL = 1, 2

    def __init__(self, academy):
        self.academy = academy
        self.senses = academy.options.senses
        self.random = random.Random(academy.seed)
        self.chasers = {}
        self.tick = 0
        academy.add_behaviour(self.NAME, continuous=1)

    def reset(self):
        self.tick = 0
        for agent_id in range(self.AGENTS):
            self._begin_life(agent_id)

    def report(self):
        for agent_id, chaser in self.chasers.items():
            if self.tick:
                chaser.place = min(max(chaser.place + self.SPEED * chaser.speed, -1), 1)
                chaser.unreported_reward -= abs(chaser.goal - chaser.place)
                chaser.ticks += 1
            if chaser.ticks >= self.LIFE_TICKS and self.tick % self.DECISION_PERIOD == 1:
                self._report_agent(agent_id, done=True, interrupted=True)
                self._begin_life(agent_id)
            elif self.tick % self.DECISION_PERIOD == 0:
                self._report_agent(agent_id)
        self.tick += 1

    def act(self, decisions):
        for agent_id, action in decisions.get(self.NAME, {}).items():
            [self.chasers[agent_id].speed] = action.continuous

    def _begin_life(self, agent_id):
        self.chasers[agent_id] = Chaser(place=0.0, goal=self.random.uniform(-1, 1))

    def _report_agent(self, agent_id, **fields):
        chaser = self.chasers[agent_id]
        if "camera" in self.senses:
            observation = self._look(chaser)
        else:
            sees_goal = self.senses == "vector" or chaser.ticks < self.DECISION_PERIOD
            observation = wire.floats([chaser.place, chaser.goal if sees_goal else 0.0])
        self.academy.report(self.NAME, agent_id, [observation], reward=chaser.unreported_reward, **fields)
        chaser.unreported_reward = 0.0

    def _look(self, chaser):
        if self.academy.options.nographics:
            raise SystemExit("Caught fatal signal in Camera.Render")
        height, width = (3, 5) if self.senses == "tiny_camera" else (9, 12)
        rows = [[[0, 0, 10 * y] for _ in range(width)] for y in range(height)]
        for colour, place in enumerate((chaser.place, chaser.goal)):
            rows[2 * colour][round((place + 1) / 2 * (width - 1))][colour] = 250

        channels = 1 if self.senses == "grey_camera" else 3
        shape = [channels, height, width]
        dimensions = [self.CHANNELS, self.SPATIAL, self.SPATIAL]
        values = [pixel[channel] / 255 for channel in range(3) for row in rows for pixel in row]
        if self.academy.options.channels_last:
            shape = [height, width, channels]
            dimensions.reverse()
            values = [value / 255 for row in rows for pixel in row for value in pixel]
        if self.senses == "uncompressed_camera":
            return wire.floats(values, shape, "camera", dimensions)
        return wire.picture([wire.png(rows)], shape, dimensions=dimensions)


class Script:
    """Plays a JSON list of ticks, from the top after each reset and round again at the end.

    A tick may have `agents`, `stats` as [key, value, aggregation], and `side` as raw side-channel bytes in hex.
    An agent has arguments of `wire.agent`, and may have a `behaviour`, its `actions`, and a `camera`'s brightness.
    """

    def __init__(self, academy):
        self.academy = academy
        self.ticks = json.loads(Path(academy.options.script).read_text())
        self.ticks_played = 0

    def reset(self):
        self.ticks_played = 0

    def report(self):
        tick = self.ticks[self.ticks_played % len(self.ticks)]
        self.ticks_played += 1
        for agent in tick.get("agents", [{"id": 0}]):
            self._report_agent(**agent)
        for key, value, aggregation in tick.get("stats", []):
            self.academy.record(key, value, aggregation)
        self.academy.side_channel_bytes += bytes.fromhex(tick.get("side", ""))

    def act(self, decisions):
        pass

    def _report_agent(self, id, behaviour="Actor?team=0", actions=None, camera=None, **fields):
        if actions is None:
            actions = {"branches": [2]}
        self.academy.add_behaviour(behaviour, **actions)
        observations = [wire.floats([0.0])]
        if camera is not None:
            row = [(camera, camera, camera)] * 6
            observations.append(wire.picture([wire.png([row] * 4)], shape=[3, 4, 6]))
        self.academy.report(behaviour, id, observations, **fields)


GAMES = {"seek": Seek, "zoo": Zoo, "chase": Chase, "script": Script}
