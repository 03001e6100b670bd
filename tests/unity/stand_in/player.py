#!/usr/bin/env python3
"""A stand-in for a Unity ML-Agents build. It takes Unity's flags, and plays a small game over real gRPC.

rollscope train unity:tests/unity/stand_in/player.py
"""

import argparse
import json
import os
import random
import signal
import struct
import sys
import time
from pathlib import Path

import grpc
import wire
from games import GAMES

STATISTICS = "a1d8f7b7-cec8-50f9-b78b-d3e165a78520"
PARAMETERS = "534c891e-810f-11ea-a9d0-822485860400"
ENGINE = "e951342c-4f7e-11ea-b238-784f4387d1f7"
# The game's own channel, which answers each message with its bytes reversed.
MIRROR = "0b9c6f1e-3a52-4d7e-9c41-5f2e8a7d6b10"
ENGINE_SETTINGS = ("resolution", "quality_level", "time_scale", "target_frame_rate", "capture_frame_rate")
FAULTS = ("exit", "kill", "freeze", "quit", "garbage", "huge", "linger")


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--mlagents-port", type=int, default=5004)
    parser.add_argument("-nographics", action="store_true")
    parser.add_argument("-batchmode", action="store_true")
    parser.add_argument("-logFile")
    parser.add_argument("--game", choices=GAMES, default="seek")
    parser.add_argument("--script", help="the JSON file that the game `script` plays")
    parser.add_argument("--channels-last", action="store_true", help="declare pictures as older packages do")
    parser.add_argument("--api", default="1.5.0")
    parser.add_argument("--trace", type=Path, help="a folder for PID.jsonl, with all that was sent and received")
    parser.add_argument("--fault", choices=FAULTS)
    parser.add_argument("--at", type=int, default=0, help="the step message that the fault replaces; 0 is the launch")
    parser.add_argument("--once", type=Path, help="fail only if this file can be newly made")
    return parser.parse_args()


