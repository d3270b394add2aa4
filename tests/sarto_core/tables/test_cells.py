"""Cells keep their values, in training and in new rows."""

import datetime
import runpy
import subprocess
import sys
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sarto_core.data.normalisation import MISSING
from sarto_core.data.tables.cells.columns import cell_style, column_of
from sarto_core.data.tables.encoding import encode_table
from sarto_core.data.tables.reading.formats import read_table
from sarto_core.errors import UserError

THIS_YEAR = datetime.date.today().year


def read(cells, name="x"):
    column = column_of(pd.DataFrame({name: cells}), name, MISSING)
    return column.read_as(column.recognise())


def read_file(path):
    table = read_table(path)
    columns = [column_of(table, name, MISSING) for name in table]
    return [
        column.read_as(column.recognise(cell_style(table)), cell_style(table)) for column in columns
    ]


def dates(column):
    return [column.labels[0][code] for code in column.labels[1]]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["<80", "95", "> 200", "≤0.5", "101.5"], [80, 95, 200, 0.5, 101.5]),
        (["70.00 CHF", "1'200.50 CHF", "CHF 3", "Fr. 8.-", "-4 chf"], [70, 1200.5, 3, 8, -4]),
        (["1.234,5 €", "(2,50 €)", "7"], [1234.5, -2.5, 7]),
        (["72 kg", "80.5kg", "66 KG", "90"], [72, 80.5, 66, 90]),
        (["12 tablets", "3 tablets"], [12, 3]),
    ],
)
def test_limits_and_amounts_are_numbers(cells, values):
    assert read(cells).values.tolist() == values


@pytest.mark.parametrize("odd", ["154 lb", "1.5 million", "3a"])
def test_a_cell_in_another_unit_is_named(odd):
    for cells in ([f"{n}.5 kg" for n in range(60, 90)], [f"{n}.5" for n in range(60, 90)]):
        with pytest.raises(UserError, match=f"row 30, column x: '{odd}' is not"):
            read([*cells, odd])


@pytest.mark.parametrize(
    "cells",
    [
        ["0420", "420", "7"],
        ["T", "F", "N"],
        ["<50", ">=50"],
        ["6 months", "2 years", "6 years"],
        ["910000000000001001", "910000000000001002"],
        [910000000000001001, 910000000000001002],
    ],
)
def test_cells_that_differ_stay_categories(save, agreed, cells):
    table = pd.DataFrame({"x": cells * 30, "outcome": np.arange(30 * len(cells)) % 7 < 3})
    found = agreed(save(a=table))
    assert sorted(found.schema.inputs.features["x"].categories) == sorted(map(str, cells))
    encoded = encode_table(inputs=found.schema.inputs, data=pd.DataFrame({"x": cells}))
    assert encoded.sum(axis=0).tolist() == encoded.sum(axis=1).tolist() == [1] * len(cells)


