"""Conflict avoidance in a round sector of airspace: a multi-agent env of real size.

Aircraft enter at the edge, each under a call sign that never repeats, and make for an exit on the far side. Each
sees its own course and its nearest neighbours, and picks a turn. Two aircraft closer than SEPARATION are in conflict.

    rollscope train --config examples/air_traffic.toml
"""

import math
from dataclasses import dataclass, field

import numpy as np
from gymnasium import spaces

RADIUS = 50.0  # nautical miles
SEPARATION = 5.0
SPEED = 2.0  # miles a step
TURNS = np.radians([0.0, -15.0, 15.0])
NEIGHBOURS = 3
SIGHT = 30.0
LONGEST_FLIGHT = 90  # steps


@dataclass
class Aircraft:
    """Places are complex numbers: east + i * north."""

    place: complex
    heading: float
    exit: complex
    trail: list[complex] = field(default_factory=list)
    in_conflict: bool = False


class AirTraffic:
    """A dict-style multi-agent env. `info["conflicts"]` counts the pairs that lost separation in this step."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 12}
    observation_space = spaces.Dict(
        {
            # Distance to the exit, and the cosine and sine of its bearing from the nose.
            "own": spaces.Box(-3, 3, (3,), np.float32),
            # For each neighbour, in this aircraft's frame: present, place (2), velocity (2), and the miss distance
            # and time of the closest approach.
            "traffic": spaces.Box(-3, 3, (NEIGHBOURS, 7), np.float32),
        }
    )
    action_space = spaces.Discrete(len(TURNS))

    def __init__(self, arrivals=0.2, steps=150, render_mode=None):
        self.arrivals, self.steps, self.render_mode = arrivals, steps, render_mode
        self.rng = np.random.default_rng()

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.time, self.flights, self.pairs, self.total_conflicts = 0, {}, set(), 0
        # The whole timetable is drawn now, so that every policy meets the same traffic under a seed.
        self.timetable = {}
        gate = 0.0
        for time in range(self.steps - 20):
            if time == 0 or self.rng.random() < self.arrivals:
                gate += self.rng.uniform(0.6, 2 * math.pi - 0.6)
                self.timetable[time] = (
                    f"RS{self.rng.integers(100, 1000)}{time:03d}",
                    gate,
                    self.rng.uniform(-0.35, 0.35),
                )
        self._admit()
        return self._observe(), {}

    def _admit(self):
        if self.time in self.timetable:
            name, gate, offset = self.timetable[self.time]
            place, exit = RADIUS * np.exp(1j * gate), -RADIUS * np.exp(1j * (gate + offset))
            self.flights[name] = Aircraft(complex(place), float(np.angle(exit - place)), complex(exit))

    def step(self, actions):
        self.time += 1
        rewards = {name: self._fly(self.flights[name], action) for name, action in actions.items()}
        self._admit()
        conflicts = self._find_conflicts()
        obs = self._observe()
        terminated, truncated = {"__all__": False}, {"__all__": self.time >= self.steps}
        for name in actions:
            aircraft = self.flights[name]
            rewards[name] -= 1.0 * aircraft.in_conflict
            terminated[name] = abs(aircraft.exit - aircraft.place) < 2 * SPEED or abs(aircraft.place) > RADIUS + SPEED
            truncated[name] = len(aircraft.trail) >= LONGEST_FLIGHT
            if terminated[name] or truncated[name]:
                del self.flights[name]
        return obs, rewards, terminated, truncated, {"conflicts": conflicts}

    @staticmethod
    def _fly(aircraft, action):
        """Move one aircraft, and return its reward for progress: 0.05 for a step straight at the exit."""
        before = abs(aircraft.exit - aircraft.place)
        aircraft.trail.append(aircraft.place)
        aircraft.heading += TURNS[action]
        aircraft.place += SPEED * complex(math.cos(aircraft.heading), math.sin(aircraft.heading))
        return 0.05 * (before - abs(aircraft.exit - aircraft.place)) / SPEED - 0.005 * (action != 0)

    def _find_conflicts(self):
        flights = list(self.flights.items())
        pairs = {
            (one, other)
            for index, (one, a) in enumerate(flights)
            for other, b in flights[:index]
            if abs(a.place - b.place) < SEPARATION
        }
        involved = {name for pair in pairs for name in pair}
        for name, aircraft in flights:
            aircraft.in_conflict = name in involved
        new, self.pairs = len(pairs - self.pairs), pairs
        self.total_conflicts += new
        return new

    def _observe(self):
        if not self.flights:
            return {}
        count, fleet = len(self.flights), self.flights.values()
        places, exits = np.array([a.place for a in fleet]), np.array([a.exit for a in fleet])
        noses = np.exp(1j * np.array([a.heading for a in fleet]))
        to_exit = (exits - places) / noses
        own = np.stack([abs(to_exit) / RADIUS, np.cos(np.angle(to_exit)), np.sin(np.angle(to_exit))], axis=1)
        # Row i holds every aircraft as aircraft i sees it.
        offset, motion = (places - places[:, None]) / noses[:, None], noses / noses[:, None] - 1
        soonest = np.clip(-(offset * motion.conj()).real / (abs(motion) ** 2 + 1e-9), 0, SIGHT)
        miss = abs(offset + motion * soonest)
        seen = (abs(offset) < SIGHT) & ~np.eye(count, dtype=bool)
        parts = [
            seen,
            offset.real / SIGHT,
            offset.imag / SIGHT,
            motion.real,
            motion.imag,
            miss / SIGHT,
            soonest / SIGHT,
        ]
        features = np.stack(parts, axis=2) * seen[:, :, None]
        # The most pressing neighbours come first: those that will pass close, and soon.
        urgent = np.argsort(np.where(seen, miss + 0.3 * soonest, np.inf), axis=1)[:, :NEIGHBOURS]
        traffic = np.zeros((count, NEIGHBOURS, 7), np.float32)
        traffic[:, : urgent.shape[1]] = features[np.arange(count)[:, None], urgent]
        return {name: {"own": own[i].astype(np.float32), "traffic": traffic[i]} for i, name in enumerate(self.flights)}

    def render(self):
        from PIL import Image, ImageDraw, ImageFont

        # Drawn at twice the size and then shrunk, which smooths the lines.
        size = 960
        scale = size / (2 * RADIUS + 14)
        image = Image.new("RGB", (size, size), (12, 20, 30))
        draw, font = ImageDraw.Draw(image), ImageFont.load_default(24)

        def point(place):
            return size / 2 + place.real * scale, size / 2 - place.imag * scale

        def ring(place, radius, **style):
            x, y = point(place)
            draw.ellipse([x - radius * scale, y - radius * scale, x + radius * scale, y + radius * scale], **style)

        ring(0j, RADIUS, fill=(18, 32, 46), outline=(70, 100, 125), width=3)
        for name, aircraft in self.flights.items():
            colour = (255, 85, 75) if aircraft.in_conflict else (110, 225, 170)
            nose = complex(math.cos(aircraft.heading), math.sin(aircraft.heading))
            draw.line([point(p) for p in [*aircraft.trail, aircraft.place]], fill=(55, 95, 110), width=3)
            ring(aircraft.exit, 0.6, fill=(150, 170, 190))
            # Two rings touch when their aircraft are SEPARATION apart.
            ring(aircraft.place, SEPARATION / 2, outline=colour, width=3)
            draw.polygon([point(aircraft.place + nose * corner) for corner in (1.7, -1 + 1j, -0.4, -1 - 1j)], colour)
            draw.text(point(aircraft.place + 3.2), name[:5], (170, 190, 205), font, "lm")
        draw.text((20, 16), f"conflicts {self.total_conflicts}", (235, 240, 245), ImageFont.load_default(34))
        return np.asarray(image.reduce(2))


def fly_straight(obs):
    """The baseline: every aircraft enters on course for its exit, and stays on it."""
    return 0
