"""Writes docs/reference/ from the config types, the commands and the docstrings.

python tools/reference.py
"""

import ast
import inspect
import json
import re
import textwrap
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import click
import typer
from pydantic import BaseModel

import sarto
from sarto.cli import app
from sarto_core.config import Config
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.groups import choices, compose_groups, group_names, read_choice

FOLDER = Path(__file__).resolve().parents[1] / "docs" / "reference"
NOTICE = "<!-- tools/reference.py writes this page from the source. -->"
BY_DATA = "by data set"
PAGES = {
    "engine": "engines.md",
    "aggregator": "robustness.md",
    "attack": "robustness.md",
    "privacy": "privacy.md",
    "compression": "slow-links.md#compression",
    "data": "your-data.md",
    "partition": "data-sets.md#partitions",
    "split": "data-sets.md#splits",
    "model": "models.md",
    "server": "algorithms/README.md#server-optimisers",
    "onboarding": "onboarding.md",
    "preset": "comparing.md#beside-published-figures",
}


def table(heading: str, rows: Iterable[Iterable[str]]) -> str:
    """Format rows under a heading whose cells are divided by commas."""
    cells = [heading.split(", "), ["---"] * len(heading.split(", ")), *rows]
    return "\n".join(f"| {' | '.join(' '.join(c.split()) for c in row)} |" for row in cells)


def code(value: Any) -> str:
    """Format a value as it is typed."""
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    return "" if value in (None, {}) else BY_DATA if value == BY_DATA else f"`{text}`"


