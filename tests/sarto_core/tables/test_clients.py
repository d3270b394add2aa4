import os
import stat

import numpy as np
import pandas as pd
import pytest

from sarto_core.data import cache
from sarto_core.errors import UserError


def row_splits(found, client="a"):
    return [set(rows.tolist()) for rows in found.source.row_numbers(client)]


def test_a_client_column_gives_what_a_file_for_each_does(patients, save, agreed):
    a, b = patients(), patients(seed=1)
    apart = agreed(save(NA=a, south=b))
    a, b = a.assign(site="NA"), b.assign(site=["south", "South "] * 30)
    mixed = pd.concat([a, b]).sort_index(kind="stable")
    for folder in (save(all=mixed), save(may=mixed[:50], x=mixed[50:][mixed.columns[::-1]])):
        together = agreed(folder, "data.client_column=site")
        assert together.source.names == ["NA", "south"]
        assert together.content == apart.content


def test_paths_may_be_patterns_and_hold_odd_characters(patients, agreed, tmp_path):
    for site in ("north", "south"):
        (folder := tmp_path / "a=b [1] ~" / site).mkdir(parents=True)
        patients().to_csv(folder / "rows.v2.csv.gz", index=False)
        (folder / "~$rows.xlsx").write_text("a spreadsheet's lock")
    assert agreed(folder).source.names == ["rows.v2"]
    assert agreed(folder.parent / "*" / "*.gz").source.names == ["north", "south"]
    with pytest.raises(UserError, match="there is no table at"):
        agreed(folder / "*.tsv")


@pytest.mark.parametrize("name", ["Größe", "weight (kg)", "007"])
def test_a_target_is_found_as_typed(name, patients, save, agreed):
    folder = save(a=patients().rename(columns={"income": name}))
    assert agreed(folder, f"data.target={name}").schema.task == "regression"


@pytest.mark.parametrize("split", ["split.by=random", "split.by=order", "split.group=age"])
def test_appending_rows_moves_no_training_row_into_test(split, patients, save, agreed):
    table = patients(90)
    old_train = row_splits(agreed(save(a=table[:53]), split))[0]
    assert not old_train & row_splits(agreed(save(a=table), split))[2]


def test_filling_in_a_target_moves_no_row(patients, save, agreed):
    table = patients()
    early = agreed(save(a=table.assign(outcome=table.outcome.mask(table.index < 7))))
    assert "Rows with no outcome are left out: 7" in early.warnings
    assert row_splits(early) == [rows - set(range(7)) for rows in row_splits(agreed(save(a=table)))]


def test_a_split_by_date_tests_on_the_newest_rows(patients, save, agreed):
    table = patients()
    folder = save(a=table.to_csv(index=False, date_format="%d.%m.%Y"))
    train, val, test = (
        table.seen[list(rows)] for rows in row_splits(agreed(folder, "split.by=seen"))
    )
    assert train.max() < val.min() <= val.max() < test.min()


def test_a_group_stays_on_one_side_of_one_client(patients, save, agreed):
    table = patients(120).assign(person=[f"p{n % 40}" for n in range(120)])
    found = agreed(save(a=table), "split.group=person", "partition=iid", "partition.clients=2")
    parts = [set(table.person[list(rows)]) for name in "01" for rows in row_splits(found, name)]
    assert sum(map(len, parts)) == 40
    assert len(set().union(*parts)) == 40
    assert parts[2] and parts[5]
    assert "person" not in found.report["features"]


def test_a_limit_keeps_that_many_rows_on_their_sides(patients, save, agreed):
    folder = save(a=patients(), b=patients(seed=1))
    limited = agreed(folder, "data.limit=50")
    assert sum(client["rows"] for client in limited.report["clients"].values()) == 50
    assert all(map(set.issubset, row_splits(limited), row_splits(agreed(folder))))


def test_one_file_can_be_dealt(patients, save, agreed, tmp_path):
    folder = save(a=patients(200))
    skewed = agreed(folder, "partition=classes", "partition.clients=2", "partition.per_client=1")
    assert sorted(list(client["labels"]) for client in skewed.report["clients"].values()) == [
        ["no"],
        ["yes"],
    ]
    lines = [f"{n},c{n % 2},{'test' if n >= 30 else 'train'}\n" for n in range(40)]
    (tmp_path / "p.csv").write_text("index,client,split\n" + "".join(lines))
    train, val, test = row_splits(
        agreed(folder, "partition=file", f"partition.path={tmp_path}/p.csv"), "c1"
    )
    assert (train | val, test) == (set(range(1, 30, 2)), {31, 33, 35, 37, 39})
    assert 0 < len(val) < len(train)


def test_a_large_file_is_parsed_once_into_private_files(
    patients, save, agreed, monkeypatch, tmp_path
):
    monkeypatch.setenv("SARTO_CACHE", str(tmp_path))
    folder = save(a=patients(300))
    plain = agreed(folder)
    assert not list(tmp_path.iterdir())
    for module in ("table", "source"):
        monkeypatch.setattr(f"sarto_core.data.tables.{module}._SMALLEST_CACHED", 0)
    monkeypatch.setattr(cache, "_SMALLEST_MAPPED", 0)
    assert agreed(folder).content == plain.content
    modes = {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert modes == {0o600, 0o700}
    with monkeypatch.context() as patch:
        patch.delattr("sarto_core.data.tables.table.parse_table")
        assert agreed(folder).content == plain.content
    for path in tmp_path.rglob("*.npy"):
        path.unlink()
        path.write_bytes(b"damaged")
    assert agreed(folder).content == plain.content
    patients(300, seed=1).to_csv(folder / "a.csv", index=False)
    assert agreed(folder).content != plain.content


def test_the_cache_forgets_the_old_and_the_least_used(monkeypatch, tmp_path):
    monkeypatch.setenv("SARTO_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MOST_BYTES", 20_000)
    for key in range(5):
        cache.cached(key, lambda: {"x": np.zeros(1000)})
    entries = list((tmp_path / "arrays").iterdir())
    assert len(entries) == 2
    for entry in entries:
        os.utime(entry, (0, 0))
    cache.cached("new", lambda: {"x": np.zeros(1)})
    assert len(list((tmp_path / "arrays").iterdir())) == 1


def test_a_row_without_a_client_is_named_in_its_own_file(patients, save, agreed):
    may, june = patients().assign(site="north"), patients().assign(site=["south", ""] * 30)
    with pytest.raises(UserError, match=r"b\.csv, row 3, column site: '' names no client"):
        agreed(save(a=may, b=june), "data.client_column=site")
