#!/usr/bin/env python3
"""A stand-in for a Unity ML-Agents build. It takes Unity's flags, and plays a small game over real gRPC.

rollscope train unity:tests/unity/stand_in/player.py

With `--models` it needs no trainer, and plays ONNX files as a shipped game does. See `alone.py`.
"""

import argparse
import json
import math
import os
import random
import signal
import struct
import sys
import time
from pathlib import Path
from typing import NamedTuple

import grpc
import wire
from games import GAMES, SENSES

STATISTICS = "a1d8f7b7-cec8-50f9-b78b-d3e165a78520"
PARAMETERS = "534c891e-810f-11ea-a9d0-822485860400"
ENGINE = "e951342c-4f7e-11ea-b238-784f4387d1f7"
# The game's own channel, which answers each message with its bytes reversed.
REVERSER = "0b9c6f1e-3a52-4d7e-9c41-5f2e8a7d6b10"

# These are in the order of the numbers by which they are sent.
UNIFORM, GAUSSIAN, RANGES = range(3)
ENGINE_SETTINGS = ("resolution", "quality_level", "time_scale", "target_frame_rate", "capture_frame_rate")

RESET_COMMAND = 1
FOR_EVER_SECONDS = 3600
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
    parser.add_argument("--senses", choices=SENSES, default="vector", help="what the agents of `chase` observe")
    parser.add_argument("--editor", action="store_true", help="behave as the Editor does")
    parser.add_argument("--models", type=Path, help="a folder with BEHAVIOUR.onnx for each behaviour, to play alone")
    parser.add_argument("--deterministic", action="store_true", help="with --models: Deterministic Inference")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="with --models: one game for each")
    parser.add_argument("--api", default="1.5.0")
    parser.add_argument("--trace", type=Path, help="a folder for PID.jsonl, with all that was sent and received")
    parser.add_argument("--fault", choices=FAULTS)
    parser.add_argument("--at", type=int, default=0, help="the step message that the fault replaces; 0 is the launch")
    parser.add_argument("--once", type=Path, help="fail only if this file can be newly made")
    return parser.parse_args()


class ActionSizes(NamedTuple):
    continuous: int
    branches: list[int]


class Action(NamedTuple):
    continuous: list[float]
    discrete: list[int]