def field_docstrings(kind: type[BaseModel]) -> dict[str, str]:
    """Return the docstring under each field, also of the classes that it inherits from."""
    found = {}
    for parent in reversed(kind.__mro__[:-2]):
        (definition,) = ast.parse(inspect.getsource(parent)).body
        for field, after in pairwise(definition.body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[field.target.id] = after.value.value
    return found


def parts_of(annotation: Any) -> list[Any]:
    """Return the types and the literal values that an annotation is made of."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin in (None, dict):
        return [annotation]
    if origin is Literal:
        return list(inner)
    parts = [part for one in inner[: 1 if origin is Annotated else None] for part in parts_of(one)]
    return [list, *parts] if origin is list else parts


def sections_of(annotation: Any) -> list[type[BaseModel]]:
    """Return the config types that a key may have."""
    return [p for p in parts_of(annotation) if inspect.isclass(p) and issubclass(p, BaseModel)]


def values_of(annotation: Any) -> str:
    """Say in words what a key takes."""
    words = {int: "whole number", float: "number", str: "text", bool: "`true`, `false`"}
    parts = [part for part in parts_of(annotation) if part is not type(None)]
    named = [code(part) if isinstance(part, str) else words.get(part) for part in parts]
    return "list of: " * (list in parts) + ", ".join(filter(None, named))


def keys(kind: type[BaseModel], prefix: str, defaults: list[dict], skip: Iterable[str]) -> str:
    """Format a config type's keys. Raises `KeyError` for one that has no docstring."""
    docstrings, rows = field_docstrings(kind), []
    for name, field in kind.model_fields.items():
        if name not in skip:
            key, own = field.alias or name, None if field.is_required() else field.default
            found = {
                code(given.get(key, None if field.default_factory else own)) for given in defaults
            }
            default = found.pop() if len(found) == 1 else "by choice"
            rows.append(
                [code(prefix + key), values_of(field.annotation), default, docstrings[name]]
            )
    return table("key, takes, default, meaning", rows) if rows else ""


def settings() -> Iterator[str]:
    """Yield the paragraphs on every key."""
    general = compose_groups({"data": "custom"}) | {"rounds": BY_DATA}
    general["train"]["lr"] = general["train"]["batch_size"] = BY_DATA
    sections = {name: sections_of(field.annotation) for name, field in Config.model_fields.items()}
    yield "# Settings"
    yield (
        "A data set may have other defaults. A run's `config.yaml` has those that it used, and "
        "[Configuration](../configuration.md) says how settings combine."
    )
    yield keys(Config, "", [general], [name for name in sections if sections[name]])
    for section, kinds in sections.items():
        if not kinds:
            continue
        yield f"## {section}"
        if section == "algorithm":
            yield from algorithms()
            continue
        if section in PAGES:
            yield f"[More on this](../{PAGES[section]})."
        if section not in group_names():
            yield keys(kinds[0], f"{section}.", [general[section]], ())
            continue
        about = [(code(name), read_choice(section, name).get("about")) for name in choices(section)]
        yield table(f"{section}, is", [(name, text or "") for name, text in about])
        yield from choices_keys(section, kinds)


def choices_keys(group: str, kinds: list[type[BaseModel]]) -> Iterator[str]:
    """Yield the keys of each choice of a group, and first those that all of them have alike."""
    tables = {}
    for kind in kinds:
        names = [name for name in parts_of(kind.model_fields["name"].annotation) if name is not str]
        defaults = [read_choice(group, name) for name in names]
        tables[", ".join(map(code, names))] = keys(
            kind, f"{group}.", defaults, ["name"]
        ).splitlines()
    common = [row for row in next(iter(tables.values())) if all(row in t for t in tables.values())]
    if len(common) > 2:
        yield from ("For all of them:", "\n".join(common))
    for names, rows in tables.items():
        if own := [row for row in rows[2:] if row not in common]:
            yield from (f"For {names}:", "\n".join(rows[:2] + own))


def algorithms() -> Iterator[str]:
    """Yield the table of the algorithms, whose settings are declared in their own files."""
    yield (
        "The default, `auto`, is [`stack` for a table](../algorithms/stack.md#when-auto-chooses-it), "
        "and else [`finetune` with server "
        "momentum](../algorithms/README.md#the-default-for-networks). Each also takes "
        "[`algorithm.last_pass`](../algorithms/README.md#the-last-pass)."
    )
    rows = []
    for name in choices("algorithm"):
        file = AlgorithmFile.named(name)
        given = (
            f"`{key}={code(value).strip('`') or 'null'}`" for key, value in file.model_extra.items()
        )
        rows.append([f"[`{name}`](../algorithms/{name}.md)", file.about, ", ".join(given)])
    yield table("algorithm, is, its keys and their defaults", rows)


def commands(command: Any = None, name: str = "sarto") -> Iterator[str]:
    """Yield the paragraphs on a command and on all below it."""
    if command is None:
        command = typer.main.get_command(app)
        yield "# Commands"
        yield (
            "The exit status is 0 when done, 2 for wrong settings or data, 1 for a run that failed, and "
            "130 for one that was interrupted. Progress and warnings go to standard error."
        )
    if hasattr(command, "commands"):
        for word, below in sorted(command.commands.items()):
            yield from () if below.hidden else commands(below, f"{name} {word}")
        return
    context = click.Context(command, info_name=name)
    yield f"## {name}"
    yield f"`{name} {' '.join(command.collect_usage_pieces(context))}`"
    yield inspect.cleandoc(command.help)
    records = [p.get_help_record(context) for p in command.params if isinstance(p, click.Option)]
    if rows := [(code(given.replace("|", ",")), meaning) for given, meaning in records]:
        yield table("option, meaning", rows)


def python() -> Iterator[str]:
    """Yield the paragraphs on every public name of the package."""
    yield "# Python"
    for name in sorted(set(sarto.__all__) - {"__version__"}, key=lambda n: (n[0].isupper(), n)):
        yield from documented(f"## sarto.{name}", thing := getattr(sarto, name))
        for part, member in vars(thing).items() if inspect.isclass(thing) else ():
            if not part.startswith("_"):
                yield from documented(f"### {name}.{part}", member)


def documented(heading: str, thing: Any) -> Iterator[str]:
    """Yield a heading, a function's signature, and the docstring."""
    yield heading
    if inspect.isfunction(thing):
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(thing))).body
        yield f"`{thing.__name__}({re.sub('^self(, )?', '', ast.unparse(definition.args))})`"
    yield inspect.getdoc(thing)


def pages() -> dict[Path, str]:
    """Return the text of each page."""
    return {
        FOLDER / f"{write.__name__}.md": "\n\n".join(filter(None, [*write(), NOTICE])) + "\n"
        for write in (settings, commands, python)
    }


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for path, text in pages().items():
        path.write_text(text)
