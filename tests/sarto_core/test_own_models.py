"""Models from outside: a factory, a file of weights, a frozen body and a pretrained backbone."""

import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn.datasets import load_digits
from torch import nn

import sarto
from client_app.training.trainer import Trainer
from sarto_core.bundle import Bundle
from sarto_core.data.sources import open_dataset
from sarto_core.models import build_model
from tests.client_app.test_loop import PICTURES, pictures
from tests.toys import settings

SMALL = "data.limit=300", "partition.clients=3"
FACTORIES = """
from torch import nn

def sized(input_shape, outputs):
    body = nn.Flatten(), nn.LazyLinear(16), nn.BatchNorm1d(16), nn.ReLU()
    return nn.Sequential(*body, nn.Linear(16, outputs))

def wrong_inputs():
    return nn.Linear(5, 10)

def wrong_outputs(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, classes + 1))

def softened():
    return nn.Sequential(*sized(None, 10), nn.LogSoftmax(1))

def nothing():
    pass
"""


@pytest.fixture
def factory(tmp_path):
    (tmp_path / "nets.py").write_text(FACTORIES)
    return lambda name: ("model=custom", f"model.factory={tmp_path / 'nets.py'}:{name}")


def test_a_factory_in_a_file_trains(train, factory):
    run = train(*SMALL, *factory("sized"), rounds=8)
    assert run.results["summary"]["final"]["accuracy"]["mean"] > 0.7
    assert run.model("0")[1].weight.shape == (16, 64)


@pytest.mark.parametrize(
    ("name", "more", "message"),
    [
        ("wrong_inputs", [], r"cannot take rows of shape \(1, 8, 8\)"),
        ("wrong_outputs", [], r"gives \(11,\) for a row, and the data needs \(10,\)"),
        ("nothing", [], "returned a NoneType"),
        ("size", [], "Did you mean sized"),
        ("softened", ["model.freeze=true"], "whose last step is its head"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_before_training(train, factory, name, more, message):
    with pytest.raises(sarto.UserError, match=message):
        train(*SMALL, *factory(name), *more)


def test_a_lambda_trains_and_is_asked_for_again_by_a_new_process(train, monkeypatch):
    def build():
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))

    run = train(*SMALL, model=build)
    linear = train(*SMALL, "model=linear")
    assert run.results["summary"] == linear.results["summary"]
    monkeypatch.delitem(sys.modules, "<python>")
    with pytest.raises(sarto.UserError, match="Give it again"):
        sarto.load(run.path).model("0")
    assert torch.equal(
        sarto.load(run.path, model=build).model("0")[1].weight, linear.model("0").head.weight
    )


@pytest.mark.parametrize("suffix", [".safetensors", ".pt"])
def test_a_files_body_is_loaded_and_a_head_for_other_classes_is_not(tmp_path, suffix):
    donor = build_model(settings().model, PICTURES.model_copy(update={"classes": list("abcde")}), 7)
    file = tmp_path / f"weights{suffix}"
    (torch.save if suffix == ".pt" else safetensors.torch.save_file)(donor.state_dict(), file)
    model = build_model(settings(f"model.weights={file}").model, PICTURES, 0)
    assert torch.equal(model.fc1.weight, donor.fc1.weight)
    assert model.head.out_features == 3
    with pytest.raises(sarto.UserError, match="no tensor that fits fc1.weight"):
        build_model(settings(f"model.weights={file}", "model.hidden=9").model, PICTURES, 0)


def test_a_pickled_model_is_not_unpickled(tmp_path):
    torch.save(nn.Linear(1, 1), tmp_path / "whole.pt")
    with pytest.raises(sarto.UserError, match="state_dict"):
        build_model(settings(f"model.weights={tmp_path}/whole.pt").model, PICTURES, 0)


def test_a_frozen_body_does_not_move_travel_or_get_stored_twice_and_sees_each_row_once(
    train, factory, tmp_path, monkeypatch
):
    donor = train(*SMALL, *factory("sized"), rounds=8).model("0")
    safetensors.torch.save_file(donor.state_dict(), tmp_path / "donor.safetensors")
    seen, features = [], Trainer.features
    monkeypatch.setattr(
        Trainer, "features", lambda *given: seen.append(len(given[2])) or features(*given)
    )
    run = train(
        *SMALL,
        *factory("sized"),
        "model.freeze=true",
        f"model.weights={tmp_path}/donor.safetensors",
    )
    assert sum(seen) == 300 + 9  # and one of each split, for the cache's key
    assert run.results["traffic"]["up_bytes"] == 3 * 3 * 4 * (16 * 10 + 10)
    for file in run.path.glob("clients/*/*.safetensors"):
        stored = {name for group in Bundle.load(file).tensors.values() for name in group}
        assert {name for name in stored if not name.isdigit()} == {"head.weight", "head.bias"}
    (tmp_path / "donor.safetensors").unlink()
    model = sarto.load(run.path).model("1")
    torch.testing.assert_close(model.body[:4].state_dict(), donor[:4].state_dict(), rtol=0, atol=0)

    test, digits = open_dataset(run.config).row_numbers("1")[2], load_digits()
    right = run.predict("1", digits.data[test])["prediction"].astype(int) == digits.target[test]
    assert right.mean() == pytest.approx(run.results["clients"]["1"]["test"]["final"]["accuracy"])


def test_augmented_rows_pass_the_frozen_body_at_every_step(train):
    plain, shifted = (
        train(*SMALL, "model.freeze=true", f"train.augment={a}") for a in ("none", "shift")
    )
    assert not list(shifted.path.glob("clients/*/features-train.npy"))
    assert not torch.equal(plain.model("0").head.weight, shifted.model("0").head.weight)
    assert torch.equal(plain.model("0").body.fc1.weight, shifted.model("0").body.fc1.weight)


@pytest.mark.slow
def test_a_timm_backbone_gets_the_images_that_timm_would_give_it(tmp_path):
    timm = pytest.importorskip("timm")
    theirs = timm.create_model("resnet10t", pretrained=False).eval()
    safetensors.torch.save_file(theirs.state_dict(), tmp_path / "w.safetensors")
    chosen = "model=timm", "model.name=resnet10t", "model.size=16", "model.freeze=true"
    ours = build_model(
        settings(*chosen, f"model.weights={tmp_path}/w.safetensors").model, PICTURES, 0
    )
    images = pictures(2).x
    scaled = (images / 255 - np.array([0.485, 0.456, 0.406])) / np.array([0.229, 0.224, 0.225])
    expected = theirs.forward_head(
        theirs.forward_features(torch.tensor(scaled).float().permute(0, 3, 1, 2)), True
    )
    torch.testing.assert_close(
        ours.body(PICTURES.inputs.prepare(torch.from_numpy(images))), expected
    )
    with pytest.raises(sarto.UserError, match="Did you mean resnet18.a1_in1k"):
        build_model(settings("model=timm", "model.name=resnet18.a1_in1").model, PICTURES, 0)
