"""`rollscope sweep`."""

import re
from typing import Any

from rollscope.cli import flags
from rollscope.cli.compare import add_scoring_arguments, print_comparison
from rollscope.cli.parser import CommandParser
from rollscope.cli.setting_flag import SettingFlag
from rollscope.cli.train import with_a_limit
from rollscope.errors import ConfigError
from rollscope.sweeps.sweeping import DEFAULT_SEEDS, sweep
from rollscope.sweeps.variations import looks_like_range

# As in `100,000` or `0,001`.
_PART_OF_A_NUMBER = re.compile(r"0\d+")
_OPENING = "[{"
_CLOSING = "]}"


def main(parser: CommandParser, arguments: list[str]) -> int:
    """Run a sweep and print its comparison. The status is 1 if some run failed."""
    flags.add_env_arguments(parser)
    parser.add_argument(
        "--vary",
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=A,B",
        help="a setting and its values, or with --trials a range such as ppo.lr=1e-5:1e-2:log; may be repeated",
    )
    parser.add_argument(
        "--seeds", type=int, default=DEFAULT_SEEDS, metavar="N", help=f"runs for each setting [{DEFAULT_SEEDS}]"
    )
    parser.add_argument("--trials", type=int, metavar="N", help="search with N runs, and then confirm the winner")
    add_scoring_arguments(parser)
    args, settings = flags.parse(parser, arguments)
    if args.env is None and len(args.vary) > 1 and "=" not in args.vary[-1] and not args.config:
        args.env = args.vary.pop()
    vary = _read_vary(args.vary)
    config = flags.config_from_arguments(parser, args, settings)
    if not any(key.startswith("stop.") for key in vary):
        config = with_a_limit(config)

    options = {name: getattr(args, name) for name in ("seeds", "trials", "jobs", "episodes", "metric")}
    comparison = print_comparison(args, lambda: sweep(config, vary, **options))
    return 1 if comparison.left_out else 0


def _read_vary(words: list[str]) -> dict[str, Any]:
    """Return the lists and ranges that `--vary` gives. Each value is read as its setting's own flag would read it."""
    texts: list[str] = []
    for word in words:
        # The shell parts `ppo.lr=1e-4, 1e-3` at the space.
        continues_list = bool(texts) and (texts[-1].endswith(",") or word.startswith(",") or _depth_at_end(texts[-1]))
        if continues_list:
            texts[-1] += f" {word}"
        else:
            texts.append(word)
    vary: dict[str, Any] = {}
    for text in texts:
        name, equals, values = (part.strip() for part in text.partition("="))
        if not (name and equals and values):
            raise ConfigError(f"--vary takes KEY=A,B, as in --vary ppo.lr=1e-4,1e-3, and was given {text!r}.")
        key = ".".join(SettingFlag(f"--{name}").path)
        if key in vary:
            raise ConfigError(f"{key} is varied twice. Give all its values at once.")
        vary[key] = (
            values if looks_like_range(values) else [_value_of(name, item) for item in _split_items(name, values)]
        )
    return vary


def _value_of(name: str, text: str) -> Any:
    flag = SettingFlag(f"--{name}")
    flag.words.append(text)
    return flag.value()


def _split_items(name: str, text: str) -> list[str]:
    """Split text at the commas that lie outside brackets and quotes."""
    items: list[str] = []
    for piece in text.split(","):
        if items and _depth_at_end(items[-1]):
            items[-1] += f",{piece}"
        else:
            items.append(piece)
    items = [item.strip() for item in items if item.strip()]
    if any(_PART_OF_A_NUMBER.fullmatch(item) for item in items[1:]):
        raise ConfigError(f"In --vary {name}={text}, a comma parts two values. Write 100_000 or 0.001 for one number.")
    return items


def _depth_at_end(text: str) -> int:
    """Return how many brackets and quotes are open at the end of some text."""
    unquoted = re.sub(r'"[^"]*"|\'[^\']*\'', "", text)
    open_brackets = sum(map(unquoted.count, _OPENING)) - sum(map(unquoted.count, _CLOSING))
    return max(open_brackets, 0) + unquoted.count('"')
