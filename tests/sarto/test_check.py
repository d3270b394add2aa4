import json
import subprocess
import sys

import pytest
from rich.console import Console

from sarto.check import check, print_report, review, summarise, write_draft
from sarto_core.config import compose
from sarto_core.errors import UserError
from tests.processes import environment, sarto_command


@pytest.fixture
def sites(tmp_path):
    for name, rows in (("north", 40), ("[bold]south", 30)):
        lines = [f"{n},{n * 7 % 11}.5,{'MF'[n % 2]},{'ab'[n % 3 > 0]}\n" for n in range(rows)]
        (tmp_path / f"{name}.csv").write_text("id,dose,sex,result\n" + "".join(lines))
    return tmp_path


def test_the_command_prints_json_and_writes_a_draft(sites):
    settings = ("data=table", "data.path=*.csv", "data.target=result")
    done = sarto_command("check", "--json", "--write-schema", "s.yaml", *settings, cwd=sites)
    report = json.loads(done.stdout)
    assert (report["task"], report["classes"]) == ("classification", ["a", "b"])
    assert report["features"] == {"dose": "number", "sex": "category"}
    assert {name: client["rows"] for name, client in report["clients"].items()} == {
        "north": 40,
        "[bold]south": 30,
    }
    assert done.stderr == f"Warning: {report['warnings'][0]}\n"
    assert "id looks like an identifier" in done.stderr
    assert "categories: [F, M]" in (sites / "s.yaml").read_text()
    with pytest.raises(UserError, match="never overwritten"):
        write_draft(report, sites / "s.yaml")


def shown(settings):
    config, console = compose(settings), Console(width=120)
    with console.capture() as capture:
        print_report(review(summarise(config), config), console)
    return capture.get()


def test_names_are_shown_as_text(sites):
    text = shown({"data": "table", "data.path": sites, "data.target": "result"})
    assert "[bold]south" in text
    assert "Positive class: b" in text


def test_images_are_checked_too():
    text = shown({"data": "digits"})
    assert "10 classes" in text
    assert "1 x 8 x 8" in text


def test_checking_imports_neither_torch_nor_flower():
    code = (
        "import sys, sarto.check, sarto_core.data.tables.source;"
        "print({'torch', 'flwr'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], env=environment()) == b"set()\n"


def test_a_private_run_is_told_that_a_drafts_figures_are_outside_epsilon(sites):
    settings = {"data": "table", "data.path": sites / "*.csv", "data.target": "result"}
    write_draft(check(compose(settings)), draft := sites / "s.yaml")

    def is_told(**more):
        warnings = check(compose(settings | {"data.schema": draft} | more))["warnings"]
        return any("ε does not cover data.schema" in text for text in warnings)

    assert is_told(privacy="dp_sgd") and not is_told()
    draft.write_text(draft.read_text().replace("from_rows: true", ""))
    assert not is_told(privacy="dp_sgd")


def test_folds_and_declared_ranges_are_shown_as_what_they_are(sites):
    settings = {"data": "table", "data.path": sites / "*.csv", "data.target": "result"}
    assert "every row, over 5 folds" in shown(settings)
    assert "folds" not in shown(settings | {"split.folds": 1})
    (schema := sites / "s.yaml").write_text(
        "{task: classification, classes: [a, b], features: {dose: {type: number, range: [0, 12]}}}"
    )
    text = shown(settings | {"data.schema": schema, "privacy": "dp_sgd"})
    assert "declared from 0 to 12" in text and "mean" not in text


def test_a_column_of_text_is_shown(sites):
    settings = {"data": "table", "data.path": sites, "data.target": "result", "data.text": "sex"}
    assert "free text" in shown(settings)
