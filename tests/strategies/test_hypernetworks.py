"""pFedHN, PeFLL and pFedDSH."""

import base64
import io
import os

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch import nn

import sarto
from sarto_core.bundle import digest
from sarto_core.data.inputs import ImageInputs
from sarto_core.data.rows import Rows
from sarto_core.errors import UserError
from sarto_core.methods.pfeddsh import masks as gates
from sarto_core.methods.pfeddsh.links import links_of
from sarto_core.models import weights_of
from sarto_core.models.builtin import cnn, resnet18
from strategies.hypernetwork import EMBEDDING, Hypernetwork, _trunk
from strategies.pfeddsh import mask_learning as masks
from strategies.pfeddsh.inversion import invert
from tests.toys import (
    THREE,
    Toy,
    blobs,
    classes,
    one_weight,
    quadratic,
    schema,
    sent_by,
    small_net,
    value,
)

FIVE = THREE | {"d": blobs(30, 4), "e": blobs(30, 5)}


def deep():
    torch.manual_seed(0)
    return small_net(nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 8), nn.BatchNorm1d(8))


def admit(toy, earlier, newcomers):
    roster, everyone = toy.strategy.roster, toy.__dict__.setdefault("all", toy.strategy.roster.rows)
    roster.rows, roster.earlier = {n: everyone[n] for n in earlier + newcomers}, frozenset(earlier)
    if earlier:
        toy.strategy.dispatcher.begin(0, toy.strategy.welcome)
    toy.round = 0
    return toy


def dsh(*overrides, **options):
    settings = "algorithm=pfeddsh", "algorithm.replay=false", "rounds=5", "train.lr=0.1"
    return admit(classes(*settings, *overrides, model=deep(), clients=FIVE, **options), "", "ab")


def test_the_mean_of_the_generated_models_moves_as_in_fedavg():
    clients = {"a": quadratic(0), "b": quadratic(4, count=3)}
    toy = Toy(clients, one_weight(), "algorithm=pfedhn", "train.lr=0.5").play()
    a, b = value(toy.model_of("a")), value(toy.model_of("b"))
    assert (a + 3 * b) / 4 == pytest.approx(1.5)  # the changes are 0 and 2
    assert a < 1.5 < b
    toy.play(60)
    assert (value(toy.model_of("a")), value(toy.model_of("b"))) == pytest.approx((0, 4), abs=0.02)


def test_at_rate_zero_it_is_fedavg(device):
    generated = classes("algorithm=pfedhn", "algorithm.rate=0", device=device).play(3).model_of("b")
    torch.testing.assert_close(generated, classes("algorithm=fedavg", device=device).play(3).shared)


def test_an_embedding_steps_along_the_change_pulled_back_by_autograd():
    groups, embedding, change = {}, torch.randn(EMBEDDING, requires_grad=True), torch.randn(5) / 9
    network = Hypernetwork(groups)
    network.build({"w": torch.zeros(5)}, rank=3, seed=0)
    groups["basis"] = {"w rows": torch.randn(3, 5)}
    (_trunk(groups["trunk"], embedding) @ groups["basis"]["w rows"]).backward(change)
    (step,) = network.pull_back(embedding[None], [{"w": change}], torch.ones(1), rate=0.5)
    assert torch.cosine_similarity(step, embedding.grad, dim=0) == pytest.approx(1)


def test_a_hypernetwork_too_large_for_the_memory_is_refused_before_it_is_built(monkeypatch):
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": 1000, "SC_PHYS_PAGES": 16 * 10**6}.get)
    with pytest.raises(UserError, match=r"about 27.2 GB.*algorithm.rank=4 or less"):
        Hypernetwork({}).build({"w": torch.empty(10**8, device="meta")}, rank=16, seed=0)


