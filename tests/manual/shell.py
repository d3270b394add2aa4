"""Runs the manual's `sarto` commands in this process, and parses those of other programs."""

import re
import shlex
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest
import typer
import yaml

from sarto.cli import app
from sarto_core.config import compose, parse_overrides
from sarto_core.telemetry import TELEMETRY_OFF
from tests.processes import ROOT, command

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
VARIABLES = {*TELEMETRY_OFF, "FLWR_HOME", "RAY_ADDRESS", "RAY_TMPDIR", "SARTO_CACHE"}
SYSTEM = {".", "cp", "install", "journalctl", "openssl", "systemctl", "useradd"}
"""Programs of which only the files that they take from a clone can be checked."""


class ParsedOnly(BaseException):
    """The command is sound, and its next step is a daemon, a download or hours of work."""


def treat(words):
    while words and (words[0] in ("sudo", "export") or "=" in words[0]):
        name, assigned, _ = words.pop(0).partition("=")
        assert not assigned or name in VARIABLES, f"nothing reads {name}"
    if not words:
        return
    program, *arguments = Path(words[0]).name or ".", *words[1:]
    for path in arguments:
        if re.match(r"(docker|benchmarks)/(?!results/)", path):
            assert (ROOT / path).exists(), path
    if program not in SYSTEM:
        assert program in PROGRAMS, f"this test does not know how to treat {program}"
        PROGRAMS[program](*arguments)


def parse(program, arguments):
    """The options of a Click command, which is not invoked."""
    arguments = list(arguments)
    while hasattr(program, "commands"):
        program = program.commands[arguments.pop(0)]
    return program.make_context(program.name, arguments).params


def sarto(*arguments):
    options = parse(typer.main.get_command(app), arguments)
    if "RUN" in arguments:  # a run of the reader's own
        return
    name, settings = arguments[0], parse_overrides(options.get("overrides") or ())
    if any(argument.startswith("benchmarks/") for argument in arguments):
        arguments += ("seed=0",)
    elif name == "resume":
        arguments += ("rounds=2",)
    elif name in ("run", "compare", "onboard"):
        arguments += tuple(smaller(name, settings))
    arguments = [
        ROOT / argument if argument.startswith("benchmarks/") else argument
        for argument in arguments
    ]
    with suppress(ParsedOnly):
        assert command(*arguments) or name in ("serve", "join")


def smaller(name, settings):
    yield "rounds=1"
    if name == "onboard" or "engine" in settings:
        return
    yield from ("engine.workers=1", "threads=1", "device=cpu")
    if name == "compare":
        yield from ("seed=0", "train.lr=0.1", "--jobs=1")
    if "partition.clients" in settings:
        yield "partition.clients=2"
    if not settings.keys() & {"data", "init"}:
        yield "data.limit=300"
        if not settings.keys() & {"attack", "onboarding.batches"}:
            yield "partition.clients=3"


def python(script, *arguments):
    compile((ROOT / script).read_text(), script, "exec")
    sources = "".join(file.read_text() for file in (ROOT / script).parent.glob("*.py"))
    for word in (
        argument.partition("=")[0] if argument[0] == "-" else argument for argument in arguments
    ):
        if re.fullmatch(r"(--)?[a-z][\w-]*", word):
            assert word in sources or (ROOT / f"conf/data/{word}.yaml").exists(), word
    compose(parse_overrides([argument for argument in arguments if re.match(r"[\w.]+=", argument)]))


def pip(verb, *arguments):
    assert verb == "install"
    for extras in re.findall(r"(?:^|\s)(?:\.|sarto)\[(.*?)]", " ".join(arguments)):
        assert set(extras.split(",")) <= PROJECT["project"]["optional-dependencies"].keys(), extras


def make(target):
    assert re.search(rf"^{target}:", (ROOT / "Makefile").read_text(), re.M), target


def flwr(*arguments):
    from flwr.cli.app import app as flower

    (given,) = parse(typer.main.get_command(flower), arguments)["run_config_overrides"]
    config = tomllib.loads(given)
    assert config.keys() <= PROJECT["tool"]["flwr"]["app"]["config"].keys()
    compose(parse_overrides(shlex.split(config.get("overrides", ""))))


def ray(*arguments):
    parse(pytest.importorskip("ray.scripts.scripts").cli, arguments)


def docker(tool, flag, file, verb, *rest):
    assert (tool, flag) == ("compose", "-f")
    assert verb in ("up", "exec")
    if verb == "exec":
        service, *words = rest
        assert service in yaml.safe_load((ROOT / file).read_text())["services"]
        treat(words)


PROGRAMS = {program.__name__: program for program in (sarto, python, pip, make, flwr, ray, docker)}
PROGRAMS["python3"] = python
