"""FedRoD, FedDBE, FedALA and kNN-Per."""

import runpy

import numpy as np
import pytest
import torch
from sklearn.neighbors import KNeighborsClassifier
from torch import nn

from sarto_core.errors import UserError
from tests.outcomes import make_sites
from tests.toys import (
    Toy,
    blobs,
    classes,
    one_weight,
    quadratic,
    rows,
    schema,
    sent_by,
    small_net,
    value,
)


def linear(outputs, weight=0.0):
    model = nn.Sequential(nn.Flatten(), nn.Linear(1, outputs))
    nn.init.constant_(model[1].weight, weight)
    nn.init.zeros_(model[1].bias)
    return model


def test_fedrods_shared_model_does_not_learn_a_clients_class_shares():
    skewed = {"a": rows([[0]] * 10, [0] * 9 + [1])}
    toy = Toy(skewed, linear(2), "algorithm=fedrod", "train.lr=1", encoding=schema(1, 2)).play()
    # The logits start at the shares 9.1 : 1.1, and the gradient is their gap to 0.9 : 0.1.
    step = 0.9 - 9.1 / 10.2
    assert toy.shared["1.bias"].tolist() == pytest.approx([step, -step], abs=1e-6)
    odds = toy.model_of("a")["1.bias"].diff().item()
    assert odds == pytest.approx(np.log(1.1 / 9.1) - 4 * step, abs=1e-6)


def test_fedrods_personal_head_learns_what_the_shared_model_cannot_and_stays_at_home():
    x = [[-1], [1]] * 8
    opposed = {"a": rows(x, [0, 1] * 8), "b": rows(x, [1, 0] * 8)}
    toy = Toy(opposed, linear(2), "algorithm=fedrod", "train.lr=0.5", encoding=schema(1, 2))
    assert [list(reply.tensors) for reply in sent_by(toy, 5).values()] == [["shared"]] * 2
    slopes = [
        model["1.weight"].diff(dim=0).item() for model in (*map(toy.model_of, "ab"), toy.shared)
    ]
    assert slopes[0] > 1 and slopes[1] < -1 and slopes[2] == pytest.approx(0, abs=1e-5)


def test_feddbes_offset_steps_with_the_head_and_becomes_its_bias():
    clients = {"a": rows([[0]], [1]), "b": rows([[0]], [-1])}
    toy = Toy(clients, linear(1, weight=2), "algorithm=feddbe", "train.lr=0.1").play(2)
    # The gradient of (2b − 1)² at 0 is −4, so b is 0.4, and the head doubles it.
    assert [toy.model_of(name)["1.bias"].item() for name in "ab"] == pytest.approx([0.8, -0.8])


def test_feddbes_penalty_holds_each_clients_features_near_the_federations_mean():
    def gap(kappa):
        held = blobs(60)
        clients = {str(n): rows(held.x[:, 0, 0] + 2 * n, held.y) for n in range(2)}
        penalty = f"algorithm.kappa={kappa}", "algorithm.momentum=1"
        toy = classes("algorithm=feddbe", *penalty, "train.lr=0.02", clients=clients)
        first = sent_by(toy)
        expected = sum(reply.tensors["features"]["mean"] for reply in first.values()) / 2
        torch.testing.assert_close(toy.strategy.state.tensors["consensus"]["mean"], expected)
        assert "features" not in sent_by(toy, 15)["0"].tensors
        means = (toy.clients[n].features(toy.shared, r).mean(dim=0) for n, r in clients.items())
        return sum((mean - expected).square().sum() for mean in means)

    assert gap(10) < gap(0) / 2


def test_fedalas_blend_goes_to_the_end_that_suits_the_client():
    clients = {"a": quadratic(0), "b": quadratic(4)}
    toy = Toy(clients, one_weight(), "algorithm=fedala", "train.lr=0.5").play()
    assert value(toy.shared) == value(toy.model_of("b")) == pytest.approx(1)
    # Each is better off with its own weight, and so starts from 0 and 2, and trains to 0 and 3.
    toy.play()
    assert [value(toy.model_of(name)) for name in "ab"] == pytest.approx([0, 3])
    assert value(toy.shared) == pytest.approx(1.5)


def test_fedala_with_a_blend_that_stays_at_one_is_fedavg():
    held, plain = classes("algorithm=fedala", "algorithm.blend_lr=0"), classes("algorithm=fedavg")
    torch.testing.assert_close(held.play(3).model_of("a"), plain.play(3).shared)


def test_knnpers_votes_are_scikit_learns():
    toy = classes(
        "algorithm=knnper", "algorithm.lam=0.7", "algorithm.k=5", "algorithm.scale=2"
    ).play(2)
    client, new = toy.clients["a"], blobs(50, seed=9)
    held, asked = (client.features(toy.shared, some).numpy() for some in (client.rows.train, new))
    voters = KNeighborsClassifier(5, weights=lambda d: np.exp(-d / 2)).fit(
        held, client.rows.train.y
    )
    shared, blended = (
        torch.tensor(client.outputs(model, new)).softmax(dim=1).numpy()
        for model in (toy.shared, toy.model_of("a"))
    )
    np.testing.assert_allclose(blended, 0.3 * shared + 0.7 * voters.predict_proba(asked), atol=1e-5)


@pytest.mark.parametrize("algorithm", ["fedrod", "feddbe"])
def test_a_head_that_cannot_take_the_personal_part_is_refused(algorithm):
    with pytest.raises(UserError, match="ends in one linear layer"):
        classes(f"algorithm={algorithm}", model=nn.Sequential(*small_net(), nn.Tanh()))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["classes", "regression"])
@pytest.mark.parametrize(
    "setting", ["knnper algorithm.lam=0.5", "knnper", "fedrod", "feddbe", "fedala"]
)
def test_the_saved_model_and_its_export_are_the_one_that_was_scored(train, tmp_path, setting, kind):
    sites = make_sites(kind, 100)
    how = "data.target=y", "model=mlp", "baseline=false", "split.by=order", "secure=true"
    how += ("train.lr=0.003",)  # so that the shared model by itself is poor
    run = train(*f"algorithm={setting}".split(), *how, data=sites)
    client, metric = run.results["clients"]["a"], {"classes": "auroc", "regression": "rmse"}[kind]
    tested = sites["a"].tail(client["rows"]["test"])
    assert run.evaluate("a", tested)[metric] == pytest.approx(client["test"]["final"][metric])
    if "lam" in setting:
        assert client["chosen"] == "federated"
        pytest.importorskip("onnxruntime")
        folder = run.export("a", tmp_path / "export")
        exported = runpy.run_path(str(folder / "predict.py"))["predict"](tested)
        found = run.predict("a", tested)
        np.testing.assert_allclose(exported.iloc[:, -1], found.iloc[:, -1], rtol=1e-4)
        assert "Guard it" in (folder / "README.md").read_text()
