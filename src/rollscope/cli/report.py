"""`rollscope report`."""

import math
from pathlib import Path

from rollscope.cli.parser import CommandParser
from rollscope.errors import printable
from rollscope.report.page import EMBED_MB, WrittenReport, write_page


def main(parser: CommandParser, arguments: list[str]) -> int:
    """Write the HTML report of one or more runs."""
    parser.add_argument("runs", metavar="RUN", type=Path, nargs="+", help="run folders, or folders of runs")
    parser.add_argument("--output", type=Path, metavar="FILE", help="the default is report.html in the first folder")
    parser.add_argument(
        "--embed-mb",
        type=float,
        default=EMBED_MB,
        metavar="MB",
        help=f"how much of the videos and images goes inside the page; the rest is linked [{EMBED_MB:g}]",
    )
    args = parser.parse_intermixed_args(arguments)
    report = write_page([run.expanduser() for run in args.runs], args.output, args.embed_mb)
    if report.linked_count:
        print(note_on_links(report))
    print(f"Wrote {printable(report.path)}")
    return 0


def note_on_links(report: WrittenReport) -> str:
    """Return what whoever passes a report on must know of the videos and images that lie outside it."""
    return (
        f"The page only links to {report.linked_count:,} of its videos and images, so a copy sent alone lacks them. "
        f"To include all: rollscope report RUN --embed-mb {math.ceil(report.media_mb)}"
    )
