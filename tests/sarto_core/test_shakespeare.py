import runpy

import numpy as np
import pandas as pd
import pytest

from sarto_core.data.datasets.shakespeare import ALPHABET
from sarto_core.data.sources import open_dataset
from sarto_core.errors import UserError
from tests.toys import settings

LINES = {
    role: "".join(f'{word} "{number}", NA; ' for number in range(300)).strip()
    for role, word in (("play/FIRST", "Ay"), ("play/SECOND", "No"))
}


@pytest.fixture
def speeches(tmp_path):
    halves = [
        (role, part.replace("; ", ";\n"))
        for role, text in LINES.items()
        for part in text.split(" ", 1)
    ]
    table = pd.DataFrame(
        [*halves[::2], ("play/MUTE", "Oh."), *halves[1::2]], columns=["character_id", "text"]
    )
    table.to_parquet(tmp_path / "speeches.parquet")
    return "data=shakespeare", f"data.path={tmp_path / 'speeches.parquet'}", "data.window=30"


def texts(overrides, client):
    """Each row's window and next character, for each split."""
    splits = open_dataset(settings(*overrides)).rows(client, None)
    spell = np.array(list(ALPHABET))
    return [
        ["".join(spell[[*(x - 1), y]]) for x, y in zip(part.x, part.y, strict=True)]
        for part in splits
    ]


@pytest.mark.parametrize("stride", [1, 7])
def test_no_held_out_window_touches_the_text_of_an_earlier_split(speeches, stride):
    text, splits = LINES["play/SECOND"], texts([*speeches, f"data.stride={stride}"], "play/SECOND")
    train, val, test = ([text.index(row) for row in rows] for rows in splits)
    assert train == list(range(0, train[-1] + 1, stride))
    assert 30 < val[0] - train[-1] <= 30 + stride
    assert 30 < test[0] - val[-1] <= 30 + stride
    assert len(text) - stride < test[-1] + 31 <= len(text)


def test_leafs_windows_give_the_same_rows_and_short_roles_are_left_out(speeches, tmp_path):
    rows = [
        (role, t[n : n + 80], t[n + 80]) for role, t in LINES.items() for n in range(len(t) - 80)
    ]
    pd.DataFrame(rows, columns=["character_id", "x", "y"]).to_csv(tmp_path / "shakespeare.csv")
    leaf = *speeches, f"data.path={tmp_path / 'shakespeare.csv'}"
    assert texts(leaf, "play/FIRST") == texts(speeches, "play/FIRST")
    assert open_dataset(settings(*speeches)).names == list(LINES)


@pytest.mark.parametrize("setting", ["split.by=random", "partition=iid"])
def test_a_split_that_would_leak_is_refused(speeches, setting):
    with pytest.raises(UserError, match="its windows overlap"):
        open_dataset(settings(*speeches, setting))


@pytest.mark.slow
def test_a_nested_lstm_learns_the_next_character(speeches, train):
    small = "model.hidden=32", "model.layers=1", "data.stride=3", "data.window=6", "train.lr=0.03"
    run = train(*speeches, *small, "algorithm=fjord", "algorithm.widths=[0.5,1]", "baseline=false")
    for name in LINES:
        predicted = run.predict(name, ['and so on to "17", N', '", NA'], width=0.5)["prediction"]
        assert predicted.tolist() == ["A", ";"]


@pytest.mark.slow
def test_the_real_plays(real_data):
    source = open_dataset(settings("data=shakespeare", f"data.path={real_data}", "data.stride=100"))
    assert "hamlet/HAMLET" in source.names
    assert 400 < len(source.names) < 634


@pytest.mark.slow
def test_an_exported_slice_of_an_lstm_predicts_as_sarto_does(speeches, train, tmp_path):
    pytest.importorskip("onnxruntime")
    run = train(*speeches, "model.hidden=10", "data.window=6", "algorithm=fjord", "rounds=1")
    folder, lines = run.export("play/FIRST", tmp_path / "out", width=0.4), ["to be, or", "No", "é!"]
    exported = runpy.run_path(str(folder / "predict.py"))["predict"](lines)
    pd.testing.assert_frame_equal(exported, run.predict("play/FIRST", lines, width=0.4), atol=1e-5)
