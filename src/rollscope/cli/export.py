"""`rollscope export`."""

import argparse
from pathlib import Path

from rollscope.cli.parser import CommandParser
from rollscope.errors import ConfigError, printable, suggest
from rollscope.storage.run_reader import TABLES, load_run

_ONNX = "onnx"


def main(parser: CommandParser, arguments: list[str]) -> int:
    """Write a run's policy as ONNX, or one of its logs as CSV."""
    _add_arguments(parser)
    args = parser.parse_intermixed_args(arguments)
    if args.what == _ONNX:
        _export_policies(args)
        return 0

    if args.what not in TABLES:
        raise ConfigError(f"Cannot export {args.what!r}. {suggest(args.what, [_ONNX, *TABLES])}")
    names_onnx_file = args.output is not None and args.output.suffix.lower() == ".onnx"
    if args.unity or args.policy is not None or args.trust_code or names_onnx_file:
        raise ConfigError(f"This would write {args.what} as CSV. For the policy, write: rollscope export RUN onnx ...")
    csv_path = load_run(args.run).to_csv(args.what, args.output)
    print(f"Wrote {printable(csv_path)}")
    return 0


def _add_arguments(parser: CommandParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="the run folder; for onnx, also one checkpoint")
    parser.add_argument(
        "what",
        metavar="WHAT",
        nargs="?",
        default="metrics",
        help=f"onnx, for the best checkpoint's policy, or a table: {', '.join(TABLES)}; the default is metrics",
    )
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="a file or a folder; the default is in the run folder"
    )
    parser.add_argument("--policy", metavar="ID", help="which policy, if the run has several")
    parser.add_argument("--unity", action="store_true", help="write a model for each behaviour, as ML-Agents loads it")
    parser.add_argument(
        "--trust-code",
        action="store_true",
        help="let the checkpoint run code that lies outside your project and your installed packages",
    )


def _export_policies(args: argparse.Namespace) -> None:
    from rollscope.inference.run_files import export_checkpoint
    from rollscope.storage.finding import find_checkpoint

    checkpoint = find_checkpoint(args.run, args.policy)
    files = export_checkpoint(checkpoint, args.policy, args.output, unity=args.unity, trust_code=args.trust_code)
    for path, file in files.items():
        print(f"Wrote {printable(path)}, from iteration {checkpoint.iteration}. It was checked in onnxruntime.")
        lines = [f"input   {text}" for text in file.inputs]
        if not args.unity:
            lines += [f"output  {text}" for text in file.outputs]
        lines += [f"note    {text}" for text in file.notes]
        for line in lines:
            print(f"  {printable(line)}")
