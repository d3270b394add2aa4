import subprocess
import sys

import numpy as np
import pytest
import torch
from opacus.accountants import PRVAccountant
from torch import nn

from client_app.passes import Pass, Trained, pull
from client_app.privacy.ledger import Ledger, PlannedPass
from client_app.privacy.mechanism import Mechanism
from sarto_core.accounting import epsilon_of, noise_for
from sarto_core.bundle import digest
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.errors import UserError
from tests.client_app.test_loop import PICTURES, pictures, trainer
from tests.processes import environment
from tests.toys import (
    NETWORK_ALGORITHMS,
    Toy,
    blobs,
    one_weight,
    quadratic,
    schema,
    settings,
    small_net,
    value,
)

DP = settings("privacy=dp_sgd").privacy


def flat(weights):
    return torch.cat([tensor.flatten() for tensor in weights.values()])


def federation(folder, *overrides, model=None, rows=40):
    held = {"a": blobs(rows)}
    overrides = "privacy=dp_sgd", "train.batch_size=10", "rounds=4", *overrides
    return Toy(held, model or small_net(), *overrides, encoding=schema(4, 3), folder=folder)


class Subclassed(nn.Conv2d):
    pass


@pytest.mark.parametrize(
    "second",
    [
        lambda: nn.Conv2d(4, 6, 3),
        lambda: Subclassed(4, 6, 3),
        lambda: nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), dilation=2, groups=2, bias=False),
        lambda: nn.Conv2d(4, 6, 2, padding="same", padding_mode="reflect"),
    ],
)
def test_each_rows_gradient_is_clipped_also_through_channels_last_convolutions(second, device):
    torch.manual_seed(0)
    layers = (
        nn.Conv2d(3, 4, 3),
        nn.ReLU(inplace=True),
        second(),
        nn.GroupNorm(1, 6),
        nn.AdaptiveAvgPool2d(4),
    )
    model, held = nn.Sequential(*layers, nn.Flatten(), nn.Linear(96, 3)), pictures(6)
    gradients = []
    for x, y in zip(torch.from_numpy(held.x), torch.from_numpy(held.y), strict=True):
        loss = nn.functional.cross_entropy(model(PICTURES.inputs.prepare(x[None])), y[None])
        gradients.append(
            torch.cat([g.flatten() for g in torch.autograd.grad(loss, model.parameters())])
        )
    norms = torch.stack(gradients).norm(dim=1)
    clip = norms.median().item()  # some rows are clipped, and some not
    expected = (torch.stack(gradients) * (clip / norms).clamp(max=1)[:, None]).mean(dim=0)
    loop = trainer(model, "train.steps=1", encoding=PICTURES, device=device)
    trained = loop.run(Pass(loop.initial), held, 1.0, 0, Mechanism(noise=0, rate=1, clip=clip))
    torch.testing.assert_close(
        flat(loop.initial) - flat(trained.weights), expected, atol=1e-3, rtol=0
    )
    plain = trainer(model, "train.steps=1", encoding=PICTURES, device=device)
    after, fresh = (sgd.run(Pass(sgd.initial), held, 1.0, 0).weights for sgd in (loop, plain))
    torch.testing.assert_close(after, fresh)


def test_the_proximal_pull_survives_opacus():
    # Each of ½(v − 1)²'s gradients is clipped to −0.25, and the pull toward 2 adds −2.
    for momentum in (0, 0.5):
        loop = trainer(
            one_weight(), "train.steps=1", f"train.momentum={momentum}", encoding=schema()
        )
        work = Pass(loop.initial, correct=pull(1, {"1.weight": torch.full((1, 1), 2.0)}))
        trained = loop.run(
            work, quadratic(1, count=4), 0.1, 0, Mechanism(noise=0, rate=1, clip=0.25)
        )
        assert value(trained.weights) == pytest.approx(0.225, abs=1e-5)


def test_empty_batches_add_noise_of_the_stated_size():
    loop = trainer(
        nn.Sequential(nn.Flatten(), nn.Linear(4, 5000), nn.Linear(5000, 3)), "train.steps=4"
    )
    mechanism = Mechanism(noise=2, rate=1e-12, clip=3)
    trained = loop.run(Pass(loop.initial), blobs(20), 20e-12, 0, mechanism)
    assert trained.steps == 4
    assert (flat(trained.weights) - flat(loop.initial)).std() == pytest.approx(
        2 * 3 * 4**0.5, rel=0.03
    )


def test_rows_are_drawn_one_by_one_and_no_seed_repeats_them():
    mechanism = Mechanism(noise=1, rate=0.05, clip=1)
    first, second = ([batch.tolist() for batch in mechanism.batches(20, 4000)] for _ in range(2))
    assert np.mean([not batch for batch in first]) == pytest.approx(0.95**20, abs=0.05)
    assert np.bincount(np.concatenate(first).astype(int)) == pytest.approx([200] * 20, abs=90)
    assert first != second


