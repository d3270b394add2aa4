"""FjORD and HeteroFL."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import sarto
from sarto_core.bundle import Bundle
from sarto_core.errors import UserError
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder
from server_app.clients.admission import admit_latecomers, fill_registry
from server_app.clients.registration import Registrations
from strategies.runtime.registry import ClientRegistry
from tests.toys import THREE, Toy, blobs, classes, rows, schema, sent_by, small_net

TWO = "algorithm.widths=[0.5,1]"


def tiered(algorithm, widths, *overrides, **options):
    plain = ["algorithm.even_start=false"] * (algorithm == "fjord")
    toy = classes(
        f"algorithm={algorithm}", TWO, "algorithm.tiers=[0,1]", *plain, *overrides, **options
    )
    toy.strategy.roster.max_widths = widths
    return toy


def filled(values):
    def tamper(name, result, reply):
        groups = reply.tensors.items()
        return result, Bundle(
            {
                g: {n: torch.full_like(t, values[name]) for n, t in group.items()}
                for g, group in groups
            }
        )

    return tamper


@pytest.mark.parametrize("distill", ["false", "true"])
def test_each_width_of_a_linear_net_is_the_best_approximation_of_its_rank(distill, monkeypatch):
    left, right = (np.linalg.qr(np.random.default_rng(n).normal(size=(3, 3)))[0] for n in (0, 1))
    target = torch.tensor(left @ np.diag([3, 2, 1]) @ right, dtype=torch.float32)
    # A row's label names its target, the image of an axis.
    monkeypatch.setattr(
        "sarto_core.tasks.classification.Classification.torch_loss",
        lambda *_: lambda out, y: (out - target.T[y]).square().sum(1),
    )
    monkeypatch.setattr(
        "client_app.solvers.fjord._distance", lambda s, t, _: (s - t).square().sum(1)
    )
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False))
    overrides = (
        f"algorithm.widths=[{1 / 3},{2 / 3},1]",
        f"algorithm.distill={distill}",
        "train.steps=400",
    )
    axes = {"a": rows(np.eye(3), np.arange(3))}
    toy = Toy(
        axes, model, "algorithm=fjord", *overrides, "train.lr=0.05", encoding=schema(3, 3)
    ).play(3)
    first, second = toy.strategy.state.tensors["weights"].values()
    errors = [(second[:, :k] @ first[:k] - target).square().sum().item() for k in (1, 2, 3)]
    assert errors == pytest.approx([5, 1, 0], abs=0.02)


@pytest.mark.parametrize(("algorithm", "inside"), [("fjord", 4), ("heterofl", 3)])
def test_a_ring_is_the_mean_over_those_who_hold_it(algorithm, inside):
    toy = tiered(algorithm, {"narrow": 0.5}, clients={"narrow": blobs(1), "wide": blobs(3)})
    weights = toy.play(tamper=filled({"narrow": 1, "wide": 5})).strategy.state.tensors["weights"]
    assert weights["1.bias"].tolist() == pytest.approx([inside] * 4 + [5] * 4)
    assert weights["3.weight"][0].tolist() == pytest.approx([inside] * 4 + [5] * 4)
    assert weights["3.bias"].tolist() == pytest.approx([inside] * 3)


def test_each_ring_starts_as_large_as_a_model_of_its_own_width_would():
    start, drawn = classes("algorithm=fjord", TWO).strategy.state.tensors["weights"], small_net()
    assert torch.equal(start["1.weight"], drawn[1].weight)  # the inputs are never cut
    gains = (start["3.weight"] / drawn[3].weight)[0]
    assert gains.tolist() == pytest.approx([2**0.5] * 4 + [1] * 4)


def test_a_ring_that_nobody_held_stays_as_it_is(device):
    toy = tiered("fjord", dict.fromkeys(THREE, 0.5), device=device).play(2)
    after, before = toy.strategy.state.tensors["weights"]["1.weight"], small_net()[1].weight
    assert torch.equal(after[4:], before[4:])
    assert (after[:4] != before[:4]).any()


def test_a_robust_aggregator_works_ring_by_ring(caplog):
    toy = tiered("fjord", {"a": 0.5}, "aggregator=median").play(
        tamper=filled({"a": 100, "b": 1, "c": 2})
    )
    assert toy.strategy.state.tensors["weights"]["1.bias"].tolist() == pytest.approx(
        [2] * 4 + [1.5] * 4
    )
    toy.play()
    assert caplog.text.count("only 2 of the clients, too few for aggregator=median") == 1


def test_heterofl_sends_only_the_statistics_that_it_measured():
    toy = tiered("heterofl", {}, model=small_net(nn.BatchNorm1d(8)))
    assert sorted(sent_by(toy)["a"].tensors) == ["statistics 1.0", "weights"]
    assert toy.strategy.record.dropped == {}


def test_a_site_that_comes_back_with_another_limit_gets_that_width(train):
    federation = Federation.load(RunFolder.open(train("algorithm=fjord", "rounds=1").path))
    name, member = next(iter(federation.clients.items()))
    summary = SimpleNamespace(rows=member.rows, fingerprint=member.fingerprint, takes_part=True)
    roster = ClientRegistry("", {}, {})
    late = Registrations({name: summary}, {name: 7}, {name: 0.4})
    fill_registry(roster, admit_latecomers(federation, late, 1, None)[0].clients)
    assert roster.max_widths == dict.fromkeys(federation.clients, 1.0) | {name: 0.4}


@pytest.mark.parametrize("algorithm", ["fjord", "heterofl"])
def test_a_narrow_client_gets_and_sends_only_its_slice(algorithm):
    toy = tiered(algorithm, {"a": 0.7})
    replies, sent = sent_by(toy), toy.strategy.deliver_last(["a", "b"])
    assert sent["a"].nbytes == replies["a"].nbytes == 4 * (4 * 5 + 3 * 5)
    assert sent["b"].nbytes == replies["b"].nbytes == 4 * (8 * 5 + 3 * 9)


@pytest.mark.parametrize("algorithm", ["fjord", "heterofl"])
def test_with_one_width_it_is_fedavg(algorithm):
    equal = {"clients": {"a": blobs(20, 1), "b": blobs(20, 2)}}
    nested = classes(f"algorithm={algorithm}", "algorithm.widths=[1]", **equal).play(2)
    fedavg = classes("algorithm=fedavg", **equal).play(2).shared
    torch.testing.assert_close(nested.model_of("a"), fedavg, atol=1e-6, rtol=0)


def test_a_width_with_no_share_of_the_draws_is_never_trained():
    def outer_ring(draws, limits):
        toy = tiered("fjord", limits, f"algorithm.draws={draws}", "algorithm.distill=false")
        before = toy.strategy.state.tensors["weights"]["1.weight"]
        moved = toy.play(2).strategy.state.tensors["weights"]["1.weight"] != before
        return bool(moved[:4].any()), bool(moved[4:].any())

    assert outer_ring("[1,0]", {}) == (True, False)
    assert outer_ring("[0,1]", {}) == (True, True)
    assert outer_ring("[0,1]", dict.fromkeys("abc", 0.5)) == (True, False)


@pytest.mark.parametrize("distill", [True, False])
def test_a_step_descends_the_teachers_loss_plus_the_students(distill, monkeypatch, device):
    monkeypatch.setattr(torch, "randint", lambda *_: 0)
    held, model = blobs(10), small_net()
    overrides = f"algorithm.distill={distill}", "train.lr=1"
    toy = tiered("fjord", {}, *overrides, clients={"a": held}, device=device).play()
    x, y = torch.from_numpy(held.x), torch.from_numpy(held.y)
    teacher, student = model(x), model[3](model[:3](x) * (torch.arange(8) < 4))
    entropy = nn.functional.cross_entropy
    loss = (
        entropy(teacher, y) + entropy(student, teacher.detach().softmax(1))
        if distill
        else entropy(student, y)
    )
    loss.backward()
    expected = {name: (p - p.grad).detach() for name, p in model.named_parameters()}
    torch.testing.assert_close(toy.strategy.state.tensors["weights"], expected)


def test_heterofl_trains_and_predicts_with_activations_scaled_by_one_over_the_width(device):
    held, model = blobs(10), small_net()
    toy = tiered("heterofl", {"a": 0.5}, "train.lr=1", clients={"a": held}, device=device).play()
    outputs = model[3](2 * model[:3](torch.from_numpy(held.x)) * (torch.arange(8) < 4))
    nn.functional.cross_entropy(outputs, torch.from_numpy(held.y)).backward()
    expected = {name: (p - p.grad).detach() for name, p in model.named_parameters()}
    torch.testing.assert_close(toy.strategy.state.tensors["weights"], expected)
    torch.testing.assert_close(toy.model_of("a")["3.weight"], 2 * expected["3.weight"][:, :4])


@pytest.mark.parametrize(
    "algorithm", ["algorithm=fjord", "algorithm=heterofl algorithm.scale=false"]
)
def test_each_width_ends_with_its_own_batchnorm_statistics(algorithm, device):
    held, model = blobs(16), small_net(nn.Linear(8, 8), nn.BatchNorm1d(8))
    toy = classes(
        *algorithm.split(), TWO, "rounds=2", model=model, clients={"a": held}, device=device
    )
    state = toy.play(2).strategy.state.tensors
    w, x = state["weights"], torch.from_numpy(held.x).flatten(1)
    for width, k in ("0.5", 4), ("1.0", 8):
        hidden = x @ w["1.weight"][:k].T + w["1.bias"][:k]
        arriving = hidden @ w["2.weight"][:k, :k].T + w["2.bias"][:k]
        torch.testing.assert_close(state[f"statistics {width}"]["3.running_mean"], arriving.mean(0))
        torch.testing.assert_close(state[f"statistics {width}"]["3.running_var"], arriving.var(0))


@pytest.mark.parametrize(
    ("tiers", "clients", "sizes"),
    [("auto", 10, [2] * 5), ("[3,0,0,0,1]", 8, [6, 0, 0, 0, 2]), ("auto", 1, [0, 0, 0, 0, 1])],
)
def test_clients_are_dealt_into_tiers(tiers, clients, sizes):
    held = {str(number): blobs(2) for number in range(clients)}
    toy = classes("algorithm=fjord", f"algorithm.tiers={tiers}", clients=held)
    assert [len(names) for names in toy.strategy.details()["tiers"].values()] == sizes


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("algorithm.tiers=[1,1]", "each of the 5 widths"),
        ("algorithm.draws=[0,0,0,0,0]", "share of the minibatches"),
        ("algorithm.widths=[1,0.5]", "must rise"),
        ("algorithm.widths=[0,1]", "algorithm.widths"),
        ("model.width=0.5", "algorithm.widths gives the widths"),
    ],
)
def test_wrong_settings_are_refused(setting, named):
    with pytest.raises(UserError, match=named):
        classes("algorithm=fjord", setting)


def test_a_run_scores_every_width_and_gives_each_client_dense_slices(train):
    run = train("algorithm=fjord", "partition=iid", "partition.clients=5", "data.limit=500")
    details, images = run.results["details"], np.zeros((2, 8, 8), dtype=np.uint8)
    assert (
        list(details["widths"]) == list(run.results["seconds"]["latency"]) == list(details["tiers"])
    )
    assert details["parameters"]["0.2"] == 65 * 40 + 41 * 10
    assert run.results["traffic"]["up_bytes"] == 3 * 4 * sum(details["parameters"].values())
    for width, (name,) in details["tiers"].items():
        client, units = run.results["clients"][name], round(200 * float(width))
        assert client["widths"][width] == client["test"]["federated"]
        alone = Bundle.load(run.path / "clients" / name / "alone.safetensors").tensors["best"]
        assert len(alone["fc1.bias"]) == run.model(name).fc1.out_features == units
    (wide,), (middle,) = details["tiers"]["1.0"], details["tiers"]["0.4"]
    run = sarto.load(run.path)
    assert torch.equal(
        run.model(wide, width=0.2).fc1.weight, run.model(wide, width=1).fc1.weight[:40]
    )
    assert run.predict(wide, images, width=0.4).shape == (2, 11)
    with pytest.raises(UserError, match=r"--width 0.6.*Choose from 0.2, 0.4\."):
        run.predict(middle, images, width=0.6)
    assert "Milliseconds for one row" in (run.path / "report.html").read_text()
