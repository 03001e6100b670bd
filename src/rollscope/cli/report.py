"""`rollscope report`."""

from pathlib import Path

from rollscope.cli.parser import CommandParser
from rollscope.errors import printable
from rollscope.report.page import EMBED_MB, write_report


def main(parser: CommandParser, arguments: list[str]) -> int:
    """Write the HTML report of one or more runs."""
    parser.add_argument("runs", metavar="RUN", type=Path, nargs="+", help="run folders; several are overlaid")
    parser.add_argument("--output", type=Path, metavar="FILE", help="the default is report.html in the first run")
    parser.add_argument(
        "--embed-mb",
        type=float,
        default=EMBED_MB,
        metavar="MB",
        help=f"how much of the videos and images goes inside the page; the rest is linked [{EMBED_MB:g}]",
    )
    args = parser.parse_intermixed_args(arguments)
    page_path = write_report(*args.runs, output=args.output, embed_mb=args.embed_mb)
    print(f"Wrote {printable(page_path)}")
    return 0