def test_fifty_rounds_with_a_restart_cost_what_one_accountant_says(tmp_path):
    def play(rounds):
        ledger = Ledger(tmp_path, "run")
        for number in rounds:
            asked = PlannedPass(f"round {number}", number, rate=0.05, steps=20, most_steps=1000)
            assert ledger.release(asked, DP, lambda _: Trained({}, {}, 0, 0, 20, 0.1, False))
        return ledger.spent(DP.delta)

    play(range(25))
    spent, accountant = play(range(24, 50)), PRVAccountant()  # the restart repeats a round
    for _ in range(1000):
        accountant.step(noise_multiplier=spent.noise, sample_rate=0.05)
    assert (spent.steps, spent.epsilon) == (
        1000,
        pytest.approx(accountant.get_epsilon(DP.delta), abs=0.02),
    )
    assert 2.97 <= spent.epsilon <= 3


def test_a_repeated_message_gets_the_same_reply_for_nothing_and_a_new_client_does_not(tmp_path):
    first, again, other = (federation(tmp_path / name).play() for name in "aab")
    assert digest(first.shared) == digest(again.shared) != digest(other.shared)
    assert again.clients["a"].ledger.spent(1e-5).steps == 4


def test_at_its_budget_a_client_declines_and_its_personal_model_trains_on(tmp_path):
    toy = federation(tmp_path, "algorithm.lam=0.1").play(4)
    assert not toy.strategy.record.declined
    assert (toy.strategy.record.loss, toy.strategy.record.numbers) == (None, {})
    shared, personal = digest(toy.shared), digest(toy.model_of("a"))
    toy.play()
    assert toy.strategy.record.declined == {"a": "its privacy budget is spent"}
    assert (digest(toy.shared) == shared, digest(toy.model_of("a")) == personal) == (True, False)
    assert toy.clients["a"].ledger.spent(1e-5).epsilon == pytest.approx(3, abs=0.03)


def test_a_personal_model_gets_no_noise(tmp_path):
    private = federation(tmp_path, "algorithm.lam=0").play(2)
    plain = federation(tmp_path, "algorithm.lam=0", "privacy=none").play(2)
    assert digest(private.model_of("a")) == digest(plain.model_of("a"))


def test_runs_from_one_folder_add_up_and_a_sites_limit_holds(tmp_path):
    def run(name):
        toy = federation(tmp_path, "algorithm=fedavg", "privacy.batch_size=null")
        toy.clients["a"].ledger = Ledger(tmp_path / "site", name, most_epsilon=4)
        return toy.play(4), toy.clients["a"].ledger.spent(1e-5)

    (first, one), (second, two) = run("may"), run("june")
    assert not first.strategy.record.declined
    assert second.strategy.record.declined
    assert (one.steps, two.steps) == (16, 12)
    noise = noise_for(3, 1e-5, 0.25, 16)
    assert two.epsilon == pytest.approx(epsilon_of([(noise, 0.25, 28)], 1e-5))
    assert two.epsilon_of_run < one.epsilon < two.epsilon <= 4
    assert (
        Ledger(tmp_path / "next", "may", earlier=tmp_path / "site").spent(1e-5).epsilon
        == two.epsilon
    )


def test_batchnorm_is_refused(tmp_path):
    with pytest.raises(UserError, match="cannot protect 2 .BatchNorm1d.*GroupNorm"):
        federation(tmp_path, model=small_net(nn.BatchNorm1d(8))).play()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("algorithm=examples/fedproto/fedproto.yaml", "does not work with privacy=dp_sgd"),
        ("data=table data.path=x.csv data.target=y", "needs data.schema"),
        ("train.class_weight=balanced", "keeps at home"),
    ],
)
def test_what_would_leave_unprotected_is_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        settings("privacy=dp_sgd", *overrides.split())


@pytest.mark.parametrize("algorithm", NETWORK_ALGORITHMS)
def test_a_method_spends_its_budget_over_the_run_or_says_why_it_cannot(algorithm, tmp_path):
    if not AlgorithmFile.named(algorithm).private:
        with pytest.raises(UserError, match=r"takes no privacy setting: \w"):
            federation(tmp_path, f"algorithm={algorithm}")
        return
    toy = federation(tmp_path, f"algorithm={algorithm}").play(4)
    assert toy.strategy.record.declined == toy.strategy.record.dropped == {}
    spent = toy.clients["a"].ledger.spent(DP.delta).epsilon
    assert 2.97 <= spent <= 3 if toy.strategy.record.up_bytes else spent == 0


@pytest.mark.slow
def test_opacus_leaves_the_root_logger_alone():
    script = (
        "import logging, sarto_core.accounting as a; a.load_opacus(); print(logging.root.handlers)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], env=environment()) == b"[]\n"
