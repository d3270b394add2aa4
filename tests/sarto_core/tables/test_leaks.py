"""A column that gives the target away stops the run."""

import numpy as np
import pytest

from sarto_core.errors import UserError


def ill(table):
    return table.outcome == "ill"


def noise(table):
    return np.random.default_rng(0).random(len(table))


LEAKS = {
    "a copy": (lambda t: ill(t) * 1, "all but a copy"),
    "a copy in other words": (lambda t: np.where(ill(t), "ward", "home"), "all but a copy"),
    "a copy with slips": (lambda t: ill(t) ^ (t.index % 100 == 0), "all but a copy"),
    "filled for positives": (lambda t: np.where(ill(t), noise(t), np.nan), "filled in"),
    "filled for half of them": (lambda t: t.age.where(ill(t) & (noise(t) < 0.5)), "filled in"),
    "empty for positives": (lambda t: t.age.where(~ill(t)), "filled in"),
    "zero for negatives": (lambda t: ill(t) * (1 + noise(t)), "sorts the rows"),
    "a record number": (lambda t: ill(t).rank(method="first") + 5000, "sorts the rows"),
}


@pytest.mark.parametrize("sites", ["abc", "c"])
@pytest.mark.parametrize("leak", LEAKS)
@pytest.mark.slow
def test_a_leak_is_named_with_its_sites(clinic, save, agreed, leak, sites):
    make, evidence = LEAKS[leak]
    tables = {name: clinic(seed) for seed, name in enumerate("abc")}
    for name, table in tables.items():
        shuffled = table.assign(outcome=clinic(9).outcome)
        table["later"] = make(table if name in sites else shuffled)
    folder = save(**tables)
    with pytest.raises(UserError, match=rf"Column later .*{evidence}.* at {', '.join(sites)}, "):
        agreed(folder)
    known = agreed(folder, "data.known=later")
    assert "later" in known.report["features"]
    assert "data.known" not in known.warnings


@pytest.mark.parametrize("copy", [lambda y: 100 * y, np.log, lambda y: y.rank(method="first")])
def test_a_quantity_on_another_scale_is_a_copy(clinic, save, agreed, copy):
    folder = save(a=clinic().assign(other=lambda t: copy(t.glucose)))
    with pytest.raises(UserError, match="Column other is all but a copy"):
        agreed(folder, "data.target=glucose")


def test_a_leak_is_found_among_clients_too_small_to_show_it(clinic, save, agreed):
    table = clinic().assign(site=lambda t: t.index // 5, later=lambda t: ill(t) * 1)
    with pytest.raises(UserError, match="Column later"):
        agreed(save(all=table), "data.client_column=site")


def test_a_leak_is_found_under_a_declared_schema(clinic, save, agreed, tmp_path):
    schema = "task: classification\nclasses: [well, ill]\nfeatures: {later: {type: boolean}}"
    (tmp_path / "schema.yaml").write_text(schema)
    with pytest.raises(UserError, match="Column later is all but a copy"):
        agreed(save(a=clinic().assign(later=ill)), f"data.schema={tmp_path}/schema.yaml")


def test_the_classes_are_those_that_positive_makes(clinic, save, agreed):
    folder = save(a=clinic().assign(later=lambda t: t.stage != "I"))
    assert "later" in agreed(folder, "data.target=stage").report["features"]
    with pytest.raises(UserError, match="Column later"):
        agreed(folder, "data.target=stage", "data.positive=II,III,IV")


def test_a_good_predictor_and_a_column_that_is_left_out_stop_nothing(clinic, three, agreed):
    assert agreed(three()).warnings == ""
    assert "later is left out" in agreed(three(lambda t: t.assign(later=ill))).warnings
    with pytest.raises(UserError, match="no column 'glucos', which data.known names"):
        agreed(three(), "data.known=glucos")