@pytest.mark.parametrize("algorithm", ["pfedhn", "pefll"])
def test_a_newcomer_starts_near_the_clients_that_it_resembles(algorithm):
    x = np.random.default_rng(0).normal(size=(40, 1, 1, 4)).astype(np.float32)
    held = {
        name: Rows(x, np.full(40, label)) for name, label in zip("abcd", (0, 1, 0, 1), strict=True)
    }
    toy = classes(f"algorithm={algorithm}", "train.lr=0.3", clients=held)
    toy.strategy.roster.labels = {name: {str(rows.y[0]): 40} for name, rows in held.items()}
    admit(admit(toy, "", "ab").play(10), "ab", "cd")
    if toy.strategy.dispatcher.exchange:
        toy.play()
    for name in "cd":
        assert toy.clients[name].score(toy.model_of(name), held[name])["accuracy"] > 0.9


def test_pefll_trains_its_encoder_and_sends_only_a_mean_of_it():
    toy, groups = classes("algorithm=pefll"), set()
    before = digest(toy.strategy.state.tensors["encoder"])
    toy.play(2, tamper=lambda name, _, reply: groups.update(reply.tensors))
    assert groups == {"embedding", "model", "encoder"}
    assert digest(toy.strategy.state.tensors["encoder"]) != before


@pytest.mark.parametrize(
    "optimizer", ["train.momentum=0.9 train.weight_decay=0.1", "train.optimizer=adam"]
)
def test_without_replay_earlier_logits_are_bit_identical_after_any_later_batch(optimizer, device):
    toy = dsh(*optimizer.split(), device=device).play(5)

    def logits(names):
        return [toy.clients[n].outputs(toy.model_of(n), FIVE["a"]).tobytes() for n in names]

    first, model = logits("ab"), digest(toy.model_of("a"))
    admit(toy, "ab", "cd").play(5).strategy.close_batch()
    second = logits("cd")
    assert logits("ab") == first != second
    admit(toy, "abcd", "e").play(5).strategy.close_batch()
    assert (logits("abcd"), digest(toy.model_of("a"))) == (first + second, model)


def test_a_newcomer_leaves_frozen_entries_alone_under_momentum_and_weight_decay():
    toy = admit(dsh("train.momentum=0.9", "train.weight_decay=0.5").play(5), "ab", "c")
    claimed, given = toy.strategy.state.tensors["claimed"], toy.strategy.model_of("c")
    trained = sent_by(toy)["c"].tensors["model"]
    between = claimed["4"][:, None] & claimed["1"]
    moved = (trained["4.weight"] - given["4.weight"]).abs()
    assert moved[between].max() < 1e-7 < 1e-3 < moved[~between].max()


def test_a_hostile_newcomer_cannot_move_an_earlier_model():
    def spoil(name, result, reply):
        reply.tensors = {
            g: {n: t + 10**6 for n, t in group.items()} for g, group in reply.tensors.items()
        }
        return result, reply

    toy = dsh().play(5)
    before = digest(toy.model_of("b"))
    assert digest(admit(toy, "ab", "c").play(2, tamper=spoil).model_of("b")) == before


def test_capacity_is_claimed_by_shares_and_then_reused_with_a_warning(caplog):
    toy = dsh("algorithm.claim=0.75").play(5)
    admit(toy, "ab", "c").play(5)
    assert "no free channel" not in caplog.text
    admit(toy, "abc", "d").play(5)
    assert "Batch 3 finds no free channel in 1, 4" in caplog.text
    first, second, third = toy.strategy.details()["capacity"]
    assert first == {"used": 0.75, "reused": 0, "claimed": 0.75}
    assert (second["claimed"], second["used"] - second["reused"]) == (1, 0.25)
    assert third["used"] == third["reused"] > 0.5
    assert toy.clients["d"].score(toy.model_of("d"), FIVE["d"])["accuracy"] > 0.6


def test_the_channels_that_help_most_are_the_ones_claimed():
    claimed, logits = (
        torch.tensor([True, False, False, False, False]),
        torch.tensor([0.1, 0, 0, 0, 0]),
    )
    logits = masks.stepped(logits, torch.tensor([0.0, 2, -1, 1, -2]), claimed, claim=0.5)
    assert masks.mask_of(logits).tolist() == [True, False, True, False, True]
    assert masks.gates_at(logits, 8, rounds=10) == pytest.approx(torch.sigmoid(400 * logits))
    assert masks.gates_at(logits, 9, rounds=10).tolist() == [1, 0, 1, 0, 1]


