"""Users' models that differ from the built-in ones: what trains, and what is refused beforehand."""

import math
import runpy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import sarto
from client_app.passes import Pass
from sarto_core.bundle import Bundle
from sarto_core.data.rows import Rows
from sarto_core.models import build_model
from sarto_core.models.checks import check_model
from sarto_core.user_code import hold
from tests.client_app.test_loop import trainer
from tests.own_models import (
    IMAGE,
    NUMBERS,
    STEPS,
    TOKENS,
    UNUSUAL,
    Net,
    after,
    encoder,
    masked,
    rows_of,
    schema_of,
    square,
    transformer,
    twice,
    words,
)
from tests.toys import NETWORK_ALGORITHMS, classes, settings, small_net

QUICK = "algorithm=fedavg", "baseline=false", "rounds=2", "split.val=0"


def built(build, inputs, count=3):
    config = settings("model=custom", f"model.factory={hold(build)}")
    return build_model(config.model, schema_of(inputs, count), 0)


def two_sites(inputs):
    return {"a": rows_of(inputs, 60), "b": rows_of(inputs, 60, 1)}


def probabilities(table):
    return table.iloc[:, 1:].to_numpy()


@pytest.mark.parametrize("name", UNUSUAL)
@pytest.mark.slow
def test_the_layer_that_predicts_is_trained_and_one_row_is_answered_as_in_a_batch(train, name):
    build, inputs = UNUSUAL[name]
    run, (x, _) = train(*QUICK, data=two_sites(inputs), model=build), rows_of(inputs, 5, 2)
    model, seen = run.model("a"), []
    head = model.head if isinstance(model, Net) else model[-1]
    head.register_forward_hook(lambda layer, given, output: seen.append(output))
    model(x)
    expected = seen[0].softmax(1).detach().numpy()
    np.testing.assert_allclose(probabilities(run.predict("a", x)), expected, atol=1e-5)
    np.testing.assert_allclose(probabilities(run.predict("a", x[:1])), expected[:1], atol=1e-5)
    first = build_model(run.config.model, schema_of(inputs), run.config.seed)
    assert not torch.equal(
        head.weight, (first.head if isinstance(first, Net) else first[-1]).weight
    )


def test_a_squeezed_regression_trains_on_single_rows_and_keeps_its_stored_names(train):
    data = {name: (x, 2 * x[:, 0]) for name, (x, _) in two_sites(NUMBERS).items()}
    run = train(
        *QUICK,
        "train.batch_size=1",
        data=data,
        model=lambda: Net(lambda n, x: n.head(x).squeeze(), head=nn.Linear(4, 1)),
    )
    assert run.predict("a", [[1, 0, 0, 0]]).prediction[0] == pytest.approx(2, abs=0.05)
    assert list(run.model("a").state_dict()) == ["0.head.weight", "0.head.bias"]


@pytest.mark.parametrize("algorithm", ["ditto", "apfl", "dapa", "fedweit", "pfedhn", "fedselect"])
@pytest.mark.slow
def test_a_mask_with_minus_infinity_stays_in_the_model_and_does_not_travel(train, algorithm):
    run = train(f"algorithm={algorithm}", "baseline=false", data=two_sites(NUMBERS), model=masked)
    model = run.model("a")
    assert torch.equal(model.state_dict()["mask"], masked().mask)
    assert model.gain != 1.5


@pytest.mark.parametrize("algorithm", ["apfl", "fedweit"])
def test_a_layer_that_is_listed_twice_trains_where_weights_are_swapped_in(algorithm):
    torch.manual_seed(0)
    toy = classes(f"algorithm={algorithm}", model=nn.Sequential(nn.Flatten(), twice())).play(2)
    assert toy.strategy.record.loss < 1.05 * math.log(3)
    assert toy.strategy.record.dropped == {}


@pytest.mark.parametrize("algorithm", sorted({*NETWORK_ALGORITHMS} - {"cordial", "pfeddsh"}))
def test_frozen_parameters_stay_under_weight_decay_and_a_client_that_moves_them(algorithm):
    def tamper(name, result, reply):
        for group in reply.tensors.values() if name == "b" else ():
            if "2.weight" in group:
                group["2.weight"] = group["2.weight"] + 1
        return result, reply

    model = small_net(nn.Linear(8, 8).requires_grad_(False))
    start = ["algorithm.even_start=false"] if algorithm == "fjord" else []
    toy = classes(
        f"algorithm={algorithm}", "train.weight_decay=0.1", "rounds=4", *start, model=model
    )
    toy.play(3, tamper)
    for name in "abc":
        personal = toy.model_of(name)
        rows, columns = personal["2.weight"].shape
        assert torch.equal(personal["2.weight"], model[2].weight[:rows, :columns])
        assert not torch.equal(personal["1.weight"], model[1].weight[:rows])


