"""Whole runs with `secure=true`: the same models, also when clients drop out at any step."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch

import sarto
from sarto.flower import grid
from sarto_core.bundle import Bundle
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.errors import RunError, UserError
from sarto_core.protocol.messages import read_payload
from sarto_core.runs.folder import RunFolder
from strategies.runtime.history import RoundRecord
from tests.processes import assert_same_scores, digests
from tests.toys import NETWORK_ALGORITHMS

pytestmark = pytest.mark.slow
SMALL = ("partition.clients=5", "data.limit=400", "rounds=2", "eval_every=0", "baseline=false")
FEDAVG = (*SMALL, "algorithm=fedavg")


class Wire:
    """Stands between the server and the local clients. It records replies, and can lose them."""

    def __init__(self, monkeypatch):
        self.replies, self.lose = [], lambda client, step, number: False
        answer = grid.answer

        def tapped(message, context):
            client, number = (
                context.node_config["partition-id"],
                int(message.metadata.group_id or 0),
            )
            if self.lose(client, step := step_of(message), number):
                return grid.fail(message, context, "lost"), context
            reply, context = answer(message, context)
            self.replies.append((client, step, message.content, reply.content))
            return reply, context

        monkeypatch.setattr(grid, "answer", tapped)


def step_of(message):
    if message.metadata.message_type != "query.keys":
        return message.metadata.message_type
    asked = json.loads(message.content["header"]["json"])
    if asked["opening"]:
        return "sign" if asked["opening"]["signatures"] is None else "open"
    return "share" if asked["invitation"] else "identify"


@pytest.fixture
def wire(monkeypatch):
    return Wire(monkeypatch)


@pytest.fixture
def table(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 2))
    y = random.random(400) < 1 / (1 + np.exp(x[:, 1] - x[:, 0]))
    frame = pd.DataFrame({"tiny": x[:, 0] * 1e-12, "huge": 1e15 + x[:, 1] * 1e9, "y": y * 1})
    frame.assign(site=np.arange(400) % 4).to_csv(tmp_path / "rows.csv", index=False)
    return (
        "data=table",
        f"data.path={tmp_path}/rows.csv",
        "data.target=y",
        "data.client_column=site",
    )


def shared(run):
    return Bundle.load(RunFolder(run.path).checkpoint_file).tensors["shared"]


def assert_close(weights, expected):
    torch.testing.assert_close(weights, expected, rtol=0, atol=1e-6)


SUMMED = [name for name in NETWORK_ALGORITHMS if AlgorithmFile.named(name).summed]


@pytest.mark.parametrize("algorithm", SUMMED)
def test_the_models_are_those_of_plain_sums(train, algorithm):
    plain, masked = (train(*SMALL, algorithm=algorithm, secure=secure) for secure in (False, True))
    assert (plain.results["secure"], masked.results["secure"]) == (False, True)
    for name in plain.results["clients"]:
        assert_close(masked.model(name).state_dict(), plain.model(name).state_dict())


def test_the_stack_is_the_same_whatever_the_columns_units(train, table):
    assert_same_scores(train(*table, secure=True).results, train(*table).results)


def test_the_masked_glm_is_the_pooled_fit(train, table, tmp_path):
    plain = ("algorithm=glm", "algorithm.penalty=0", "algorithm.effects=none", "split.val=0")
    run = train(*table, *plain, "split.test=0", "secure=true")
    rows = pd.read_csv(tmp_path / "rows.csv")
    x = (columns := rows[["tiny", "huge"]]).sub(columns.mean()) / columns.std()
    pooled = sm.Logit(rows.y, sm.add_constant(x)).fit(disp=0).predict()
    assert run.predict("0", rows).p_1.to_numpy() == pytest.approx(pooled, abs=1e-6)


def test_the_referee_finds_a_unit_that_the_server_cannot_see(train, table, tmp_path, wire):
    rows = pd.read_csv(tmp_path / "rows.csv")
    weight = np.random.default_rng(1).normal(75, 9, 400) * np.where(rows.site == 2, 2.2, 1)
    rows.assign(weight=weight).to_csv(tmp_path / "rows.csv", index=False)
    masked = train(*table, "algorithm=glm", secure=True).results
    assert "weight seems to have another unit at 2" in masked["warnings"][0]
    said = "".join(reply["header"]["json"] for _, step, _, reply in wire.replies if "reg" in step)
    assert '"mean"' not in said
    assert_same_scores(masked, train(*table, "algorithm=glm").results)


@pytest.mark.parametrize(
    ("lost", "without"),
    [
        ({"identify": {4}, "share": {4}, "open": {4}, "train": {4}}, {4}),
        ({"share": {3}, "train": {3}}, {3}),
        ({"train": {1, 2}}, {1, 2}),
        ({"train": {1}, "sign": {2}}, {1}),
        ({"train": {1}, "open": {2}}, {1}),
        ({"open": {0, 3}}, set()),
        ({"train": {0, 1, 2}}, {0, 1, 2}),  # under the threshold: the other two make new keys
    ],
)
def test_a_round_survives_clients_that_drop_at_any_step(train, wire, lost, without):
    settings = (*FEDAVG, "rounds=1", "quorum=0.4")
    wire.lose = lambda client, step, _: client in lost.get(step, ())
    masked = train(*settings, secure=True)
    wire.lose = lambda client, step, _: step == "train" and client in without
    assert_close(shared(masked), shared(train(*settings)))
    assert not masked.history[0]["declined"]


def test_a_sum_takes_two_round_trips_and_a_client_that_returns_is_in_the_next(train, wire):
    wire.lose = lambda client, step, number: client == 1 and number == 2 and step == "train"
    masked, plain = (train(*FEDAVG, "rounds=4", secure=secure) for secure in (True, False))
    assert_close(shared(masked), shared(plain))
    # Identities, the first keys, an opening for each round, signatures, and keys for its return.
    more = masked.results["traffic"]["exchanges"] - plain.results["traffic"]["exchanges"]
    assert more == 2 + 4 + 1 + 1


def test_with_too_few_shares_the_round_has_no_update_and_says_so(train, wire):
    wire.lose = lambda client, step, _: step == "open" and client > 1
    run = train(*FEDAVG, "rounds=1", secure=True)
    assert len(run.history[0]["declined"]) == 5
    wire.lose = lambda *_: False
    assert_close(shared(run), shared(train(*FEDAVG, "train.lr=0")))


@pytest.mark.parametrize("away", ["before", "after"])
def test_a_resume_opens_no_second_set(train, wire, monkeypatch, tmp_path, away):
    def stop(*_):
        raise RunError("Stopped after the sum was opened.")

    wire.lose = lambda client, step, _: away == "before" and client == 4 and step == "train"
    with monkeypatch.context() as patch, pytest.raises(RunError):
        patch.setattr(RoundRecord, "note", stop)
        train(*FEDAVG, secure=True)
    wire.lose = lambda client, step, _: away == "after" and client == 4 and step == "train"
    run = sarto.resume(tmp_path / "run0", progress=False)
    opened = {
        tuple(json.loads(asked["header"]["json"])["opening"]["survivors"])
        for _, step, asked, _ in wire.replies[
            : [r[1] for r in wire.replies].index("evaluate.compare")
        ]
        if step == "open"
    }
    assert opened == {tuple("0123"), tuple("01234")}
    left_out = run.history[0]["declined"]
    assert list(left_out) == (["4"] if away == "before" else list("0123"))
    assert all("opened over no other set" in why for why in left_out.values())
    assert not run.history[1]["declined"]


def test_a_term_that_is_too_large_is_sent_again_in_wider_numbers(train, monkeypatch):
    monkeypatch.setattr("strategies.runtime.aggregation.Aggregation.weight", lambda *_: 2**40)
    masked, plain = (train(*FEDAVG, secure=secure) for secure in (True, False))
    assert digests(masked.results) == digests(plain.results)


def test_a_client_keeps_an_update_that_is_not_finite_out_of_the_sum(train):
    settings = (*FEDAVG, "attack=nan", "attack.fraction=0.2")
    masked = train(*settings, secure=True)
    assert list(masked.history[0]["declined"].values()) == ["its update is not finite"]
    assert_close(shared(masked), shared(train(*settings)))


@pytest.mark.parametrize("setting", ["algorithm=dapa", "aggregator=median", "clients_per_round=1"])
def test_what_needs_single_updates_is_refused(train, setting):
    with pytest.raises(UserError, match=f"{setting} needs each client's update"):
        train(setting, secure=True)


def test_gradient_inversion_recovers_a_row_only_without_masks(train, wire):
    """For a linear layer and one row, each row of ∂W is that row's input times an entry of ∂b."""
    from sklearn.datasets import load_digits

    images = load_digits().data

    def likeness(weight, bias):
        guess = weight[(unit := np.abs(bias).argmax())] / bias[unit]
        return np.abs(np.corrcoef(guess, images)[0, 1:]).max()

    settings = (*FEDAVG, "model=linear", "rounds=1", "train.steps=1", "train.batch_size=1")
    for secure in (False, True):
        wire.replies.clear()
        train(*settings, secure=secure)
        for reply in [reply for _, step, _, reply in wire.replies if step == "train"]:
            (sent,) = read_payload(reply).tensors.values()
            if secure:
                numbers = sent["single"][0].view(np.int64).astype(float)
                assert likeness(numbers[10:650].reshape(10, 64), numbers[:10]) < 0.7
            else:
                assert likeness(*sorted(sent.values(), key=np.ndim, reverse=True)) > 0.9999
