"""Cordial learning where one client holds the labels."""

import numpy as np
import pandas as pd
import pytest
import torch

import sarto.flower.grid
from client_app.solvers.cordial.residuals import residuals
from sarto_core.errors import UserError
from sarto_core.models.coordination import ON_OWN, WEIGHT
from sarto_core.protocol.messages import read_payload
from tests.processes import digests
from tests.toys import classes

X = np.random.default_rng(0).normal(size=(900, 3))
SCORE = X[:, 0] ** 2 - 1 + X[:, 1] - X[:, 2]
TARGETS = {"number": SCORE, "classes": np.array(list("abc"))[np.digitize(SCORE, [-1, 1])]}
RUN = (
    *("algorithm=cordial", "algorithm.labels_at=clinic", "data.key=id", "data.target=y"),
    *("model.hidden=16", "train.optimizer=adam", "train.lr=0.02", "train.steps=20", "eval_every=0"),
)


def tables(target="number"):
    names = enumerate(["bank", "clinic", "lab"])
    found = {name: pd.DataFrame({"id": range(len(X)), name: X[:, n]}) for n, name in names}
    return found | {"clinic": found["clinic"].assign(y=TARGETS[target]), "lab": found["lab"][30:]}


def test_each_peer_gets_its_share_of_what_the_prediction_misses():
    client = classes().clients["a"]
    client.schema = client.schema.model_copy(update={"peers": {"b": 1, "c": 1}})
    weights = {name: 0 * tensor for name, tensor in client.initial.items()}
    weights |= {WEIGHT: torch.tensor([[1.0, 0], [0, 0], [0, 0]]), ON_OWN: torch.zeros(2, 4)}
    found = residuals(client, weights, np.array([0]), torch.tensor([[2.0, 1]]).log())
    expected = np.eye(3)[client.rows.train.y[0]] - [0.5, 0.25, 0.25]
    assert found[0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("target", "gain"), [("number", 1.0), ("classes", 0.18)])
@pytest.mark.slow
def test_peers_without_labels_teach_the_holder_what_no_linear_map_could(target, gain, train):
    held = tables(target)
    run = train(*RUN, "model=mlp", "rounds=12", data=held)
    clients = run.results["clients"]
    assert clients["clinic"]["gain"]["value"] > gain
    assert clients["clinic"]["peers"]["bank"]["added"] > gain / 3
    assert run.table().federated.notna().tolist() == [False, True, False]
    new = {name: table[-200:] for name, table in held.items()}
    helped = run.evaluate("clinic", new.pop("clinic"), peers=new)
    assert helped["loss"] < run.evaluate("clinic", held["clinic"][-200:])["loss"] / 2
    with pytest.raises(UserError, match=r"bank has no labels.*--client clinic"):
        run.predict("bank", held["bank"])


def test_the_holder_sends_nothing_of_held_out_rows(train, monkeypatch):
    answer, splits = sarto.flower.grid.answer, []

    def listen(message, context):
        reply, context = answer(message, context)
        if sent := read_payload(reply.content).tensors.get("embeddings"):
            splits.extend((context.node_id, split) for split in sent)
        return reply, context

    monkeypatch.setattr(sarto.flower.grid, "answer", listen)
    train(*RUN, "model=mlp", "eval_every=1", data=tables())
    by_node = [{s for n, s in splits if n == node} for node in {node for node, _ in splits}]
    assert sorted(by_node, key=len) == [{"train"}, *[{"train", "val", "test"}] * 2]


def test_a_copy_of_the_target_at_a_peer_is_no_feature(train):
    held = tables()
    copied = held | {"bank": held["bank"].assign(Y=SCORE)}
    first, second = (train(*RUN, "model=mlp", data=data).results for data in (held, copied))
    assert digests(first) == digests(second)


def test_settings_about_labels_concern_only_the_holder_also_in_a_later_run(train):
    held = tables("classes")
    about_labels = "data.positive=c", "metric=auroc", "train.class_weight=balanced"
    first = train(*RUN, "model=mlp", *about_labels, data=held)
    later = train(f"init={first.path}", data=held)
    assert later.results["metric"] == "auroc"
    assert later.table().federated["clinic"] > max(0.9, later.table().alone["clinic"])


def test_a_holder_that_is_no_client_is_refused(train):
    with pytest.raises(UserError, match=r"labels_at=clinc is not a client.*clinic"):
        train(*RUN[:1], "algorithm.labels_at=clinc", *RUN[2:4], data=tables())
