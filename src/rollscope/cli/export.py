"""`rollscope export`."""

from pathlib import Path

from rollscope.cli.parser import CommandParser
from rollscope.errors import printable
from rollscope.storage.run_reader import TABLES, load_run


def main(parser: CommandParser, arguments: list[str]) -> int:
    """Write one of a run's logs as CSV."""
    parser.add_argument("run", metavar="RUN", type=Path, help="the run folder")
    parser.add_argument(
        "table", metavar="TABLE", nargs="?", default="metrics", help=f"{', '.join(TABLES)}; the default is metrics"
    )
    parser.add_argument("--output", type=Path, metavar="FILE", help="the default is TABLE.csv in the run folder")
    args = parser.parse_intermixed_args(arguments)
    csv_path = load_run(args.run).to_csv(args.table, args.output)
    print(f"Wrote {printable(csv_path)}")
    return 0
