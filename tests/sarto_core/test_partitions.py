import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from sarto_core.config import data as kinds
from sarto_core.data.pipeline.partitions import partition_labels
from sarto_core.data.pipeline.position_split import TEST, TRAIN, VAL, assign_splits
from sarto_core.data.sources import open_dataset
from sarto_core.errors import UserError
from tests.toys import settings

LABELS = np.arange(1000) % 10


def split(by="random", val=0.15, test=0.25):
    return kinds.Split(val=val, test=test, by=by)


@given(
    st.sampled_from(["iid", "dirichlet", "quantity"]),
    st.integers(1, 300),
    st.sampled_from([1e-3, 0.01, 1, 100]),
    st.integers(0, 99),
)
def test_parts_are_disjoint_cover_all_rows_and_are_never_empty(name, clients, alpha, seed):
    options = {} if name == "iid" else {"alpha": alpha}
    parts = partition_labels(
        LABELS, getattr(kinds, name.title())(name=name, clients=clients, **options), seed
    )
    assert list(parts) == [str(number) for number in range(clients)]
    assert min(map(len, parts.values())) >= 1
    assert sorted(np.concatenate(list(parts.values()))) == list(range(1000))


def test_alpha_sets_the_label_skew():
    def shares(alpha, clients):
        parts = partition_labels(
            LABELS, kinds.Dirichlet(name="dirichlet", clients=clients, alpha=alpha), 0
        )
        return np.array([np.bincount(LABELS[r], minlength=10) / len(r) for r in parts.values()])

    assert np.abs(shares(100, 5) - 0.1).max() < 0.03
    assert shares(0.01, 100).max(axis=1).mean() > 0.8


def test_each_client_gets_its_number_of_classes():
    parts = partition_labels(LABELS, kinds.Classes(name="classes", clients=7, per_client=3), 0)
    assert {len(set(LABELS[rows])) for rows in parts.values()} == {3}
    assert sorted(np.concatenate(list(parts.values()))) == list(range(1000))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("partition.clients=2000", "more than the 1797 rows"),
        ("partition=classes partition.clients=3", "Choose from 4 to 10"),
        ("partition=natural", "no clients of its own"),
        ("split.by=date", "no dates"),
        ("split.group=writer", "no such column"),
    ],
)
def test_an_impossible_request_is_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        open_dataset(settings(*overrides.split()))


def test_rotation_turns_client_i_by_its_group():
    source = open_dataset(settings("partition=rotation", "partition.clients=6", "data.limit=60"))
    images = load_digits().images
    for client, turns in (("0", 0), ("1", 1), ("3", 3), ("5", 1)):
        first = source.row_numbers(client)[0][0]
        assert (
            source.rows(client, None).train.x[0, :, :, 0] == np.rot90(images[first], turns)
        ).all()
    assert sum(len(rows) for name in source.names for rows in source.rows(name, None)) == 60


@given(st.integers(1, 500), st.integers(1, 200), st.sampled_from(["random", "order"]))
def test_splits_hold_their_shares_and_appending_moves_no_training_row(count, more, by):
    before, after = (assign_splits(n, split(by), 3, "a") for n in (count, count + more))
    assert TRAIN in before
    assert abs((before == TEST).sum() - 0.25 * count) <= 5
    assert (after[:count][before == TRAIN] == TRAIN).all()


def test_a_random_split_is_exact_on_whole_blocks_and_depends_on_the_seed():
    first, second = (assign_splits(200, split(), seed, "a") for seed in (0, 1))
    assert np.bincount(first).tolist() == [120, 30, 50]
    assert (first != second).mean() > 0.4


def test_order_and_dates_put_the_newest_rows_in_test():
    expected = [TRAIN, TRAIN, VAL, TEST]
    assert assign_splits(4, split("order", 0.25), 0, "a").tolist() == expected
    assert (
        assign_splits(4, split("day", 0.25), 0, "a", dates=np.array([9, 7, 5, 3])).tolist()
        == expected[::-1]
    )


def test_a_groups_rows_stay_together():
    groups = np.arange(200) % 40
    row_splits = assign_splits(200, split(), 0, "a", groups=groups).reshape(5, 40)
    assert (row_splits == row_splits[0]).all()
    assert np.bincount(row_splits[0]).tolist() == [24, 6, 10]


@pytest.mark.parametrize(("val", "sizes"), [(0.25, [15, 5, 5]), (0, [20, 0, 5])])
def test_a_partition_file_is_followed_and_validation_rows_come_from_train(tmp_path, val, sizes):
    lines = [f"{n},north,{'train' if n < 20 else 'test'}" for n in range(25)]
    lines += ["1796,007,train", "100,007,val"]
    file = tmp_path / "parts.csv.gz"
    file.write_bytes(gzip.compress("\n".join(["index,client,split", *lines]).encode()))
    source = open_dataset(settings("partition=file", f"partition.path={file}", f"split.val={val}"))
    assert source.names == ["007", "north"]
    assert [rows.tolist() for rows in source.row_numbers("007")] == [[1796], [100], []]
    assert [len(rows) for rows in source.row_numbers("north")] == sizes
    assert source.row_numbers("north")[2].tolist() == [20, 21, 22, 23, 24]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1797,a,train", "row 3, column index"),
        ("0,b,test", "each row once"),
        ("1,a,dev", "column split"),
    ],
)
def test_a_wrong_partition_file_is_named_by_row_and_column(tmp_path, line, message):
    file = tmp_path / "parts.csv"
    file.write_text(f"index,client,split\n0,a,train\n{line}\n")
    with pytest.raises(UserError, match=message):
        open_dataset(settings("partition=file", f"partition.path={file}"))
