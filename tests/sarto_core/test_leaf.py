"""`data=leaf` and `data=sent140`, and the text model."""

import gzip
import json
import runpy
import zlib

import numpy as np
import pytest
import torch

from sarto.check import review, summarise
from sarto_core.data.merging.schemas import merge_summaries
from sarto_core.data.sources import open_dataset
from sarto_core.data.tokenisation import hash_words
from sarto_core.errors import UserError
from sarto_core.models.builtin import BagOfTokens
from tests.toys import settings


def write(file, users, **changes):
    content = {
        "users": list(users),
        "num_samples": [len(y) for _, y in users.values()],
        "user_data": {name: {"x": x, "y": y} for name, (x, y) in users.items()},
    }
    text = json.dumps(content | changes).encode()
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(gzip.compress(text) if file.suffix == ".gz" else text)


def rows_of(*overrides):
    config = settings(*overrides)
    source, schema = open_dataset(config), merge_summaries(summarise(config), config).schema
    return {name: source.rows(name, schema) for name in source.names}, schema


def test_leafs_own_split_is_kept_across_shards(tmp_path):
    write(tmp_path / "train" / "0.json", {"ann": ([[1, 2], [3, 4.5]], [0, 3])})
    write(tmp_path / "train" / "1.json.gz", {"bob": ([[5, 6]], [1]), "ann": ([[7, 8]], [0])})
    write(tmp_path / "test" / "0.json", {"ann": ([[9, 0]], [1]), "bob": ([], [])})
    rows, schema = rows_of("data=leaf", f"data.path={tmp_path}", "split.val=0")
    assert schema.classes == ["0", "1", "2", "3"]
    assert rows["ann"].train.x.tolist() == [[1, 2], [3, 4.5], [7, 8]]
    assert (rows["ann"].train.y.tolist(), rows["ann"].test.x.tolist()) == ([0, 3, 0], [[9, 0]])
    assert [len(side) for side in rows["bob"]] == [1, 0, 0]
    assert list(rows_of("data=leaf", f"data.path={tmp_path}", "data.min_rows=2")[0]) == ["ann"]


def test_an_accent_may_be_stored_in_either_form(tmp_path):
    write(file := tmp_path / "0.json", {"zo\u00eb": ([[1], [2]], [0, 1])})
    file.write_text(file.read_text().replace("\\u00eb", "e\\u0308", 1))
    assert open_dataset(settings("data=leaf", f"data.path={file}")).names == ["zo\u00eb"]


def test_a_split_by_user_is_made_afresh(tmp_path):
    for side in ("train", "test"):
        write(tmp_path / side / "0.json", {side: ([[0.5]] * 20, [0, 1] * 10)})
    config = settings("data=leaf", f"data.path={tmp_path}")
    report = review(summarise(config), config)
    assert [client["rows"] for client in report["clients"].values()] == [20, 20]
    assert all(0 < client["test"] < client["train"] for client in report["clients"].values())
    assert "split afresh" in report["warnings"][0]


@pytest.mark.parametrize(
    ("users", "changes", "message"),
    [
        ({"a": ([[1], [1, 2]], [0, 1])}, {}, r"0.json, user a, row 2: its shape is \(2,\)"),
        ({"a": ([[1], [None]], [0, 1])}, {}, "row 2: it holds NaN"),
        ({"a": ([[1], [2]], [0, None])}, {}, "row 2: its label is missing"),
        ({"a": ([[1]], [[0, 1]])}, {}, "several labels"),
        ({"a": ([[1]], [0, 1])}, {}, "x and y of one length"),
        ({"a": ([[1]], [0])}, {"num_samples": [2]}, "num_samples says 2"),
        ({"a": ([[1]], [0])}, {"user_data": None}, "not in LEAF's format"),
        ({"a": (["001.jpg"], [0])}, {}, "CelebA"),
    ],
)
def test_a_wrong_file_is_named_with_its_row(tmp_path, users, changes, message):
    write(tmp_path / "0.json", users, **changes)
    with pytest.raises(UserError, match=message):
        open_dataset(settings("data=leaf", f"data.path={tmp_path}"))


def test_words_are_hashed_whatever_their_case():
    expected = [1 + zlib.crc32(word) % 99 for word in (b"don't", b"go", b"&", b":-(")]
    assert hash_words("Don’t  GO &amp; :-(", 5, 100).tolist() == [*expected, 0]


def test_padding_adds_nothing_to_a_bag():
    bag = BagOfTokens(3)
    bag.embedding.weight.data = torch.tensor([[9.0], [1.0], [2.0]])
    assert bag(torch.tensor([[1, 2, 2, 1, 0], [0, 0, 0, 0, 0]])).tolist() == [[3.0], [0.0]]


@pytest.fixture
def tweets(tmp_path, train):
    texts = [f"such a {word} day {n}" for n in range(15) for word in ("sad", "happy")]
    users = {
        u: ([["1", "", "NO_QUERY", u, t, "training"] for t in texts], [0, 1] * 15) for u in "ab"
    }
    write(tmp_path / "all.json", users)
    return train("data=sent140", f"data.path={tmp_path}", "algorithm=fedavg", "train.epochs=4")


def test_tweets_train_and_no_word_leaves_a_client(tweets, tmp_path):
    assert "happy" not in (tweets.path / "federation.json").read_text()
    assert tweets.predict("a", ["HAPPY!", "so sad"])["prediction"].tolist() == [
        "positive",
        "negative",
    ]
    assert tweets.evaluate("a", tmp_path / "all.json")["accuracy"] == 1
    (tmp_path / "new.csv").write_text('Text,Label\n"sad, sad",negative\nhappy,0\n')
    assert tweets.evaluate("a", tmp_path / "new.csv")["accuracy"] == 0.5
    (tmp_path / "new.txt").write_bytes(b"sad\r\n\r\nhappy\r\n")
    assert tweets.predict("a", tmp_path / "new.txt")["prediction"][::2].tolist() == [
        "negative",
        "positive",
    ]


@pytest.mark.slow
def test_an_export_hashes_texts_as_training_did(tweets, tmp_path):
    exported = runpy.run_path(str(tweets.export("a", tmp_path / "out") / "predict.py"))
    texts = ["HAPPY!", "so sad", ""]
    theirs, ours = exported["predict"](texts), tweets.predict("a", texts)
    assert np.allclose(theirs.iloc[:, 1:], ours.iloc[:, 1:], atol=1e-5)


def test_real_femnist_shards_are_read(real_data):
    folder = real_data / "leaf_json_sample" / "femnist"
    rows, schema = rows_of("data=leaf", f"data.path={folder}", "data.shape=1,28,28")
    assert (len(rows), schema.inputs.shape) == (5, (1, 28, 28))
    assert sum(len(splits.train) + len(splits.val) for splits in rows.values()) == 653
    assert sum(len(splits.test) for splits in rows.values()) == 76