def test_a_learned_claim_keeps_only_the_channels_that_are_worth_their_price():
    claimed, gains = (
        torch.tensor([True, False, False, False]),
        torch.tensor([0.01, 0.01, 0.03, 0.2]),
    )
    for price, expected in (0.02, [1, 1, 1, 1]), (0.1, [1, 0, 1, 1]), (0.4, [1, 0, 0, 1]):
        logits = masks.stepped(torch.zeros(4), -gains, claimed, "auto", price)
        assert masks.mask_of(logits).tolist() == expected


def test_a_higher_price_claims_fewer_channels():
    low, high = (
        dsh("algorithm.claim=auto", f"algorithm.price={price}").play(5).strategy.details()
        for price in (0, 10)
    )
    assert high["capacity"][0]["used"] < 0.2 < 0.5 < low["capacity"][0]["used"]


@pytest.mark.parametrize(("into", "shared"), [("hypernetwork", True), ("copies", False)])
def test_replay_into_the_hypernetwork_moves_a_wave_as_one_and_no_other(into, shared):
    random = np.random.default_rng(0)
    held = {
        name: Rows(random.integers(256, size=(20, 8, 8, 1), dtype=np.uint8), np.arange(20) % 3)
        for name in "abc"
    }
    inputs = ImageInputs(height=8, width=8, channels=1, mean=128, std=64)
    encoding = schema(64, 3).model_copy(update={"inputs": inputs})
    layers = nn.Conv2d(1, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.Flatten(), nn.Linear(216, 3)
    settings = "algorithm=pfeddsh", f"algorithm.replay_into={into}", "algorithm.teachers=newest"
    small = "algorithm.images=16", "algorithm.replay_steps=3", "rounds=2"
    toy = Toy(held, nn.Sequential(*layers), *settings, *small, encoding=encoding)
    admit(admit(toy, "", "ab").play(2), "ab", "c").play(2)
    before = {name: toy.model_of(name)["0.weight"] for name in "abc"}
    toy.strategy.close_batch()
    a, b, c = (toy.model_of(name)["0.weight"] - before[name] for name in "abc")
    assert a.abs().max() > 1e-5 and not c.any()
    assert torch.allclose(a, b, atol=1e-6) == shared
    assert list(toy.strategy.deliver(["a"])["a"].tensors) == ["model", "union"]


def test_folded_and_packed_models_answer_as_the_gated_one():
    torch.manual_seed(0)
    model, x = cnn((1, 20, 20), 3, batch_norm=True).eval(), torch.randn(4, 1, 20, 20)
    links, weights = links_of(model), weights_of(model)
    mask = {link.layer: torch.rand(link.channels) > 0.5 for link in links}
    expected = x
    for name, layer in model.named_children():
        expected = layer(expected)
        if gated := {"relu1": "conv1", "relu2": "conv2", "relu3": "fc"}.get(name):
            expected = expected * gates.along(1, mask[gated], expected)
    entries = gates.within(links, mask, weights)
    small, dense = gates.packed(weights, entries), gates.folded(links, mask, weights)
    assert small["fc.weight"].shape == (mask["fc"].sum(), 4 * mask["conv2"].sum())
    assert digest(gates.unpacked(small, entries, weights)) == digest(dense)
    for state in small, dense:
        torch.testing.assert_close(torch.func.functional_call(model, state, x), expected)


class Joined(nn.Module):
    def __init__(self, join):
        super().__init__()
        self.first, self.norm, self.inner = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 6)
        self.back, self.head, self.join = nn.Linear(6, 8), nn.Linear(8, 3), join

    def forward(self, x):
        x = self.norm(self.first(x.flatten(1))).relu()
        return self.head(self.join(x, self.back(self.inner(x).relu())))


