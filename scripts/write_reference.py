"""Write docs/reference/ from the code: python scripts/write_reference.py. A test fails while those pages are stale."""

import ast
import contextlib
import dataclasses
import inspect
import io
import itertools
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from result_keys import KEYS

import rollscope as rs
from rollscope import cli
from rollscope.cli.commands import COMMANDS
from rollscope.cli.parser import CommandParser
from rollscope.cli.settings_help import all_settings, default_text
from rollscope.config.facts import section_in
from rollscope.config.section import Section
from rollscope.diagnosis.outcome import Diagnosis
from rollscope.inference.actor import Actor, TrainedPolicy
from rollscope.storage.run_reader import Run
from rollscope.sweeps.comparison import Comparison, Group
from rollscope.video.hook_metrics import Metrics

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
NOTICE = "<!-- Written by scripts/write_reference.py. Change the code, and run that. -->"
# What rollscope hands to its users, though they never import it.
RETURNED_CLASSES = [Metrics, TrainedPolicy, Actor, Run, Comparison, Group, Diagnosis]


def cell(text: object) -> str:
    """Return text for a table's cell, in which `<name>`, `*` and `|` stay text."""
    parts = re.split(r"(`[^`]*`)", " ".join(str(text).split()))
    escaped = [part if part.startswith("`") else part.replace("<", "&lt;").replace("*", r"\*") for part in parts]
    return "".join(escaped).replace("|", r"\|")


