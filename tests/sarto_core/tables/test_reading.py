import gzip
import io
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sarto_core.config.data import TableData
from sarto_core.data.normalisation import MISSING
from sarto_core.data.pipeline.partition_file import read_partition
from sarto_core.data.tables.cells.columns import cell_style, column_of
from sarto_core.data.tables.reading import formats
from sarto_core.data.tables.reading.formats import parse_table
from sarto_core.errors import UserError


def csv(table, **options):
    return table.to_csv(index=False, **options)


def workbook(table):
    with pd.ExcelWriter(file := io.BytesIO()) as book:
        pd.DataFrame({"Notes": ["Exported in May"]}).to_excel(book, sheet_name="about")
        table.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
    return file.getvalue()


def with_line(table, place, line):
    lines = csv(table).splitlines()
    return "\n".join([*lines[:place], line, *lines[place:]])


SAVED_AS = {
    "semicolons and decimal commas": lambda t: csv(t, sep=";", decimal=","),
    "quoted decimal commas": lambda t: csv(t, decimal=","),
    "tabs": lambda t: csv(t, sep="\t"),
    "separator line": lambda t: "sep=;\n" + csv(t, sep=";"),
    "padded and quoted": lambda t: csv(t, quoting=1).replace('","', '" , "'),
    "byte order mark": lambda t: csv(t).encode("utf-8-sig"),
    "utf-16": lambda t: csv(t, sep="\t").encode("utf-16"),
    "windows": lambda t: csv(t, lineterminator="\r\n").encode("cp1252"),
    "mac": lambda t: unicodedata.normalize("NFD", csv(t, lineterminator="\r")),
    "gzip": lambda t: gzip.compress(csv(t).encode()),
    "parquet": lambda t: t.to_parquet(),
    "narrow parquet": lambda t: (
        t.astype({"age": "Int8", "city": "category", "dose": "float32"})
        .assign(seen=t.seen.dt.date)
        .to_parquet()
    ),
    "xlsx": workbook,
    "titles": lambda t: "Patients,,,,,,\nExported,2024-05-01\n\n" + csv(t),
    "two header rows": lambda t: "person,,,,visit,,\n" + csv(t),
    "units": lambda t: with_line(t, 1, "years,CHF,,,,mg,"),
    "empty rows": lambda t: with_line(t, 5, ",,,,,,\n  \n") + "\n\n,,,,,,\n",
    "repeated header": lambda t: with_line(t, 9, ",".join(t.columns)),
    "totals": lambda t: csv(t) + "Total,99,,,,3,7\n",
    "trailing separator": lambda t: csv(t, lineterminator=",\n"),
    "question marks": lambda t: csv(t, na_rep="?"),
    "n/a": lambda t: csv(t, na_rep="N/A"),
    "dashes": lambda t: csv(t, na_rep="-"),
    "shouting": lambda t: csv(t).upper().replace("NEW YORK", " NEW  YORK"),
    "column order": lambda t: csv(t[t.columns[::-1]]),
    "yes and no": lambda t: csv(t).replace("True", "Y").replace("False", "n"),
    "whole numbers with points": lambda t: csv(t.astype({"age": float})),
    "thousands": lambda t: csv(
        t.assign(income=t.income.map("${:,.2f}".format).str.replace("$-", "-$"))
    ),
    "day first": lambda t: csv(t, date_format="%d/%m/%Y"),
    "month first": lambda t: csv(t, date_format="%m/%d/%y"),
    "month names": lambda t: csv(t, date_format="%d %b %Y"),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_files_rows(way, patients, save, agreed):
    first, second = patients(), patients(seed=1)
    clean = agreed(save(a=first, b=second))
    saved = agreed(save(a=first, b=SAVED_AS[way](second)))
    assert saved.content == clean.content
    assert saved.fingerprints == clean.fingerprints
    assert list(saved.report["features"]) == ["age", "city", "dose", "income", "seen", "smoker"]


def cells(text, kind, **settings):
    table = parse_table(text.encode(), "f.csv", TableData(**settings))
    return column_of(table, "x", MISSING).floats(kind, cell_style(table)).tolist()


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("x;y\n1.234;2,5\n7;1\n", [1234, 7]),
        ("x;y\n1.234;2.5\n7;1\n", [1.234, 7]),
        ("x;y\n1,234;2\n7;1\n", [1.234, 7]),
        ('x,y\n"1,234",2\n7,1\n', [1234, 7]),
        ("x;y\n1.234,5;1\n1 234,5;1\n−3;1\n(4);1\n5-;1\n", [1234.5, 1234.5, -3, -4, -5]),
        ("x,y\n1E3,1\n.5,1\n+2.,1\n１２,1\n12%,1\n", [1000, 0.5, 2, 12, 12]),
    ],
)
def test_numbers_are_read_as_their_file_writes_them(text, values):
    assert cells(text, "number") == values