def test_a_rare_code_is_not_taken_for_its_common_twin(save, agreed):
    table = pd.DataFrame({"x": ["0420", *["420", "7"] * 30], "outcome": np.arange(61) % 3 == 0})
    inputs = agreed(save(a=table)).schema.inputs
    assert encode_table(inputs=inputs, data={"x": ["420", "0420"]}).tolist() == [[0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("a", "b", "classes"),
    [
        (["3.1", "3.10", "3.2"], ["3.10", "3.2"], ["3.1", "3.10", "3.2"]),
        (["T", "F", "N"], ["T", "F"], ["F", "N", "T"]),
        (["0", "1", "0.0", "1.0"], ["0", "1"], ["0", "1"]),
    ],
)
def test_classes_that_differ_stay_classes(save, agreed, a, b, classes):
    tables = {
        n: pd.DataFrame({"x": np.sin(range(60)), "outcome": classes * (60 // len(classes))})
        for n, classes in (("a", a), ("b", b))
    }
    found = agreed(save(**tables))
    assert found.schema.classes == classes
    assert list(found.report["clients"]["b"]["labels"]) == sorted(b)


def test_na_is_a_declared_category_only_beside_empty_cells(save, agreed):
    def categories(cells, *settings):
        table = pd.DataFrame({"x": cells * 30, "outcome": np.arange(90) % 2})
        return agreed(save(a=table), *settings).schema.inputs.features["x"].categories

    assert categories(["NA", "EU", ""], "data.categories=x") == ["EU", "NA"]
    assert categories(["NA", "EU", "EU"], "data.categories=x") == ["EU"]
    assert categories(["NA", "EU", ""]) == ["EU"]


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    for row in (["share", "code"], [0.12, 420], [0.0715, 420]):
        book.active.append(row)
    for cell, form in (("A2", "0%"), ("A3", "0.00%"), ("B2", "0000")):
        book.active[cell].number_format = form
    book.save(tmp_path / "a.xlsx")
    (tmp_path / "a.csv").write_text("share,code\n12%,0420\n7.15%,420\n")
    for name in ("a.xlsx", "a.csv"):
        assert [column.values.tolist() for column in read_file(tmp_path / name)] == [
            [12, 7.15],
            ["0420", "420"],
        ]


def test_parquet_decimals_and_far_dates_keep_their_values(tmp_path):
    far = [datetime.date(9999, 12, 31), datetime.date(1500, 1, 1)]
    columns = {
        "dose": [Decimal("1.250"), Decimal("2.000")],
        "text": ["1,5", "2,5"],
        "day": far,
        "moment": pa.array(
            [datetime.datetime(d.year, d.month, d.day) for d in far], pa.timestamp("ms")
        ),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    dose, _, day, moment = read_file(tmp_path / "a.parquet")
    assert dose.values.tolist() == [1.25, 2]
    expected = [(day - datetime.date(1970, 1, 1)).days for day in far]
    assert day.values.tolist() == moment.values.tolist() == expected


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("x", ["14/03/55", "25/03/70", "01/01/05"], ["1955-03-14", "1970-03-25", "2005-01-01"]),
        ("x", ["14-Mar-55", "25-Mar-70", "1 Jan 05"], ["1955-03-14", "1970-03-25", "2005-01-01"]),
        ("x", ["25/03/70", "25-Mar-70", "Mar 25, 70"], ["1970-03-25"] * 3),
        ("due", ["14/03/55"], ["2055-03-14"]),
        (
            "x",
            [f"14/03/{n % 100}" for n in (THIS_YEAR, THIS_YEAR + 2)],
            [f"{n}-03-14" for n in (THIS_YEAR, THIS_YEAR + 2)],
        ),
        ("born", [f"14/03/{n}" for n in range(20, 60)], [f"19{n}-03-14" for n in range(20, 60)]),
    ],
)
def test_the_century_of_a_year_of_two_digits(name, cells, expected):
    assert dates(read(cells, name)) == expected


@pytest.mark.slow
def test_one_new_row_is_read_as_training_read_its_file(save, train, tmp_path):
    random, codes = np.random.default_rng(0), [910000000000001001, 910000000000001002]
    dose, days = random.uniform(1, 3, 300).round(2), random.integers(0, 365, 300)
    which = random.integers(2, size=300)
    table = pd.DataFrame(
        {
            "dose": dose,
            "seen": (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).strftime("%d/%m/%y"),
            "code": np.array(codes)[which],
            "outcome": 10 * dose + days / 20 + 8 * which,
        }
    )
    folder = save(a=table.to_csv(index=False, sep=";", decimal=","))
    run = train(
        "data=table", f"data.path={folder}", "data.target=outcome", "algorithm=local", "rounds=5"
    )
    plain = pd.DataFrame({"dose": [1.25], "seen": "2024-02-11", "code": str(codes[1])})
    expected = pytest.approx(run.predict("a", plain).prediction.item(), rel=1e-5)
    assert expected != run.predict("a", plain.assign(code=str(codes[0]))).prediction.item()
    row = pd.DataFrame(
        {"dose": ["1,250"], "seen": "11/02/24", "code": codes[1], "outcome": "20,000"}
    )
    row.to_csv(tmp_path / "commas.csv", index=False)
    row.to_csv(tmp_path / "semicolons.csv", index=False, sep=";")
    script = run.export("a", tmp_path / "out") / "predict.py"
    for rows in (row, tmp_path / "commas.csv", tmp_path / "semicolons.csv"):
        assert run.predict("a", rows).prediction.item() == expected
    assert run.evaluate("a", row)["mae"] == pytest.approx(abs(20 - expected.expected), rel=1e-4)
    assert runpy.run_path(str(script))["predict"](row).prediction.item() == expected
    printed = subprocess.check_output(
        [sys.executable, script, tmp_path / "semicolons.csv"], text=True
    )
    assert float(printed.split()[1].split(",")[0]) == expected
    english = row.assign(dose="1.25")
    assert run.predict("a", english).prediction.item() == expected
