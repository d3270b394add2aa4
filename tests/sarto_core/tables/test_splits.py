"""A row keeps its side, and a subject's rows stay together."""

import numpy as np
import pandas as pd
import pytest

import sarto
from sarto_core.data.pipeline.content_split import (
    Marks,
    SplitRule,
    hash_numbers,
    hash_texts,
    mix,
    most_copies,
    row_units,
    split_by_content,
)
from sarto_core.data.sources import open_dataset
from sarto_core.errors import UserError
from tests.toys import settings

TABLE = ("data=table", "data.target=outcome", "algorithm=fedavg", "rounds=1", "baseline=false")


def side_of(source, names, client="a"):
    """By name, the side of each row."""
    names = np.asarray(names)
    return {n: side for side, rows in enumerate(source.row_numbers(client)) for n in names[rows]}


def visits(name="patient_id", people=60, each=10, spell="P{:03}".format):
    random = np.random.default_rng(0)
    who = np.repeat(np.arange(people), each)
    return pd.DataFrame(
        {
            name: [spell(number) for number in random.permutation(900)[:people][who]],
            "x": random.normal(size=len(who)),
            "outcome": random.integers(2, size=people)[who],
        }
    )


def test_the_hashes_are_the_published_ones():
    assert mix(np.array([0])).tolist() == [0xE220A8397B1DCDAF]  # SplitMix64's first from seed 0
    assert hash_texts([""]).tolist() == [
        int.from_bytes(bytes.fromhex("e4a6a0577479b2b4"), "little")
    ]
    assert hash_numbers(np.array([1.0, -0.0, np.nan])).tolist() == [0x3F800000, 0, 0]


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.sort_values("age"),
        lambda t: t[::2],
        lambda t: pd.concat([t, t[:50]]),
        lambda t: t[::-1].assign(patient_id=range(1, 301), k=range(300)),
        lambda t: t[t.columns[::-1]][::-1],
        lambda t: t.assign(outcome="yes").assign(
            outcome=lambda t: t.outcome.mask(t.age > 70, "no")
        ),
        lambda t: t.sample(frac=1, random_state=0).assign(line=range(1, 301), export="2025-01-31"),
    ],
)
def test_a_row_keeps_its_side(patients, save, agreed, change):
    table = patients(300).assign(patient_id=range(1, 301), k=range(300))
    before = side_of(agreed(save(a=table[:200])).source, table.index[:200])
    changed = change(table)
    after = side_of(agreed(save(a=changed), "data.known=age").source, changed.index)
    assert {row: before[row] for row in after if row < 200} == {
        row: side for row, side in after.items() if row < 200
    }
    assert set(after.values()) == {0, 1, 2}


def test_a_sorted_file_gives_the_same_arrays(patients, save, agreed):
    table = patients(100)
    assert agreed(save(a=table)).content == agreed(save(a=table.sort_values("age"))).content


def test_the_shares_hold(patients, save, agreed):
    rows = agreed(save(a=patients(8000))).summaries["a"].rows
    assert [rows.train, rows.val, rows.test] == pytest.approx([4800, 1200, 2000], abs=130)


def test_copies_stay_together_at_every_client(patients, save, agreed):
    table = pd.concat([patients(80)] * 3).assign(id=range(240))
    found = agreed(save(a=table, b=table[::-1]))
    row_splits = [
        side_of(found.source, rows.id, name) for name, rows in (("a", table), ("b", table[::-1]))
    ]
    assert len({(row % 80, side) for split in row_splits for row, side in split.items()}) == 80
    assert len(set(found.rows["a"].test.groups)) * 3 == len(found.rows["a"].test)


@pytest.mark.parametrize("value", range(8))
def test_under_privacy_a_very_common_row_trains_and_one_less_moves_no_other(value):
    def sizes(count):
        content, labels = np.full(count, value, np.uint64), np.zeros(count, np.uint64)
        rule = SplitRule(most_copies=most_copies(private=True))
        marks = Marks(content, row_units(content, labels, "a", rule), np.full(count, True))
        row_splits, _ = split_by_content(marks, settings().split, 0, "a", rule, rowwise=True)
        return np.bincount(row_splits, minlength=3)

    assert sorted(sizes(100)) == [0, 0, 100]
    assert sizes(4000) / 4000 == pytest.approx([0.6, 0.15, 0.25], abs=0.05)
    for count in (100, 101, 4000):
        assert sorted(sizes(count) - sizes(count - 1)) == [0, 0, 1]


def test_rows_that_are_alike_by_chance_are_spread_over_the_sides(save, agreed):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(2, size=(800, 3)), columns=["u", "v", "outcome"])
    found = agreed(save(a=table))
    for part in found.rows["a"]:
        assert len(np.unique(part.x, axis=0)) == 4
    assert agreed(save(a=table.sort_values("u"))).content == found.content