@pytest.mark.parametrize("privacy", ["none", "dp_sgd"])
def test_a_pass_that_has_only_frozen_parameters_to_move_does_nothing(train, privacy):
    def build():
        torch.manual_seed(0)
        return after(square().requires_grad_(False))

    chosen = "algorithm=fedrep", "baseline=false", "threads=auto", f"privacy={privacy}"
    run = train(*chosen, "data.classes=[0,1,2]", data=two_sites(NUMBERS), model=build)
    assert torch.equal(run.model("a")[0].weight, build()[0].weight)
    assert not torch.equal(run.model("a")[2].weight, build()[2].weight)


def test_a_model_that_keeps_its_activations_can_be_cut():
    def step(n, x):
        n.hidden = n.first(x.flatten(1))
        return n.head(n.hidden)

    model = built(lambda: Net(step, first=square()), NUMBERS)
    toy = classes("algorithm=fjord", "algorithm.tiers=[0,0,0,0,1]", model=model)
    assert toy.play(2).strategy.record.dropped == {}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_traced_layer_trains_and_a_scripted_one_is_refused(train):
    traced = train(
        *QUICK,
        data=two_sites(NUMBERS),
        model=lambda: after(torch.jit.trace(square(), torch.ones(2, 4))),
    )
    assert traced.results["status"] == "finished"
    with pytest.raises(sarto.UserError, match="TorchScript"):
        built(lambda: after(torch.jit.script(square())), NUMBERS)


class HeldNorm(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)[0].eval()
        return self


def test_a_batchnorm_that_the_model_holds_still_keeps_its_statistics():
    loop = trainer(HeldNorm(nn.BatchNorm1d(4), nn.Linear(4, 3)), encoding=schema_of(NUMBERS))
    rows = Rows(*(tensor.numpy() for tensor in rows_of(NUMBERS, 20)))
    assert not loop.run(Pass(loop.initial), rows, 0.1, 0).weights["0.running_mean"].any()


def test_a_buffer_that_forward_replaces_does_not_pass_from_one_client_to_the_next():
    def step(n, x):
        n.seen = n.seen + len(x)
        return n.head(x)

    loop = trainer(Net(step, seen=torch.zeros(())), encoding=schema_of(NUMBERS))
    rows = Rows(*(tensor.numpy() for tensor in rows_of(NUMBERS, 20)))
    assert [loop.run(Pass(loop.initial), rows, 0.1, 0).weights["seen"] for _ in "ab"] == [20, 20]


def ending(last, outputs=3):
    return lambda: Net(lambda n, x: last(n.head(x)), head=nn.Linear(4, outputs))


def sequence(layer):
    return lambda: Net(lambda n, x: n.head(n.reader(x)[0][:, -1]), reader=layer())


