import numpy as np
import pytest
import torch
from torch import nn

from sarto_core.bundle import digest
from tests.toys import THREE, Toy, blobs, classes, one_weight, quadratic, small_net, value


@pytest.mark.parametrize("optimizer", [[], ["train.momentum=0.5"]])
def test_personal_models_settle_between_their_own_optimum_and_the_shared_one(optimizer, device):
    clients = {"a": quadratic(0), "b": quadratic(4)}
    toy = Toy(clients, one_weight(), "algorithm.lam=1", "train.lr=0.3", *optimizer, device=device)
    toy.play(60)
    assert value(toy.shared) == pytest.approx(2, abs=1e-4)
    assert [value(toy.model_of(name)) for name in "ab"] == pytest.approx([1, 3], abs=1e-4)


@pytest.mark.parametrize("steps", [1, 2])
def test_the_pull_is_toward_the_model_as_received_and_comes_before_the_step(steps, device):
    overrides = "algorithm.lam=1", "train.lr=0.5", f"train.steps={steps}"
    toy = Toy({"a": quadratic(1)}, one_weight(), *overrides, device=device).play()
    assert value(toy.model_of("a")) == pytest.approx(0.5)


@pytest.mark.parametrize(
    "optimizer", ["train.momentum=0", "train.momentum=0.9", "train.optimizer=adam"]
)
def test_lambda_zero_is_local_training(optimizer):
    ditto = classes("algorithm.lam=0", "clients_per_round=2", optimizer).play(4)
    local = classes("algorithm=local", "clients_per_round=2", optimizer).play(4)
    assert [digest(ditto.model_of(name)) for name in THREE] == [
        digest(local.model_of(name)) for name in THREE
    ]
    assert digest(ditto.model_of("a")) != digest(ditto.model_of("b"))


@pytest.mark.parametrize("lam", ["0", "0.5", "auto"])
def test_the_shared_track_is_fedavg_bit_for_bit_and_byte_for_byte(lam):
    model = small_net(nn.Dropout(0.3))
    ditto = classes(f"algorithm.lam={lam}", "train.momentum=0.9", model=model).play(3)
    fedavg = classes("algorithm=fedavg", "train.momentum=0.9", model=model).play(3)
    assert digest(ditto.shared) == digest(fedavg.shared)
    assert ditto.strategy.record.up_bytes == fedavg.strategy.record.up_bytes == 3 * 4 * (40 + 27)


def test_optimiser_state_is_kept_on_the_personal_track_only():
    # ½(v − 1)², η = 0.5, momentum 0.5. Both go to 0.5; then 0.75 afresh, and 1 with the momentum.
    overrides = "algorithm.lam=0", "train.lr=0.5", "train.momentum=0.5"
    toy = Toy({"a": quadratic(1)}, one_weight(), *overrides).play(2)
    assert (value(toy.shared), value(toy.model_of("a"))) == pytest.approx((0.75, 1.0))


def test_lambda_zero_survives_an_infinite_shared_model():
    toy = Toy({"a": quadratic(1)}, one_weight(), "algorithm.lam=0", "train.lr=0.5")
    toy.shared["1.weight"] = torch.full((1, 1), torch.inf)
    toy.play()
    assert value(toy.model_of("a")) == pytest.approx(0.5)
    assert toy.strategy.record.declined == {"a": "its training diverged"}


def test_fedavg_with_one_client_is_plain_sgd(device):
    held, model = blobs(30), small_net()
    overrides = "algorithm=fedavg", "train.batch_size=30", "train.lr=0.1"
    toy = classes(*overrides, model=model, clients={"a": held}, device=device).play(5)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(5):
        optimizer.zero_grad()
        outputs = model(torch.from_numpy(held.x))
        nn.functional.cross_entropy(outputs, torch.from_numpy(held.y)).backward()
        optimizer.step()
    torch.testing.assert_close(toy.shared, dict(model.state_dict()))


@pytest.mark.parametrize(("cap", "expected"), [("null", 3), ("1", 2)])
def test_fedavg_weighs_by_rows_up_to_the_cap(cap, expected):
    clients = {"a": quadratic(0), "b": quadratic(4, count=3)}
    toy = Toy(clients, one_weight(), "algorithm=fedavg", "train.lr=1", f"aggregator.cap={cap}")
    assert value(toy.play().shared) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("choose_by", "best"), [("loss", "timid"), ("error", "sure"), ("auto", "sure")]
)
def test_a_sure_model_with_one_mistake_loses_by_loss_and_wins_by_error(choose_by, best):
    client, y = classes(f"choose_by={choose_by}").clients["a"], np.zeros(4, dtype=np.int64)
    outputs = {"sure": 20 * np.eye(3)[[0, 0, 0, 1]], "timid": 0.1 * np.eye(3)[[0, 0, 1, 1]]}
    assert min(outputs, key=lambda name: client.costs(outputs[name], y).mean()) == best