class Academy:
    """Gathers the agents' reports, and calls Python in each tick that has any, as Unity's Academy does."""

    def __init__(self, options):
        self.options = options
        self.seed = 0
        self.parameters = {}
        self._samplers = {}
        self._screen = "full"
        self._time_scale = 1.0
        self._has_old_actions = options.api < "1.3"
        self._action_sizes = {}
        self._announced_behaviours = set()
        self._message_count = 0

        # What goes into the next message. The encoded reports, and the ids of those that ask, are by behaviour.
        self._reports = {}
        self._asking = {}
        self._statistics = []
        self.side_channel_bytes = b""

        channel = grpc.insecure_channel(f"localhost:{options.mlagents_port}")
        self._call = channel.unary_unary("/communicator_objects.UnityToExternalProto/Exchange")

    def add_behaviour(self, name, continuous=0, branches=()):
        """Declare a behaviour's actions, unless that has been done."""
        self._action_sizes.setdefault(name, ActionSizes(continuous, list(branches)))
        self._reports.setdefault(name, [])

    def report(self, behaviour, agent_id, observations, **fields):
        """Add an agent to the next message. Unless it is done, it asks for an action."""
        self._reports[behaviour].append(wire.agent(agent_id, observations, **fields))
        if not fields.get("done"):
            self._asking.setdefault(behaviour, []).append(agent_id)

    def record(self, key, value, aggregation):
        """Add a statistic to the next message, as Unity's `StatsRecorder.Add` does."""
        self._statistics.append([key, float(value), aggregation])
        payload = wire.text(key) + struct.pack("<fi", value, aggregation)
        self.side_channel_bytes += wire.side_message(STATISTICS, payload)

    def run(self):
        self._trace(flags=sys.argv[1:], port=self.options.mlagents_port)
        self._fail_if_due()
        welcome = self._exchange(wire.hello(self.options.api)).get_message(2)
        self.seed = welcome.get_int(1)
        self._trace(seed=self.seed, areas=welcome.get_int(5))

        game = GAMES[self.options.game](self)
        first_command = self._exchange(wire.envelope(wire.OK)).get_message(1)
        self._obey(first_command, game)
        while True:
            for name, draw in self._samplers.items():
                self.parameters[name] = draw()
            game.report()
            if any(self._reports.values()):
                self._obey(self._send_step(), game)

    def _trace(self, **entry):
        if self.options.trace:
            self.options.trace.mkdir(exist_ok=True)
            with (self.options.trace / f"{os.getpid()}.jsonl").open("a") as file:
                print(json.dumps(entry), file=file)

    def _exchange(self, message):
        """Call Python, and return the input in its answer. Exit if it says to quit."""
        try:
            # The Editor may be started before the trainer listens.
            answer = wire.Message(self._call(message, wait_for_ready=self._message_count == 0))
        except grpc.RpcError:
            raise SystemExit("Lost the trainer.") from None
        header = answer.get_message(1)
        if header.get_int(1) != wire.OK:
            self._trace(goodbye=True)
            if self.options.fault == "linger":
                time.sleep(FOR_EVER_SECONDS)
            raise SystemExit(0)
        return answer.get_message(3)

    def _send_step(self):
        """Send what has been gathered, and return Python's command."""
        self._message_count += 1
        message = self._fail_if_due()
        if message is None:
            message = wire.step(self._reports, self._announce_new_behaviours(), self.side_channel_bytes)
        self._trace(message=self._message_count, statistics=self._statistics)
        self._reports = {name: [] for name in self._reports}
        self._statistics = []
        self.side_channel_bytes = b""
        return self._exchange(message).get_message(1)

    def _announce_new_behaviours(self):
        """Return the encoded behaviours whose first agents are in the next message."""
        behaviours = []
        for name, reports in self._reports.items():
            if reports and name not in self._announced_behaviours:
                self._announced_behaviours.add(name)
                sizes = self._action_sizes[name]
                behaviours.append(wire.behaviour(name, sizes.continuous, sizes.branches, old=self._has_old_actions))
        return behaviours

    def _obey(self, command, game):
        """Apply a command's side-channel messages, and then reset the game or give it its actions."""
        asking = self._asking
        self._asking = {}
        for channel, payload in wire.side_messages(command.get_bytes(5)):
            self._receive_side_message(channel, payload)
        if command.get_int(4) == RESET_COMMAND:
            self._trace(reset=True, screen=self._screen, speed=self._time_scale)
            # The game's objects stay. Only its handlers of OnEnvironmentReset and OnEpisodeBegin run.
            game.reset()
        else:
            decisions = self._read_decisions(command, asking)
            self._trace(actions=decisions)
            game.act(decisions)

    def _read_decisions(self, command, asking):
        """Return the actions by behaviour and agent id. They are sent in the order in which the agents asked."""
        sent = {}
        for entry in command.get_messages(1):
            behaviour = entry.get_bytes(1).decode()
            sent[behaviour] = entry.get_message(2).get_messages(1)
        decisions = {}
        for behaviour, agent_ids in asking.items():
            actions = [self._read_action(behaviour, message) for message in sent[behaviour]]
            decisions[behaviour] = dict(zip(agent_ids, actions, strict=True))
        return decisions

    def _read_action(self, behaviour, message):
        sizes = self._action_sizes[behaviour]
        if not self._has_old_actions:
            action = Action(continuous=message.get_floats(6), discrete=message.get_ints(7))
        elif sizes.branches:
            action = Action(continuous=[], discrete=[int(value) for value in message.get_floats(1)])
        else:
            action = Action(continuous=message.get_floats(1), discrete=[])
        choices_fit = all(0 <= choice < size for choice, size in zip(action.discrete, sizes.branches, strict=True))
        if len(action.continuous) != sizes.continuous or not choices_fit:
            raise SystemExit(f"{behaviour} cannot do {action.continuous}, {action.discrete}.")
        return action

    def _receive_side_message(self, channel, payload):
        if channel == REVERSER:
            self.side_channel_bytes += wire.side_message(REVERSER, payload[::-1])
            self._trace(mirror=payload.hex())
        elif channel == ENGINE:
            (number,) = struct.unpack_from("<i", payload)
            setting = ENGINE_SETTINGS[number]
            layout = {"resolution": "<2i", "time_scale": "<f"}.get(setting, "<i")
            self._set_engine(setting, struct.unpack(layout, payload[4:]))
        elif channel == PARAMETERS:
            self._set_parameter(payload)

    def _set_engine(self, setting, values):
        self._trace(engine=[setting, *values])
        if setting == "resolution":
            # Nothing else makes a player leave the full screen.
            self._screen = values
        elif setting == "time_scale":
            self._time_scale = min(max(values[0], 1), 100 if self.options.editor else math.inf)

    def _set_parameter(self, payload):
        (name_length,) = struct.unpack_from("<i", payload)
        name_end = 4 + name_length
        name = payload[4:name_end].decode()
        (is_sampled,) = struct.unpack_from("<i", payload, name_end)
        data = payload[name_end + 4 :]

        self._samplers.pop(name, None)
        if is_sampled:
            self._set_sampler(name, data)
        else:
            (value,) = struct.unpack("<f", data)
            self.parameters[name] = value
            self._trace(parameter=[name, value])

    def _set_sampler(self, name, data):
        seed, sampler = struct.unpack_from("<2i", data)
        # The bounds of ranges are a list, which starts with its length.
        arguments = wire.unpack_floats(data[12:] if sampler == RANGES else data[8:])
        pairs = list(zip(arguments[::2], arguments[1::2], strict=True))
        rng = random.Random(seed)
        distribution = rng.gauss if sampler == GAUSSIAN else rng.uniform
        # Ranges are picked by their widths. If none has any, it is always the first.
        widths = [high - low for low, high in pairs]
        weights = widths if sampler == RANGES and any(widths) else [1] + [0] * (len(pairs) - 1)
        self._samplers[name] = lambda: distribution(*rng.choices(pairs, weights)[0])
        self._trace(sampler=[name, sampler, arguments], sampler_seed=seed)

    def _fail_if_due(self):
        """Misbehave as the flags ask, and return any message that goes in place of the true one."""
        if not self._fault_is_due():
            return None
        match self.options.fault:
            case "exit":
                print("NullReferenceException in Goal.Update", flush=True)
                os._exit(3)
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "freeze":
                time.sleep(FOR_EVER_SECONDS)
            case "quit":
                return wire.envelope(wire.QUIT)
            case "garbage":
                return b"\xff" * 9
            case "huge":
                unknown_field = wire.bytes_field(15, bytes(5 * 2**20))
                return wire.step(self._reports, [], self.side_channel_bytes) + unknown_field
        return None

    def _fault_is_due(self):
        if self.options.fault is None or self.options.at != self._message_count:
            return False
        if self.options.once:
            try:
                self.options.once.touch(exist_ok=False)
            except FileExistsError:
                return False
        return True


def default_log():
    """Return where a player on Linux writes, unless it is told otherwise."""
    folder = Path.home() / ".config" / "unity3d" / "StandIn" / "Game"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / "Player.log"


def main():
    options = parse_options()
    if options.models:
        from alone import play_alone

        print(json.dumps([play_alone(GAMES[options.game], options, seed) for seed in options.seeds]))
        return
    if options.logFile != "-":
        path = options.logFile or default_log()
        # It stays open until the process ends, so that it also gets a last traceback.
        log = open(path, "w")  # noqa: SIM115
        sys.stdout = log
        sys.stderr = log
    Academy(options).run()


if __name__ == "__main__":
    main()
