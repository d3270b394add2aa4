"""The manual's own fenced blocks, page by page, on small files. And its links."""

import io
import os
import re
import threading
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest
import yaml

from sarto import api
from sarto.deploy import server, site
from sarto.experiments import comparison, scheduler
from sarto_core.config import compose
from sarto_core.config.data import BenchmarkData
from sarto_core.config.settings import read_settings
from tests.manual import files
from tests.manual.pages import anchors, blocks, commands, file_name, links, pages, prose
from tests.manual.shell import ParsedOnly, treat
from tests.processes import ROOT, command

MANUAL = pages("README.md", "docs/**/*.md")
DEPLOYED = "docs/tutorials/consortium.md"
"""tests/deployment/test_tutorial.py runs it."""
EXCERPTED = {
    "docs/own-method.md": ROOT / "examples/fedproto/fedproto",
    "docs/learners-and-tasks.md": ROOT / "examples/least_squares/least_squares",
}


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    """In an empty folder, with every command stopped short of daemons, downloads and benchmarks."""
    engine_for, expand, run, resume = api.engine_for, comparison.expand, api.run, api.resume

    def only_here(config):
        data, model = config.data, config.model
        downloads = isinstance(data, BenchmarkData) and data.name not in (
            "digits",
            "cordial_linear",
        )
        downloads |= model.name in ("timm", "hf") or bool(getattr(data, "embed", None))
        if config.engine.name != "local" or downloads:
            raise ParsedOnly
        return engine_for(config)

    def only_on_digits(*arguments):
        cells = expand(*arguments)
        if any(cell.config.data.name != "digits" for cell in cells):
            raise ParsedOnly
        return cells

    def short_run(*overrides, **values):
        if "config" in values:  # from the command line, which is already short
            return run(*overrides, **values)
        few = () if "data" in values or "data=table" in overrides else ("data.limit=300",)
        return run(*overrides, *few, "engine.workers=1", "threads=1", **values | {"rounds": 1})

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(api, "engine_for", only_here)
    monkeypatch.setattr(comparison, "expand", only_on_digits)
    monkeypatch.setattr(api, "run", short_run)
    monkeypatch.setattr(api, "resume", lambda *a, **v: resume(*a, **v | shorter(v)))
    monkeypatch.setattr(scheduler.Scheduler, "_hire", lambda _, stack, count: [in_a_thread(stack)])
    for module, daemon in (server, "serve"), (site, "join"), (site, "check"):
        monkeypatch.setattr(module, daemon, lambda *_, **__: None)
    with patch.dict(os.environ):
        yield


def shorter(values):
    return {"rounds": 2} if "rounds" in values else {}


def in_a_thread(stack):
    """A comparison's worker that need not import torch again."""
    near, far = Pipe()

    def serve():
        with far, suppress(EOFError):
            while True:
                far.send(scheduler.run_cell(*far.recv()))

    threading.Thread(target=serve, daemon=True).start()
    return stack.enter_context(near)


def treat_block(language, text, page, variables):
    if name := file_name(text):
        Path(name).write_text(text)
        assert name in prose(page) + "".join(block for kind, block in blocks(page) if kind == "sh")
    elif language == "sh":
        for words in commands(text):
            treat(words)
    elif page in EXCERPTED and language == "yaml":
        whole = yaml.safe_load(EXCERPTED[page].with_suffix(".yaml").read_text())
        assert yaml.safe_load(text).items() <= whole.items()
    elif page in EXCERPTED and language == "python":
        whole = re.sub(r"\s", "", EXCERPTED[page].with_suffix(".py").read_text())
        for line in re.sub(r"#.*| ", "", text).split():
            assert re.search(".+".join(map(re.escape, line.split("..."))), whole), line
    elif language == "python":
        exec(compile(text, page, "exec"), variables)
    elif language == "yaml":
        Path("block.yaml").write_text(text)
        compose(read_settings(Path("block.yaml")))
    elif language == "csv":
        Path("manifest.csv").write_text(text)
        listed = pd.read_csv(io.StringIO(text))
        for path in listed.path:
            files.scan(Path(path))
        said = command("check", "--json", "data=images", "data.path=manifest.csv")
        assert yaml.safe_load(said)["clients"].keys() == set(listed.client)
    else:
        raise AssertionError(f"this test does not know how to treat a block of {language!r}")


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in MANUAL if blocks(page) and page != DEPLOYED])
def test_a_pages_blocks_work_in_their_order(page):
    if any("sarto export" in text for _, text in blocks(page)):
        pytest.importorskip("onnxruntime")
    for make in files.BY_PAGE.get(page, ()):
        make()
    variables = files.variables()
    for language, text in blocks(page):
        treat_block(language, text, page, variables)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in MANUAL if "benchmarks/" in prose(page)])
def test_a_benchmark_that_a_sentence_names_exists_and_composes(page):
    for line in re.findall(r"`((?:python|sarto compare --config) benchmarks/[^`]*)`", prose(page)):
        (words,) = commands(line.replace("\n", " "))
        treat(words)


@pytest.mark.parametrize(
    ("language", "text", "complaint"),
    [
        ("", "sarto list", "does not know how to treat a block"),
        ("sh", "sarto list && frobnicate", "does not know how to treat frobnicate"),
        ("sh", "sarto run engine=deployment engine.dirr=fed", "engine.dirr"),
        ("sh", "sarto predict RUN --clint a new.csv", "--clint"),
        ("sh", "python benchmarks/absent.py", "benchmarks/absent.py"),
        ("sh", "pip install '.[exports]'", "exports"),
    ],
)
def test_a_wrong_block_would_be_noticed(language, text, complaint):
    with pytest.raises(Exception, match=complaint):
        treat_block(language, text, "README.md", {})


@pytest.mark.parametrize("page", [*MANUAL, *pages("CONTRIBUTING.md", "examples/**/*.md")])
def test_relative_links_and_their_anchors_resolve(page):
    for link in links(page):
        if not re.match(r"https?://", link):
            path, _, anchor = link.partition("#")
            target = (ROOT / page).parent / path if path else ROOT / page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_every_page_can_be_reached_from_the_readme():
    reached, waiting = set(), [ROOT / "README.md"]
    while waiting:
        if (page := waiting.pop()) not in reached and page.suffix == ".md" and page.is_file():
            reached.add(page)
            waiting += [(page.parent / link.partition("#")[0]).resolve() for link in links(page)]
    assert {ROOT / page for page in MANUAL} <= reached