@pytest.mark.parametrize(
    ("build", "inputs", "count", "message"),
    [
        (ending(nn.Softmax(1)), NUMBERS, 3, "gives probabilities"),
        (ending(lambda z: 1 / (1 + (-z).exp())), NUMBERS, 3, "gives probabilities"),
        (ending(lambda z: {"logits": z.softmax(1)}), NUMBERS, 3, "gives probabilities"),
        (
            lambda: Net(lambda n, x: n.head(x) if n.training else n.head(x).softmax(1)),
            NUMBERS,
            3,
            "gives probabilities",
        ),
        (ending(torch.sigmoid, 1), NUMBERS, 0, "never gives a value below 0"),
        (ending(functional.softplus, 1), NUMBERS, 0, "never gives a value below 0"),
        (ending(nn.LogSoftmax(0)), NUMBERS, 3, "mixes rows.*Dimension 0"),
        (sequence(lambda: nn.LSTM(4, 4)), STEPS, 3, r"Give reader \(LSTM\) batch_first=True"),
        (lambda: after(encoder(0.1), features=28), STEPS, 3, "batch_first=True"),
        (lambda: after(nn.BatchNorm1d(4, track_running_stats=False)), NUMBERS, 3, "track_running"),
        (ending(lambda z: z + torch.arange(len(z))[:, None]), NUMBERS, 3, "mixes rows"),
        (
            lambda: Net(
                lambda n, x: n.head(x + n.gate * x.mean(0)), gate=nn.Parameter(torch.zeros(1))
            ),
            NUMBERS,
            3,
            "mixes rows",
        ),
        (ending(torch.detach), NUMBERS, 3, "no gradient leads"),
        (lambda: after().requires_grad_(False), NUMBERS, 3, "no parameter that trains"),
        (
            lambda: Net(lambda n, x: x.sum() if n.training else n.head(x)),
            NUMBERS,
            3,
            "training mode",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
def test_a_model_that_would_give_wrong_numbers_is_refused(build, inputs, count, message):
    model = built(build, inputs, count)  # so that a finished run with such a model still opens
    with pytest.raises(sarto.UserError, match=message):
        check_model(model, schema_of(inputs, count))


def test_the_refusal_comes_before_training(train):
    with pytest.raises(sarto.UserError, match="needs logits"):
        train(data=two_sites(NUMBERS), model=ending(nn.Softmax(1)))


def small_and_positive():
    model = after(square(), nn.Sigmoid())
    nn.init.zeros_(model[-1].weight)
    nn.init.constant_(model[-1].bias, 1 / 3)
    return model


@pytest.mark.parametrize(
    ("build", "inputs"),
    [
        (ending(nn.LogSoftmax(1)), NUMBERS),
        (ending(torch.relu), NUMBERS),
        (small_and_positive, NUMBERS),
        (lambda: after(nn.Conv2d(2, 1, 3), nn.BatchNorm2d(1), nn.Dropout()), IMAGE),
        (ending(lambda z: functional.dropout(z, training=True)), NUMBERS),
        (ending(lambda z: z + torch.tensor(np.random.rand(len(z), 1)).float()), NUMBERS),
        (lambda: Net(lambda n, x: n.head(x.log())), NUMBERS),
        (lambda: Net(lambda n, x: n.head(x + n.words(x[:, 0].long())), words=words()), NUMBERS),
        (sequence(lambda: nn.GRU(4, 4, batch_first=True)), STEPS),
        (transformer, TOKENS),
    ],
)
def test_an_honest_model_passes_and_the_check_leaves_no_trace(build, inputs):
    model = built(build, inputs)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    check_model(model, schema_of(inputs))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not any(t.any() for name, t in before.items() if name.endswith("running_mean"))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_transformer_that_was_stored_with_zeroed_padding_predicts_as_it_was_scored(train):
    run, (x, _) = train(*QUICK, data=two_sites(TOKENS), model=transformer), rows_of(TOKENS, 5, 2)
    stored = Bundle.load(file := run.path / "clients/a/model.safetensors")
    del stored.values["plain_attention"]
    stored.save(file)
    plain = transformer().eval()
    plain.load_state_dict(stored.tensors["final"])
    with torch.no_grad():
        expected = plain(x).softmax(1).numpy()
    found = probabilities(sarto.load(run.path).predict("a", x))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def causal():
    return Net(
        lambda n, x: n.head(n.encoder(n.words(x), n.mask, (x == 0) * -1e9).mean(1) + n.bag(x)),
        words=words(),
        bag=nn.EmbeddingBag(9, 4, sparse=True),
        encoder=encoder(batch_first=True),
        mask=nn.Transformer.generate_square_subsequent_mask(7),
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "inputs"), [(transformer, TOKENS), (causal, TOKENS), UNUSUAL["view"]]
)
def test_an_export_and_predict_give_what_the_model_gives_in_training(
    train, tmp_path, build, inputs
):
    run, (x, _) = train(*QUICK, data=two_sites(inputs), model=build), rows_of(inputs, 5, 2)
    plain = build()
    plain.load_state_dict(run.model("a").state_dict())
    expected = plain.train()(x).softmax(1).detach().numpy()
    exported = runpy.run_path(str(run.export("a", tmp_path / "out") / "predict.py"))["predict"]
    for rows in (1, 5):
        for table in (run.predict("a", x[:rows]), exported(x[:rows].numpy())):
            np.testing.assert_allclose(probabilities(table), expected[:rows], atol=1e-5)