@pytest.mark.parametrize(
    ("model", "place"),
    [
        (small_net(nn.LayerNorm(8)), r"2 \(LayerNorm\)"),
        (Joined(lambda x, y: x * y), "mul"),
        (Joined(lambda x, y: x + y.flip(1)), "flip"),
        (Joined(lambda x, y: x if x.sum() > 0 else y), r"this model \(Joined\)"),
    ],
)
def test_a_model_that_cannot_be_gated_is_refused_by_its_layer(model, place):
    with pytest.raises(UserError, match=f"{place} cannot be gated"):
        links_of(model)


@pytest.mark.parametrize("build", [lambda: resnet18(3, 10), torchvision.models.resnet18])
def test_a_resnet_has_gates_for_each_stage_and_inside_each_block(build):
    torch.manual_seed(0)
    model, x = build().eval(), torch.randn(2, 3, 8, 8)
    links, weights = links_of(model), weights_of(model)
    assert sorted(link.channels for link in links) == sorted([64, 128, 256, 512] * 3)
    mask = {link.layer: torch.rand(link.channels) > 0.5 for link in links}
    small = gates.packed(weights, gates.within(links, mask, weights))
    answers = (
        torch.func.functional_call(model, state, x)
        for state in (small, gates.folded(links, mask, weights))
    )
    torch.testing.assert_close(*answers)


def test_a_later_batch_cannot_move_an_earlier_residual_model():
    settings = "algorithm=pfeddsh", "algorithm.replay=false", "train.lr=0.1", "rounds=5"
    toy = admit(classes(*settings, model=Joined(torch.add), clients=FIVE), "", "ab").play(5)
    before = digest(toy.model_of("a"))
    admit(toy, "ab", "cd").play(5).strategy.close_batch()
    assert digest(toy.model_of("a")) == before
    assert toy.clients["c"].score(toy.model_of("c"), FIVE["c"])["accuracy"] > 0.6


def test_a_model_with_a_frozen_layer_is_refused():
    model = deep()
    model[4].requires_grad_(False)
    with pytest.raises(UserError, match="frozen or tied"):
        classes("algorithm=pfeddsh", model=model)


@pytest.mark.parametrize("steps", [15, 100])
def test_inverted_images_have_the_class_and_the_statistics_that_the_model_knows(steps):
    torch.manual_seed(0)
    model = nn.Sequential(nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(512, 2)).eval()
    model[0].running_mean = torch.tensor([1.0, -1])
    labels = torch.arange(32) % 2
    x = invert(model, weights_of(model), torch.randn(32, 2, 16, 16), labels, (-3, 3), steps)
    assert model(x).argmax(dim=1).tolist() == labels.tolist()
    assert x.mean(dim=(0, 2, 3)).tolist() == pytest.approx([1, -1], abs=0.15)


@pytest.mark.slow
def test_replay_teaches_earlier_clients_more_than_noise_does_and_shows_its_images(train, real_data):
    data = (
        "data=mnist",
        f"data.path={real_data}",
        "data.limit=1500",
        "model=cnn_bn",
        "partition=iid",
    )
    plan = "algorithm=pfeddsh", "partition.clients=5", "onboarding.batches=[3]", "baseline=false"
    gains = {}
    for replay in "noise", "true":
        first = train(*data, *plan, "rounds=3", "eval_every=0", "train.lr=0.02")
        later = f"algorithm.replay={replay}", "algorithm.union=false", "rounds=6", "train.lr=0.1"
        run = sarto.onboard(first.path, *later, progress=False)
        gains[replay] = run.results["details"]["onboarding"]["ri_without_veto"]
    assert gains["true"] > gains["noise"] + 5
    taken = run.results["details"]["onboarding"]["batches"][1]["taken"]
    assert taken
    for name in taken:
        before, after = (
            result.results["clients"][name]["test"]["federated"] for result in (first, run)
        )
        assert after["loss"] < 0.9 * before["loss"]
    images = run.results["details"]["synthetic"]
    assert Image.open(io.BytesIO(base64.b64decode(images["png"]))).width == 300
    page = (run.path / "report.html").read_text()
    assert images["png"] in page and "Capacity" in page
