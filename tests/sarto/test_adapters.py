"""Hugging Face models and low-rank adapters, on tiny models in folders."""

import json
import runpy
import shutil
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import sarto
from client_app.gate.admission import _allowed_model
from client_app.policy import Policy
from client_app.saved_model import FinalModel
from client_app.training.trainer import Trainer
from sarto_core.bundle import Bundle
from sarto_core.errors import UserError
from sarto_core.models import weights_of
from sarto_core.models.adapters import Origin, add_adapters
from sarto_core.runs.folder import RunFolder
from tests.pretrained import as_data, reviews, tiny_bert, tiny_vit
from tests.processes import digests

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("peft"), reason="needs peft")]
DIGITS = "data.limit=300", "partition.clients=2", "rounds=1"
NEW = pd.DataFrame({"note": [*reviews(20, seed=5).note, "", "Größe?", "dull " * 300]})


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return tiny_bert(tmp_path_factory.mktemp("models") / "bert")


@pytest.fixture
def on_text(train, bert, tmp_path):
    data = as_data(reviews(360), tmp_path / "all.csv")
    return partial(train, *data, "model=hf", f"model.name={bert}")


def accuracy(run, model="final"):
    return np.mean([c["test"][model]["accuracy"] for c in run.results["clients"].values()])


def stored(run, client="a"):
    return FinalModel.load(RunFolder(run.path).client(client)).weights


def build(input_shape, outputs):
    return nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, outputs)
    )


def test_the_mean_of_two_adapters_is_the_mean_of_their_changes():
    models = [nn.Sequential(nn.Linear(6, 5), nn.Linear(5, 2)) for _ in range(3)]
    for model in models:
        add_adapters(model, 2, Origin())
        nn.init.normal_(model[0].lora_B["default"].weight)
    first, second, _ = map(weights_of, models)
    assert first.keys() == {"0.lora_B.default.weight", "1.weight", "1.bias"}
    models[2].load_state_dict({n: (first[n] + second[n]) / 2 for n in first}, strict=False)
    one, other, mean = (model[0].get_delta_weight("default") for model in models)
    torch.testing.assert_close(mean, (one + other) / 2)
    # Stored adapters depend on these numbers.
    assert models[0][0].lora_A["default"].weight[0, :2].tolist() == pytest.approx(
        [-0.322493, -0.129589], abs=1e-6
    )


def test_adapters_learn_and_peft_and_onnx_give_the_same_numbers(on_text, bert, tmp_path):
    run = on_text("model.lora=4", "rounds=6", "train.lr=0.01")
    assert accuracy(run, "global") > 0.95 and all(tensor.any() for tensor in stored(run).values())
    assert all("lora_B" in name or name.startswith("head.") for name in stored(run))
    numbers = 4 * (4 * 32 + 48 + 32 + 32) + 2 * 33
    assert sum(tensor.numel() for tensor in stored(run).values()) == numbers
    assert_exports_agree(run, bert, tmp_path / "export")


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", ["distilbert", "roberta", "gpt2"])
def test_other_families_export_too(on_text, bert, tmp_path, family):
    """Two have a further layer in their heads, and GPT-2 reads a text's last token."""
    import transformers

    folder = shutil.copytree(bert, tmp_path / family)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(family, vocab_size=24, pad_token_id=0, **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    run = on_text(f"model.name={folder}", "model.lora=2", "rounds=1", "baseline=false")
    assert_exports_agree(run, folder, tmp_path / "export")


def assert_exports_agree(run, model_folder, to):
    import peft
    import transformers

    expected = sarto.load(run.path).predict("a", NEW)["p_1"]

    folder = run.export("a", to)
    np.testing.assert_allclose(
        runpy.run_path(str(folder / "predict.py"))["predict"](NEW)["p_1"], expected, atol=2e-5
    )
    base = transformers.AutoModelForSequenceClassification.from_pretrained(
        model_folder, num_labels=2
    )
    model = peft.PeftModel.from_pretrained(base, folder / "adapter").eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_folder)
    tokens = tokenizer([*NEW.note], padding=True, truncation=True, max_length=128)
    with torch.no_grad():
        ids, mask = (torch.tensor(tokens[key]) for key in ("input_ids", "attention_mask"))
        logits = model(input_ids=ids, attention_mask=mask).logits
    if base.config.model_type == "gpt2":  # its head has no bias to hold the calibration
        about = json.loads((folder / "model.json").read_text())
        logits = about["scale"] * logits + torch.tensor(about["shift"])
    np.testing.assert_allclose(logits.softmax(dim=1)[:, 1], expected, atol=2e-5)


@pytest.mark.parametrize(
    "settings",
    [
        ["algorithm=ditto", "algorithm.lam=0.1"],
        ["algorithm=fedavg", "secure=true"],
        ["algorithm=dapa"],
        ["algorithm=fedper"],
        ["compression=quantize"],
    ],
    ids=" ".join,
)
def test_methods_work_on_adapters(on_text, settings):
    run = on_text("model.lora=4", "rounds=8", "train.lr=0.01", "baseline=false", *settings)
    assert accuracy(run) > 0.9
    assert run.results["secure"] == ("secure=true" in settings)
    for group in Bundle.load(RunFolder(run.path).checkpoint_file).tensors.values():
        assert not any("base_layer" in name or "lora_A" in name for name in group)