def table(headers: list[str], rows: list[list[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def settings_page() -> Iterator[str]:
    yield "# Settings"
    yield (
        '`ppo.lr` is `rs.Config(ppo={"lr": ...})` in Python, `lr` under `[ppo]` in TOML, and `--ppo.lr` as a flag. '
        "[Runs](../runs.md#settings) has the rules."
    )
    for section, settings in itertools.groupby(all_settings().items(), key=lambda item: item[0].rpartition(".")[0]):
        if section:
            yield f"## {section}"
            yield f"As a class, this is `rs.{section_in(rs.Config.model_fields[section]).__name__}`."
        rows = [[f"`{name}`", default_text(field), cell(field.description)] for name, field in settings]
        yield table(["Setting", "Default", "Meaning"], rows)
    for entry in (rs.Learned, rs.Scripted, rs.Frozen):
        yield f"## rs.{entry.__name__}"
        yield str(inspect.getdoc(entry)).splitlines()[0]
        rows = [[f"`{name}`", cell(field.description)] for name, field in entry.model_fields.items()]
        yield table(["Argument", "Meaning"], rows)


def parser_of(name: str) -> CommandParser:
    """Return a command's parser as it stands when it prints its help."""
    printing = mock.patch.object(CommandParser, "print_help", autospec=True)
    with printing as print_help, contextlib.suppress(SystemExit), contextlib.redirect_stderr(io.StringIO()):
        cli.main([name, "--help"])
    return print_help.call_args.args[0]


def commands_page() -> Iterator[str]:
    yield "# Commands"
    yield "`rollscope COMMAND --help` also lists the [settings](settings.md) that a command takes as flags."
    for name, command in COMMANDS.items():
        yield f"## {name}"
        yield command.summary
        yield "\n".join(["```sh", *(f"rollscope {name} {example}" for example in command.examples), "```"])
        parser = parser_of(name)
        actions = [*parser.positionals, *(action for action in parser.options.values() if action.dest != "help")]
        rows = []
        for action in actions:
            words = " ".join(filter(None, [*action.option_strings, str(action.metavar or "")]))
            rows.append([cell(f"`{words.replace('|', ' or ')}`"), cell(action.help)])
        yield table(["Argument", "Meaning"], rows)


def signature_of(function: Any) -> str:
    """Return a signature without its annotations, which name internal types."""
    signature = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return str(signature.replace(parameters=parameters, return_annotation=signature.empty))


def docstring(thing: Any) -> Iterator[str]:
    """Yield a docstring as Markdown: its `Args` and the like as lists, and its example as code."""
    text, *sections = re.split(r"^(Args|Attributes|Returns|Raises|Example):\n", inspect.getdoc(thing) or "", flags=re.M)
    yield text.strip()
    for title, indented in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(indented).strip()
        if title == "Example":
            yield f"```py\n{body}\n```"
        elif title == "Returns":
            yield f"**Returns:** {cell(body)}"
        else:
            entries = [entry.partition(": ") for entry in re.split(r"\n(?=\S)", body)]
            lead = "Raises " if title == "Raises" else ""
            yield "\n".join(f"- {lead}`{name}`: {cell(meaning)}" for name, _, meaning in entries)


def attribute_lines(cls: type) -> Iterator[str]:
    """Yield a list item for each attribute that has a docstring, and for each field of a dataclass."""
    for node in ast.walk(ast.parse(inspect.getsource(cls))):
        is_class_body = isinstance(node, ast.ClassDef)
        if not is_class_body and getattr(node, "name", "") != "__init__":
            continue
        for statement, following in itertools.pairwise([*node.body, None]):
            if not isinstance(statement, ast.Assign | ast.AnnAssign):
                continue
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            name = ast.unparse(target).removeprefix("self.")
            has_docstring = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            if has_docstring and not name.startswith("_"):
                yield f"- `{name}`: {cell(following.value.value)}"
            elif is_class_body and dataclasses.is_dataclass(cls):
                yield f"- `{name}`"


def class_entry(name: str, cls: type, *, is_made_by_users: bool) -> Iterator[str]:
    yield f"## {name}"
    yield from docstring(cls)
    if is_made_by_users and "__init__" in vars(cls) and cls.__init__.__doc__:
        yield f"**`{name}{signature_of(cls.__init__)}`**"
        yield from docstring(cls.__init__)
    if "Attributes:" not in str(cls.__doc__):
        yield "\n".join(attribute_lines(cls))
    if issubclass(cls, rs.Callback | rs.Logger) and cls not in (rs.Callback, rs.Logger):
        return
    ours = [base for base in reversed(cls.__mro__) if base.__module__.startswith("rollscope")]
    members = {key: member for base in ours for key, member in vars(base).items() if not key.startswith("_")}
    for key, member in members.items():
        if inspect.isfunction(member) or isinstance(member, classmethod):
            yield f"**`.{key}{signature_of(getattr(cls, key)).replace('*args, **kwargs', '...')}`**"
            yield from docstring(getattr(cls, key))
        elif hasattr(member, "__get__") and member.__doc__:
            yield f"**`.{key}`**: {cell(member.__doc__)}"


def python_page() -> Iterator[str]:
    yield "# Python interface"
    yield "After `import rollscope as rs`. [Settings](settings.md) has `rs.Config`, its sections and its policies."
    exported = {name: getattr(rs, name) for name in rs.__all__}
    errors = {name: cls for name, cls in exported.items() if inspect.isclass(cls) and issubclass(cls, Exception)}
    for name, thing in exported.items():
        if inspect.isfunction(thing):
            yield f"## rs.{name}"
            yield f"**`rs.{name}{signature_of(thing)}`**"
            yield from docstring(thing)
        elif name not in errors and not issubclass(thing, Section):
            yield from class_entry(f"rs.{name}", thing, is_made_by_users=thing not in (rs.Episode, rs.Result))
    for cls in RETURNED_CLASSES:
        yield from class_entry(cls.__name__, cls, is_made_by_users=False)
    yield "## Errors"
    yield table(["Class", "Meaning"], [[f"`rs.{name}`", cell(cls.__doc__)] for name, cls in errors.items()])


def results_page() -> Iterator[str]:
    yield "# Result keys"
    yield (
        "A result is a flat dict, and one line of `metrics.jsonl`. Here `*` stands for `mean`, `min`, `max`, `std`, "
        "`sum` and `count`. **A key that has no values in an iteration is absent.**"
    )
    for title, keys in KEYS.items():
        yield f"## {title}"
        yield table(["Keys", "Hold"], [[f"`{key.replace(',', ', ')}`", meaning] for key, meaning in keys.items()])


def pages() -> dict[Path, str]:
    """Return the text of each page, by its path."""
    writers = {"settings": settings_page, "commands": commands_page, "python": python_page, "results": results_page}
    return {
        FOLDER / f"{name}.md": "\n\n".join([*filter(None, write()), NOTICE]) + "\n" for name, write in writers.items()
    }


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