class Academy:
    """Gathers the agents' reports, and calls Python in each tick that has any, as Unity's Academy does."""

    def __init__(self, options):
        self.options, self.seed, self.parameters = options, 0, {}
        self.outbox, self._samplers, self._messages = b"", {}, 0
        self._sizes, self._announced, self._reports, self._asking, self._statistics = {}, set(), {}, {}, []
        self._old = options.api < "1.3"
        channel = grpc.insecure_channel(f"localhost:{options.mlagents_port}")
        self._call = channel.unary_unary("/communicator_objects.UnityToExternalProto/Exchange")

    def trace(self, **entry):
        if self.options.trace:
            self.options.trace.mkdir(exist_ok=True)
            with (self.options.trace / f"{os.getpid()}.jsonl").open("a") as file:
                print(json.dumps(entry), file=file)

    def subscribe(self, name, continuous=0, branches=()):
        self._sizes.setdefault(name, (continuous, branches))
        self._reports.setdefault(name, [])

    def put(self, name, id, observations, **more):
        self._reports[name].append(wire.agent(id, observations, **more))
        if not more.get("done"):
            self._asking.setdefault(name, []).append(id)

    def record(self, key, value, aggregation):
        self._statistics.append([key, float(value), aggregation])
        self.outbox += wire.side_message(STATISTICS, wire.text(key) + struct.pack("<fi", value, aggregation))

    def run(self):
        self.trace(flags=sys.argv[1:], port=self.options.mlagents_port)
        self._fail_if_due()
        welcome = self._exchange(wire.hello(self.options.api)).inner(2)
        self.seed = welcome.whole(1)
        self.trace(seed=self.seed, areas=welcome.whole(5))
        game = GAMES[self.options.game](self)
        self._obey(self._exchange(wire.envelope(200)).inner(1), game)
        while True:
            self.parameters.update({name: draw() for name, draw in self._samplers.items()})
            game.report()
            game.act(self._obey(self._send(), game) if any(self._reports.values()) else {})

    def _exchange(self, message):
        try:
            answer = wire.Fields(self._call(message, wait_for_ready=not self._messages))
        except grpc.RpcError:
            raise SystemExit("Lost the trainer.") from None
        if answer.inner(1).whole(1) != 200:
            self.trace(goodbye=True)
            time.sleep(3600 * (self.options.fault == "linger"))
            raise SystemExit(0)
        return answer.inner(3)

    def _send(self):
        self._messages += 1
        new = [name for name, reports in self._reports.items() if reports and name not in self._announced]
        self._announced.update(new)
        behaviours = [wire.behaviour(name, *self._sizes[name], old=self._old) for name in new]
        message = self._fail_if_due() or wire.step(self._reports, behaviours, self.outbox)
        self.trace(message=self._messages, statistics=self._statistics)
        self._reports, self.outbox, self._statistics = {name: [] for name in self._reports}, b"", []
        return self._exchange(message).inner(1)

    def _obey(self, orders, game):
        """Apply side-channel messages and any reset, and return the decisions by behaviour and agent."""
        asking, self._asking = self._asking, {}
        for channel, payload in wire.side_messages(orders.blob(5)):
            self._hear(channel, payload)
        if orders.whole(4) == 1:
            self.trace(reset=True)
            game.reset()
            return {}
        sent = {entry.blob(1).decode(): entry.inner(2).each(1) for entry in orders.each(1)}
        decisions = {
            name: {id: self._action(name, action) for id, action in zip(ids, sent[name], strict=True)}
            for name, ids in asking.items()
        }
        self.trace(actions=decisions)
        return decisions

    def _action(self, name, action):
        continuous, branches = self._sizes[name]
        amounts, choices = action.reals(6), action.wholes(7)
        if self._old:
            amounts, choices = ([], list(map(int, action.reals(1)))) if branches else (action.reals(1), [])
        if len(amounts) != continuous or not all(0 <= c < size for c, size in zip(choices, branches, strict=True)):
            raise SystemExit(f"{name} cannot do {amounts}, {choices}.")
        return amounts, choices

    def _hear(self, channel, payload):
        if channel == MIRROR:
            self.outbox += wire.side_message(MIRROR, payload[::-1])
            self.trace(mirror=payload.hex())
        elif channel == ENGINE:
            kind = payload[0]
            values = struct.unpack({0: "<2i", 2: "<f"}.get(kind, "<i"), payload[4:])
            self.trace(engine=[ENGINE_SETTINGS[kind], *values])
        elif channel == PARAMETERS:
            end = 4 + int.from_bytes(payload[:4], "little")
            self._set_parameter(payload[4:end].decode(), payload[end], payload[end + 4 :])

    def _set_parameter(self, name, sampled, data):
        self._samplers.pop(name, None)
        if not sampled:
            [self.parameters[name]] = struct.unpack("<f", data)
            self.trace(parameter=[name, self.parameters[name]])
            return
        seed, kind = struct.unpack_from("<2i", data)
        figures = [value for (value,) in struct.iter_unpack("<f", data[12 if kind == 2 else 8 :])]
        draws, pairs = random.Random(seed), list(zip(figures[::2], figures[1::2], strict=True))
        self._samplers[name] = lambda: (draws.gauss if kind == 1 else draws.uniform)(*draws.choice(pairs))
        self.trace(sampler=[name, kind, figures], sampler_seed=seed)

    def _fail_if_due(self):
        """Misbehave as asked, and return any message that goes in place of the true one."""
        fault = self.options.fault
        if self.options.at != self._messages or fault is None:
            return None
        try:
            if self.options.once:
                self.options.once.touch(exist_ok=False)
        except FileExistsError:
            return None
        if fault == "exit":
            print("NullReferenceException in Goal.Update", flush=True)
            os._exit(3)
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(3600 * (fault == "freeze"))
        huge = wire.step(self._reports, [], self.outbox) + wire.blob(15, bytes(5 * 2**20)) if fault == "huge" else None
        return {"quit": wire.envelope(400), "garbage": b"\xff" * 9}.get(fault, huge)


if __name__ == "__main__":
    given = parse_options()
    if given.logFile:
        sys.stdout = sys.stderr = open(given.logFile, "w")  # noqa: SIM115
    Academy(given).run()
