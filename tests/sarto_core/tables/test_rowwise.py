"""At a site under differential privacy, what becomes of a row depends on that row alone."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from sarto_core.config import compose, parse_overrides
from sarto_core.data.merging.tables import Tables
from sarto_core.data.sources import open_site_dataset
from sarto_core.errors import UserError

SCHEMA = """
task: classification
classes: [well, ill]
features:
  x: {type: number, std: 1000}
  seen: {type: date, std: 100000}
  smokes: {type: boolean}
  town: {type: category, categories: [Zürich, Bern]}
"""
HEADER = "name;x;seen;smokes;town;y"
ROWS = [
    f"P{n};{x};{seen};{'yes' if n % 2 else 'no'};Zürich;{'ill' if n % 3 else 'well'}"
    for n, (x, seen) in enumerate(
        (x, seen)
        for x in ("1,234", "1.234", "7", "<80", "70.00 CHF", "12%", "")
        for seen in ("01/02/2024", "03.04.2024", "2024-05-06", "07/08/55")
    )
]
ODD_ROWS = [
    "Q;1,5;25/02/2024;no;Bern;ill",
    "Q;1.5;02/25/2024;no;Bern;well",
    "Q;3 EUR;01/02/30;maybe;Basel;ill",
    "Q;abc;never;no;Bern;ill",
    "Q;1;2024-01-01;no;Bern;cured",
    "Q;1;2024-01-01;no;Bern;",
    "Q;1;2024-01-01",
    "Q;1;2024-01-01;no;Bern;ill;more",
    'Q;"1;2024-01-01;no;Bern;ill',
    "Q;1;2024-01-01;no;Z\udcfcrich;ill",
    "Total;1;;;;ill",
    HEADER,
]


@pytest.fixture
def read(tmp_path):
    (tmp_path / "schema.yaml").write_text(SCHEMA)
    private = "privacy=dp_sgd", "data=table", "data.target=y", f"data.schema={tmp_path}/schema.yaml"

    def read(lines, *overrides, name="own.csv", **local):
        """Each row that is used, as its inputs, its class and its side."""
        if lines is not None:
            (tmp_path / name).write_bytes("\n".join(lines).encode(errors="surrogateescape"))
        config = compose(parse_overrides([*private, *overrides]))
        source = open_site_dataset(config, "north", tmp_path / name, local=local)
        source.summary("north")
        splits = source.rows("north", Tables({}, config.data).schema())
        return Counter((*row, n) for n, s in enumerate(splits) for row in np.c_[s.x, s.y].tolist())

    return read


@pytest.mark.parametrize("odd", ODD_ROWS)
def test_one_more_row_changes_no_other(read, odd):
    before = read([HEADER, *ROWS])
    assert before.total() == len(ROWS)
    for after in (read([HEADER, odd, *ROWS]), read([HEADER, *ROWS, odd])):
        assert not before - after
        assert (after - before).total() <= 1


def test_what_does_not_fit_is_missing_or_left_out_and_the_sites_log_says_so(read, caplog):
    lines = [HEADER, "A;500;never;maybe;Bern;ill", "B;1,5;;yes;Zürich;well", "C;1;;no;Bern;cured"]
    rows = sorted(row[:-1] for row in read([*lines, "D;1"]))
    np.testing.assert_allclose(rows, [[0.0015, 0, 1, 1, 0, 0], [0.5, 0, 0, 0, 1, 1]], rtol=1e-6)
    for said in ("'never' is not a date", "'maybe' is neither", "'cured' is not a class", "out: 5"):
        assert said in caplog.text


def test_the_settings_say_how_an_ambiguous_cell_is_read(read):
    lines = [HEADER, "A;1,234;01/02/1970;no;Bern;ill"]
    ((x, day, *_),) = read(lines, "data.decimal=comma", "data.dates=day_first")
    assert (1000 * x, 100000 * day) == pytest.approx((1.234, 31))
    ((x, day, *_),) = read(lines)
    assert (x, day) == (0, 0)


@pytest.mark.parametrize("header", [[HEADER], ["Export", "", HEADER], []])
def test_a_server_cannot_look_for_a_cell_by_naming_it_as_a_column(read, header):
    said = set()
    for guess in ("P0", "P5", "P500"):
        with pytest.raises(UserError) as refusal:
            read([*header, *ROWS], f"data.target={guess}")
        said.add(str(refusal.value).replace(guess, "?"))
    (text,) = said
    assert ("no column '?'" if header else "no header") in text
    assert "Zürich" not in text


def test_other_layouts_give_the_same_rows(read, tmp_path):
    frame = pd.DataFrame(
        [["A", 1.5, "2024-01-01", "no", "Bern", "ill"], ["B", 2.0, "2024-01-02", "no", "", "well"]],
        columns=HEADER.split(";"),
    )
    frame.to_parquet(tmp_path / "own.parquet")
    frame.to_excel(tmp_path / "own.xlsx", index=False)
    frame.to_csv(tmp_path / "own.tsv.gz", sep="\t", encoding="utf-16", index=False)
    lines = frame.to_csv(index=False).splitlines()
    expected = read(lines)
    assert expected.total() == 2
    for name in ("own.parquet", "own.xlsx", "own.tsv.gz"):
        assert read(None, name=name) == expected
    assert read(lines[1:], f"data.columns={lines[0]}") == expected
    assert read([lines[0], '"A\nand more"' + lines[1][1:], lines[2]]) == expected
    assert not read(lines[:1])