def test_dp_sgd_trains_adapters_within_its_budget(on_text, tmp_path):
    schema = {
        "task": "classification",
        "classes": ["0", "1"],
        "features": {"note": {"type": "text"}},
    }
    (tmp_path / "schema.yaml").write_text(json.dumps(schema))
    private = "privacy=dp_sgd", "privacy.epsilon=8", f"data.schema={tmp_path / 'schema.yaml'}"
    run = on_text("model.lora=2", "algorithm=fedavg", "rounds=2", "baseline=false", *private)
    assert all(0 < c["privacy"]["epsilon"] <= 8 for c in run.results["clients"].values())
    assert all(tensor.any() for tensor in stored(run).values())


@pytest.mark.parametrize("how", ["model.freeze=true", "train.lr=0.003"])
def test_a_model_trains_frozen_or_whole(on_text, how):
    run = on_text(how, "rounds=8", "baseline=false")
    assert (len(stored(run)) == 2) == ("freeze" in how)
    assert accuracy(run) > (0.6 if "freeze" in how else 0.9)
    assert sarto.load(run.path).predict("a", NEW).p_1.std() > 0.01


@pytest.mark.parametrize("kind", ["hf", "timm", "custom"])
def test_an_adapter_for_images_loads_into_its_own_librarys_model(train, tmp_path, kind):
    import peft
    import transformers

    if kind == "hf":
        model = "model=hf", f"model.name={tiny_vit(tmp_path / 'vit')}"
        base = transformers.AutoModelForImageClassification.from_pretrained(
            tmp_path / "vit", num_labels=10
        )
    else:
        if kind == "timm":
            base = pytest.importorskip("timm").create_model("test_resnet", num_classes=10)
            model = "model=timm", "model.name=test_resnet", "model.size=16"
        else:
            base, model = build(None, 10), ("model=custom", f"model.factory={__file__}:build")
        torch.save(base.state_dict(), tmp_path / "base.pt")
        model += (f"model.weights={tmp_path / 'base.pt'}",)
    run = train(*DIGITS, *model, "model.lora=2", "baseline=false")
    assert not any("running" in name for name in stored(run, "0"))
    images = np.random.default_rng(0).integers(17, size=(5, 8, 8)).astype(np.float32)
    expected = run.predict("0", images).filter(like="p_")
    folder = run.export("0", tmp_path / "export")
    exported = runpy.run_path(str(folder / "predict.py"))["predict"](images)
    np.testing.assert_allclose(exported.filter(like="p_"), expected, atol=2e-5)

    inputs = FinalModel.load(RunFolder(run.path).client("0")).schema.inputs
    x = inputs.prepare(torch.from_numpy(images[..., None]))
    x = x if kind == "custom" else run.model("0").adapt(x)
    with torch.no_grad():
        outputs = peft.PeftModel.from_pretrained(base, folder / "adapter").eval()(x)
    chances = getattr(outputs, "logits", outputs).softmax(dim=1)
    np.testing.assert_allclose(chances, expected, atol=2e-5)


def test_another_base_is_noticed(on_text, bert, tmp_path):
    copy = shutil.copytree(bert, tmp_path / "copy")
    run = on_text(f"model.name={copy}", "model.lora=2", "rounds=1", "baseline=false")
    tiny_bert(copy, seed=1)
    with pytest.raises(UserError, match="base has other weights here"):
        sarto.load(run.path).predict("a", NEW)


def test_pickled_weights_and_a_models_own_code_are_refused(on_text, bert, tmp_path):
    pickled = shutil.copytree(bert, tmp_path / "pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    with pytest.raises(UserError, match="has no model.safetensors"):
        on_text(f"model.name={pickled}")

    coded = shutil.copytree(bert, tmp_path / "coded")
    (coded / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = dict.fromkeys(["AutoConfig", "AutoModelForSequenceClassification"], "own.Own")
    (coded / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    with pytest.raises(UserError, match="needs no code of its own"):
        on_text(f"model.name={coded}")
    assert not (tmp_path / "ran").exists()


def test_a_site_takes_only_the_models_that_it_allows():
    policy = Policy(name="a", data="digits", allow_backbone=["org/one", "org/two@abc", "/m/three"])
    allowed = partial(_allowed_model, policy)
    assert allowed("org/one@123") == "org/one@123" and allowed("org/two@abc") == "org/two@abc"
    assert allowed("org/three@123") == allowed("/server/three") == "/m/three"
    for asked in "org/two@def", "other/one@123", "/etc/one":
        with pytest.raises(UserError, match="sarto join --allow-backbone"):
            allowed(asked)


def test_a_second_run_takes_a_frozen_bodys_features_from_the_cache(on_text, monkeypatch):
    settings, rows, features = ("model.freeze=true", "rounds=1"), [], Trainer.features
    first = on_text(*settings)
    monkeypatch.setattr(Trainer, "features", lambda *a: rows.append(len(a[2])) or features(*a))
    assert digests(on_text(*settings).results) == digests(first.results)
    assert set(rows) == {1}
