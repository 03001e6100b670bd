"""`rollscope watch`."""

import contextlib
import sys
from pathlib import Path

from rollscope.cli.parser import CommandParser
from rollscope.watch.server import REPLAY_TIMEOUT_S, WatchServer


def main(parser: CommandParser, arguments: list[str]) -> int:
    """Print the live page's URL, and serve it until Ctrl-C."""
    parser.add_argument("runs", metavar="RUN", type=Path, nargs="+", help="run folders, or folders of runs")
    parser.add_argument("--port", type=int, default=0, metavar="N", help="the default is any free one")
    parser.add_argument(
        "--replay-timeout",
        type=float,
        default=REPLAY_TIMEOUT_S,
        metavar="SECONDS",
        help=f"the longest that the replay of one episode may take [{REPLAY_TIMEOUT_S:g}]",
    )
    args = parser.parse_intermixed_args(arguments)
    if not args.replay_timeout > 0:
        parser.error("--replay-timeout must be above 0")
    server = WatchServer([run.expanduser() for run in args.runs], args.port, args.replay_timeout)
    server.give_way_to_training()
    print(server.url, flush=True)
    print("Open that in a browser on this machine. Ctrl-C ends the server, and no training.", file=sys.stderr)
    with contextlib.suppress(KeyboardInterrupt):
        server.run()
    return 0