@pytest.mark.parametrize(("rows", "filled"), [(1, 1), (2, 2), (4, 3), (6, 3)])
def test_a_tiny_client_has_rows_on_as_many_sides_as_it_can(patients, save, agreed, rows, filled):
    tiny = {f"t{seed}": patients(rows, seed) for seed in range(12)}
    found = agreed(save(big=patients(), **tiny))
    for name in tiny:
        counts = found.summaries[name].rows
        assert counts.train and sum(map(bool, counts.model_dump().values())) == filled


@pytest.mark.parametrize(
    ("table", "settings"),
    [
        (visits(), ()),
        (visits("PatientNo", spell=int), ()),
        (visits("subject"), ()),
        (visits("MRN", people=8, each=40), ()),
        (visits("id", each=2, spell=int), ()),
        (visits("Code", each=3), ()),
        (visits(), ("data.ignore=patient_id",)),
        (visits("who", spell=int), ("split.group=who",)),
    ],
)
def test_a_patients_rows_stay_on_one_side_and_the_number_at_home(save, agreed, table, settings):
    found, who = agreed(save(a=table), *settings), table.iloc[:, 0]
    row_splits = side_of(found.source, table.index)
    assert len({(who[row], side) for row, side in row_splits.items()}) == who.nunique()
    assert list(found.report["features"]) == ["x"]
    facts = found.summaries["a"].description["columns"].get(table.columns[0], {})
    assert not facts.keys() & {"categories", "moments"}
    tested = [row for row, side in row_splits.items() if side == 2]
    assert len(set(found.rows["a"].test.groups)) == who[tested].nunique()


@pytest.mark.parametrize("table", [visits("who"), visits("who", spell=int), visits("doctor_id")])
def test_a_column_that_may_name_patients_stops_the_run_to_ask(save, agreed, table):
    name, folder = table.columns[0], save(a=table)
    with pytest.raises(UserError, match=rf"Column {name} has many values .* split.group={name}"):
        agreed(folder)
    assert name not in agreed(folder, f"data.ignore={name}").report["features"]
    told = agreed(folder, f"data.categories={name}", f"data.known={name}")
    assert told.report["features"][name] == "category"


def test_a_measurement_that_foretells_the_target_names_no_patient(save, agreed):
    random = np.random.default_rng(0)
    age = random.integers(20, 80, 600)
    table = pd.DataFrame({"age": age, "outcome": age + random.normal(0, 3, 600)})
    assert agreed(save(a=table, b=table)).warnings == ""


def test_a_measurement_whose_high_values_are_rare_and_noisy_names_no_patient(save, agreed):
    random = np.random.default_rng(0)
    dust = random.lognormal(4, 0.8, 4000).round()
    table = pd.DataFrame({"dust": dust, "outcome": dust * random.uniform(0.3, 1, 4000)})
    assert agreed(save(a=table)).report["features"] == {"dust": "number"}


def test_a_split_by_date_still_tests_on_the_newest_visits(save, agreed):
    table = visits().assign(day=lambda t: t.index % 10)
    found = agreed(save(a=table), "split.by=day")
    assert set(table.day[found.source.row_numbers("a")[2]]) == {8, 9}
    assert "patient_id" not in found.report["features"]


NEXT_MONTH = {
    "a new column": ((), lambda t: t.assign(ward=t.age % 3)[::-1]),
    "second visits": (
        (),
        lambda t: pd.concat([t, t.assign(income=t.income + 1).rename(lambda n: n + 1000)]),
    ),
    "the newest rows deleted": (("split.by=seen",), lambda t: t[t.seen < "2024-09"][::-1]),
    "the last rows deleted": (("split.by=order",), lambda t: t[:140]),
}


@pytest.mark.parametrize("case", NEXT_MONTH)
@pytest.mark.slow
def test_init_never_tests_on_a_row_that_trained(patients, save, train, case):
    settings, change = NEXT_MONTH[case]
    table = patients(200).assign(patient_id=range(1, 201))
    folder = save(a=table)
    first = train(*TABLE, f"data.path={folder}", *settings)
    before = side_of(open_dataset(first.config), table.patient_id)
    (changed := change(table)).to_csv(folder / "a.csv", index=False)
    second = train(f"init={first.path}")
    held_out = np.concatenate(open_dataset(second.config).row_numbers("a")[1:])
    assert len(held_out) > 5
    assert all(before[patient] for patient in changed.patient_id.iloc[held_out])


def test_init_refuses_a_sorted_file_whose_order_was_the_split(patients, save, train):
    folder = save(a=(table := patients(100)))
    first = train(*TABLE, f"data.path={folder}", "split.by=order")
    table[::-1].to_csv(folder / "a.csv", index=False)
    with pytest.raises(sarto.UserError, match="those of a have since been sorted"):
        train(f"init={first.path}")


def test_arrays_in_another_order_keep_their_sides(train):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(200, 3)).astype("float32"), random.integers(2, size=200)
    still = ("algorithm=fedavg", "rounds=1", "train.lr=0", "baseline=false")
    runs = [train(*still, data={"a": (x[::step].copy(), y[::step].copy())}) for step in (1, -1)]
    first, second = (run.results["clients"]["a"]["test"]["final"]["loss"] for run in runs)
    assert first == pytest.approx(second, rel=1e-6)