@pytest.mark.parametrize(
    ("text", "kind", "setting", "value"),
    [
        ("x;y\n1.234;2\n", "number", {"decimal": "comma"}, 1234),
        ("x\ty\n1,234\t2\n", "number", {"decimal": "comma"}, 1.234),
        ("x,y\n01/02/1970,2\n", "date", {"dates": "day_first"}, 31),
        ("x,y\n01/02/1970,2\n", "date", {"dates": "month_first"}, 1),
    ],
)
def test_a_cell_with_two_readings_is_never_guessed(text, kind, setting, value):
    with pytest.raises(UserError, match=rf"f.csv, row 2, column x: .*data.{next(iter(setting))}="):
        cells(text, kind)
    assert cells(text, kind, **setting) == [value]


def test_times_are_in_utc():
    text = "x,y\n1970-01-02T12:00:00Z,1\n1970-01-02 18:00+06:00,1\n1/13/1970 6:00 PM,1\n"
    assert cells(text, "date") == [1.5, 1.5, 12.75]


@given(st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=8))
def test_printed_floats_come_back_exactly(values):
    assert cells("x,y\n" + "".join(f"{value!r},1\n" for value in values), "number") == values


@given(st.lists(st.sampled_from([*'ab1,;"\n\r\t .-', "\0", "é", "```", "x,y\n"])).map("".join))
def test_no_text_crashes_the_reader(text):
    try:
        table = parse_table(text.encode(), "f.csv", TableData())
    except UserError as error:
        assert "f.csv" in str(error)
    else:
        for name in table:
            assert len(column_of(table, name, MISSING).rows) == len(table)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: "Title\n\n" + with_line(t, 4, "about 5,1,Oslo,True,,1,no"), "row 7, column age"),
        (lambda t: with_line(t, 4, "5,inf,Oslo,True,,1,no"), "row 5, column income: 'inf'"),
        (lambda t: with_line(t, 4, "5,1,Oslo,True,2024-02-30,1,no"), "row 5, column seen"),
        (lambda t: with_line(t, 4, "5,1,Oslo"), "row 5 has 3 cells"),
        (lambda t: with_line(t, 4, "5,1,Oslo, Norway,True,,1,no"), "row 5 has 8 cells"),
        (lambda t: with_line(t, 4, '5,1,Oslo,True,,1,"no'), "row 5: a quoted cell"),
        (lambda t: csv(t).replace("income", "AGE"), "columns 1 and 2 are both"),
        (lambda t: csv(t).replace("outcome", "outcom"), "Did you mean outcom"),
        (lambda t: csv(t[["age", "income"]], header=False), "seems to have no header"),
        (lambda t: gzip.compress(csv(t).encode())[:-30], "damaged"),
        (lambda t: t.to_parquet()[:-30], "damaged"),
        (lambda t: workbook(t)[:-30], "damaged"),
        (lambda t: "", "is empty"),
        (lambda t: "," * 10_000 + "outcome\n", "the limit is 10,000"),
    ],
)
def test_a_wrong_file_is_named_with_its_row_and_column(change, message, patients, save, agreed):
    with pytest.raises(UserError, match=rf"b\.csv.*{message}"):
        agreed(save(a=patients(), b=change(patients())))


def test_a_file_that_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(formats, "MOST_BYTES", 1000)
    with pytest.raises(UserError, match="the limit for one file"):
        parse_table(gzip.compress(b"1,2\n" * 1000), "f.csv.gz", TableData())


@pytest.mark.parametrize("text", ["1,2,no\n", "1,2\n", "b,a\n2,1\n", "  1   2  no\n"])
def test_given_names_fit_files_with_or_without_header_and_target(text):
    table = parse_table(text.encode(), "f", TableData(columns="a,b,outcome", target="outcome"))
    assert table[["a", "b"]].to_numpy().tolist() == [["1", "2"]]


def test_a_named_encoding_is_used():
    table = parse_table("x,y\nМосква,1\n".encode("cp1251"), "f", TableData(encoding="cp1251"))
    assert table["x"].tolist() == ["Москва"]


def test_a_partition_file_goes_through_the_same_reader(tmp_path):
    text = "My split\nSplit;Client;Index\nTEST;Süd;2.0\n;;\ntrain;süd ;0\n"
    (tmp_path / "p.csv").write_bytes(text.encode("utf-16"))
    listed = read_partition(tmp_path / "p.csv", 3)
    assert [np.asarray(part).tolist() for part in listed] == [[0, 2], ["Süd", "Süd"], [0, 2]]
