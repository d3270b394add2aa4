"""Free text in tables: hashed n-grams, and a frozen sentence encoder."""

import json
import runpy
import zlib

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import sarto
from sarto_core.data.tokenisation import hash_ngrams
from sarto_core.errors import UserError
from tests.pretrained import BAD, GOOD, as_data, reviews, tiny_bert
from tests.processes import command

ODD = ["", "GREAT!!", "  it was\nawful ", "とても良い", "=1+1", "great " * 900, None, "NA", "12"]


def final_accuracies(run):
    return [client["test"]["final"]["accuracy"] for client in run.results["clients"].values()]


def assert_export_agrees(run, rows, folder):
    pytest.importorskip("onnxruntime")
    exported = runpy.run_path(str(run.export("a", folder) / "predict.py"))["predict"](rows)
    np.testing.assert_allclose(exported["p_1"], run.predict("a", rows)["p_1"], atol=2e-5)


def test_ngrams_are_words_and_pairs_at_hashed_places():
    expected = np.zeros(4096)
    for ngram, weight in ("not", 1), ("good", 1), ("not good", 0.5):
        sign, place = divmod(zlib.crc32(ngram.encode()), 4096)
        expected[place] = weight if sign % 2 else -weight
    np.testing.assert_allclose(hash_ngrams("Not  GOOD", 4096), expected * 5 / 1.5, rtol=1e-6)
    assert not hash_ngrams(" ", 4096).any()
    assert np.count_nonzero(hash_ngrams("良い店", 4096)) == 5


@pytest.mark.slow
def test_a_table_of_text_alone_works_untold_and_names_no_word(train, tmp_path):
    run = train(*as_data(reviews(450), tmp_path / "all.csv"), "rounds=20")
    assert (run.results["algorithm"], run.config.data.text) == ("stack", ["note"])
    assert min(final_accuracies(run)) > 0.97
    for file in "federation.json", "results.json", "report.html", "run.log":
        assert "lovely" not in (run.path / file).read_text()
    assert_export_agrees(run, pd.DataFrame({"note": ODD}), tmp_path / "export")


@pytest.mark.slow
def test_beside_other_columns_text_is_read_only_when_named(train, tmp_path):
    table = reviews(600)
    table["dose"] = np.random.default_rng(1).normal(size=600).round(2)
    table["liked"] *= table.dose > -0.5
    data = *as_data(table, tmp_path / "all.csv"), "rounds=20"
    without, named = train(*data, "algorithm=glm"), train(*data, "data.text=Note")
    assert any("list it in data.text" in warning for warning in without.results["warnings"])
    assert np.mean(final_accuracies(without)) < 0.75 < 0.9 < np.mean(final_accuracies(named))
    described = json.loads(command("describe", "--json", *data[:4], "data.text=note"))["columns"]
    assert "dose" in described and "note" not in described
    checked = json.loads(command("check", "--json", *data, "data.text=note"))
    assert checked["features"] == {"note": "text", "dose": "number"}
    assert_export_agrees(named, table[:40], tmp_path / "export")


@pytest.mark.slow
def test_the_sparse_fit_is_scikit_learns(train, tmp_path):
    table = reviews(200)
    plain = "algorithm=glm", "algorithm.penalty=20", "algorithm.effects=none", "rounds=30"
    run = train(*as_data(table, tmp_path / "all.csv"), *plain, "split.val=0", "split.test=0")
    x = np.stack([hash_ngrams(text, 4096) for text in table.note]).astype(float)
    pooled = LogisticRegression(C=1 / 20, tol=1e-10, max_iter=1000).fit(x, table.liked)
    np.testing.assert_allclose(
        run.predict("a", table)["p_1"], pooled.predict_proba(x)[:, 1], atol=3e-3
    )


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [("data.text=nota", "note"), ("data.text=liked", "Choose from note")],
)
def test_a_wrong_text_column_is_named(train, tmp_path, setting, complaint):
    with pytest.raises(UserError, match=complaint):
        train(*as_data(reviews(90), tmp_path / "all.csv"), setting)


@pytest.mark.slow
class TestEmbeddings:
    @pytest.fixture
    def encoder(self, tmp_path):
        pytest.importorskip("transformers")
        return tiny_bert(tmp_path / "encoder")

    @pytest.mark.parametrize("mode", ["mean_tokens", "cls_token"])
    def test_they_are_pooled_as_the_folder_says(self, encoder, mode):
        from transformers import AutoModel, AutoTokenizer

        from sarto_core.models.sentence_encoder import embed_texts

        (encoder / "1_Pooling").mkdir()
        (encoder / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{mode}": True}))
        texts = [*reviews(40).note, "so", "the film " * 60]
        model, tokenizer = (
            AutoModel.from_pretrained(encoder),
            AutoTokenizer.from_pretrained(encoder),
        )
        for text, vector in zip(texts, embed_texts(str(encoder), texts), strict=True):
            with torch.no_grad():
                states = model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0]
            pooled = states.mean(dim=0) if mode == "mean_tokens" else states[0]
            np.testing.assert_allclose(vector, 5 * pooled / pooled.norm(), atol=1e-4)

    def test_they_are_computed_once_and_exported(self, train, encoder, tmp_path, monkeypatch):
        settings = *as_data(reviews(450), tmp_path / "all.csv"), f"data.embed={encoder}"
        run = train(*settings, "rounds=5")
        assert run.results["algorithm"] == "stack" and np.mean(final_accuracies(run)) > 0.9
        assert_export_agrees(run, pd.DataFrame({"note": [*ODD, *GOOD, *BAD]}), tmp_path / "export")
        monkeypatch.setattr("sarto_core.models.sentence_encoder.embed_texts", None)
        assert np.mean(final_accuracies(train(*settings, "algorithm=trees", "rounds=10"))) > 0.7

    def test_a_changed_encoder_is_noticed(self, train, encoder, tmp_path):
        table = reviews(90)
        run = train(*as_data(table, tmp_path / "all.csv"), f"data.embed={encoder}", "algorithm=glm")
        tiny_bert(encoder, seed=1)
        with pytest.raises(UserError, match="other weights here than when the run began"):
            sarto.load(run.path).predict("a", table)
