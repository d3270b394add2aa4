"""Fine-tuning, FedProx, SCAFFOLD, FedBN and APFL."""

import pytest
import torch
from torch import nn

from client_app.evaluation.fine_tuning import last_pass
from client_app.passes import Pass
from sarto_core.bundle import digest
from sarto_core.errors import UserError
from tests.processes import digests
from tests.toys import (
    THREE,
    Toy,
    classes,
    one_weight,
    quadratic,
    sent_by,
    settings,
    small_net,
    value,
)

SMALL = "partition.clients=3", "data.limit=300"


def test_finetuning_for_no_epochs_is_fedavg_and_for_some_is_not(train):
    fedavg = train("algorithm=fedavg", *SMALL).results
    assert digests(train("algorithm=finetune", "algorithm.last_pass=0", *SMALL).results) == digests(
        fedavg
    )
    tuned = train("algorithm=finetune", *SMALL).results
    assert len(set(digests(tuned).values())) == 3
    assert tuned["summary"]["global"] == fedavg["summary"]["global"]
    assert tuned["traffic"] == fedavg["traffic"]


@pytest.mark.parametrize(("lr", "expected"), [(1, 0.625), (6, 0.0)])
def test_the_last_pass_keeps_its_best_epoch_or_its_start(lr, expected, tmp_path):
    # ½(v − 1)² from 0, at rates of lr/2 and lr/4: 0.5 then 0.625, or 3 and then 0, and on to worse.
    overrides = "algorithm=finetune", "algorithm.last_pass=2", f"train.lr={lr}"
    client = Toy({"a": quadratic(1)}, one_weight(), *overrides, folder=tmp_path).clients["a"]
    assert value(last_pass(client, client.initial, 0).weights) == pytest.approx(expected, abs=1e-5)


def test_fedprox_without_mu_is_fedavg():
    fedavg = digest(classes("algorithm=fedavg").play(3).shared)
    assert digest(classes("algorithm=fedprox", "algorithm.mu=0").play(3).shared) == fedavg


def test_fedprox_is_held_near_the_shared_model(device):
    # ½(x − 1)² + (3/2)x² is least at 1/4.
    overrides = "algorithm=fedprox", "algorithm.mu=3", "train.lr=0.2", "train.steps=30"
    toy = Toy({"a": quadratic(1)}, one_weight(), *overrides, device=device).play()
    assert value(toy.shared) == pytest.approx(0.25)


def test_a_slow_client_sends_partial_work():
    overrides = "algorithm=fedprox", "algorithm.mu=0", "train.lr=0.001"
    for slow, steps in ("algorithm.stragglers=1", 200), ("algorithm.seconds=0.001", 10**6):
        toy = Toy(
            {"a": quadratic(1)}, one_weight(), *overrides, slow, f"train.steps={steps}"
        ).play()
        taken = round(steps * toy.strategy.record.numbers["share_of_work"])
        assert 0 < taken < steps
        assert value(toy.shared) == pytest.approx(1 - 0.999**taken, rel=1e-3)


@pytest.mark.parametrize(("algorithm", "settles"), [("scaffold", 0.8), ("fedavg", 0.689878)])
def test_scaffold_settles_at_the_true_optimum(algorithm, settles, device):
    clients = {"a": quadratic(0), "b": quadratic(1, h=4)}
    overrides = f"algorithm={algorithm}", "train.steps=10", "train.lr=0.05"
    toy = Toy(clients, one_weight(), *overrides, device=device).play(30)
    assert value(toy.shared) == pytest.approx(settles, abs=1e-5)


def test_the_servers_control_variate_is_the_mean_over_all_clients_when_few_are_sampled():
    toy = classes("algorithm=scaffold", "clients_per_round=1", "train.batch_size=8").play(2)
    controls = {name: toy.states[name].tensors.get("control") for name in THREE}
    assert None in controls.values()
    for name, control in toy.strategy.state.tensors["control"].items():
        expected = sum(len(THREE[n]) * c[name] for n, c in controls.items() if c) / 98
        torch.testing.assert_close(control, expected)


def test_the_servers_control_variate_stays_the_mean_when_a_client_comes_late():
    toy = classes("algorithm=scaffold")
    late = toy.strategy.roster.rows.pop("c")
    toy.play().strategy.roster.rows["c"] = late
    for name, control in toy.play().strategy.state.tensors["control"].items():
        expected = sum(len(THREE[n]) * toy.states[n].tensors["control"][name] for n in THREE) / 98
        torch.testing.assert_close(control, expected)


def test_scaffold_divides_by_steps_and_not_by_epochs():
    # ½(x − 1)² at η = 0.5: the two batches of one epoch have the gradients −1 and −0.5.
    overrides = "algorithm=scaffold", "train.lr=0.5", "train.batch_size=1"
    toy = Toy({"a": quadratic(1, count=2)}, one_weight(), *overrides).play()
    assert value(toy.states["a"].tensors["control"]) == pytest.approx(-0.75)


@pytest.mark.parametrize("setting", ["train.optimizer=adam", "train.momentum=0.9"])
def test_scaffold_refuses_all_but_plain_sgd(setting):
    with pytest.raises(UserError, match=rf"needs {setting.partition('=')[0]}=.*plain SGD"):
        settings("algorithm=scaffold", setting)


@pytest.mark.parametrize("algorithm", ["fedavg", "fedper", "ifca", "cfl", "ditto"])
def test_local_batchnorm_stays_at_home_and_is_kept_between_rounds(algorithm):
    model = small_net(nn.BatchNorm1d(8))
    toy = classes(f"algorithm={algorithm}", "model.local_batchnorm=true", model=model)
    groups = [*toy.strategy.state.tensors.values()]
    groups += [group for reply in sent_by(toy, 3).values() for group in reply.tensors.values()]
    assert not [name for group in groups for name in group if name.startswith("2.")]
    assert toy.strategy.record.dropped == {}
    assert toy.model_of("a")["2.num_batches_tracked"] == 3 * 3
    assert not torch.equal(toy.model_of("a")["2.weight"], toy.model_of("b")["2.weight"])


@pytest.mark.slow
def test_local_batchnorm_through_a_run_and_without_such_a_layer(train):
    run = train(
        "algorithm=fedavg",
        "model=resnet18",
        "model.local_batchnorm=true",
        "rounds=1",
        "partition.clients=2",
        "data.limit=24",
        "baseline=false",
    )
    first, second = run.model("0"), run.model("1")
    assert torch.equal(first.stem.conv.weight, second.stem.conv.weight)
    assert not torch.equal(first.stem.norm.running_mean, second.stem.norm.running_mean)
    with pytest.raises(UserError, match="no BatchNorm layer"):
        train("model.local_batchnorm=true")


def test_apfl_with_alpha_fixed_at_zero_is_fedavg():
    model = small_net(nn.BatchNorm1d(8))
    apfl = classes("algorithm=apfl", "algorithm.alpha=0", "algorithm.alpha_lr=0", model=model).play(
        3
    )
    assert digest(apfl.model_of("b")) == digest(
        classes("algorithm=fedavg", model=model).play(3).shared
    )


def test_apfl_predicts_with_the_batchnorm_statistics_that_the_mix_had_in_training():
    toy = classes("algorithm=apfl", model=small_net(nn.BatchNorm1d(8))).play(2)
    personal = toy.states["a"].tensors["own"]
    assert torch.equal(toy.model_of("a")["2.running_mean"], personal["2.running_mean"])
    assert not torch.equal(toy.model_of("a")["2.weight"], personal["2.weight"])


def test_a_private_pass_cannot_stop_by_the_clock(tmp_path):
    client = classes("algorithm=fedprox", "privacy=dp_sgd", folder=tmp_path).clients["a"]
    with pytest.raises(UserError, match="stop by the clock"):
        client.run(Pass(client.initial, leaves=True, seconds=1), 1, 1)


def test_apfl_steps_v_and_alpha_by_the_loss_of_their_mix(device):
    # ½(m − 1)², w = v = 0, α = 0.5, η = 1. Step 1: v = 0.5. Step 2: m = 0.25, so v = 0.875 and
    # α = 0.5 + 0.4 · 0.75 · 0.5 = 0.65. Meanwhile w has gone to 1.
    overrides = "algorithm=apfl", "algorithm.alpha_lr=0.4", "train.lr=1", "train.steps=2"
    toy = Toy({"a": quadratic(1)}, one_weight(), *overrides, device=device).play()
    assert toy.states["a"].values["alpha"] == pytest.approx(0.65)
    assert value(toy.model_of("a")) == pytest.approx(0.65 * 0.875 + 0.35)


def test_apfls_alpha_stays_within_0_and_1():
    overrides = "algorithm=apfl", "algorithm.alpha_lr=100", "train.lr=0.1", "train.steps=3"
    assert (
        Toy({"a": quadratic(5)}, one_weight(), *overrides).play().states["a"].values["alpha"] == 1
    )
