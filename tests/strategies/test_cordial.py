import json

import numpy as np
import pytest
import torch
from scipy.stats import kurtosis

import sarto.flower.grid
from client_app.solvers.cordial.rules import innovations
from client_app.training.trainer import Trainer
from sarto_core.bundle import Bundle
from sarto_core.data.sources import open_dataset
from sarto_core.errors import UserError
from sarto_core.methods.cordial import join_embeddings
from sarto_core.models.coordination import ON_OWN, WEIGHT, coordinated
from sarto_core.protocol.messages import read_payload
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder
from tests.toys import settings

NAN = float("nan")
LINEAR = "algorithm=cordial", "data=cordial_linear", "partition.clients=2", "eval_every=0"


def rows_of(run, name):
    return open_dataset(run.config).rows(name, Federation.load(RunFolder(run.path)).schema_of(name))


def test_a_peer_adds_what_was_not_expected_of_it_and_an_absent_one_nothing():
    weights = {WEIGHT: torch.tensor([[2.0, 10]]), ON_OWN: torch.tensor([[1.0, 0], [0, 4]])}
    peers = torch.tensor([[4, 5], [4, NAN], [NAN, NAN]])
    assert coordinated(weights, torch.full((3, 1), 3.0), peers).flatten().tolist() == [15, 5, 3]


def test_embeddings_are_matched_by_key():
    found = {"b": (torch.tensor([[1.0], [2], [3]]), torch.tensor([-5, 0, 9]))}
    matched = join_embeddings({"a": 2, "b": 1}, found, torch.tensor([9, 4, -5, 10]))
    assert matched.nan_to_num(-1).tolist() == [[-1, -1, 3], [-1] * 3, [-1, -1, 1], [-1] * 3]


def test_the_covariance_leaves_a_row_out_and_comes_again_from_a_second_batch():
    x, z = torch.tensor([[1.0, 2, 3, 1, -1, 7], [4, 6, 1, 5, 3, NAN]])[..., None]
    batches = [torch.tensor([0, 1, 2]), torch.tensor([5, 0])], [torch.tensor([3, 4, 5])] * 2
    first, second = innovations(x, z, torch.eye(1), *batches)[..., 0]
    # Without each row in turn, C is (12 + 3)/2, (4 + 3)/2 and (4 + 12)/2. From the others it is 1.
    assert first.tolist() == [[4 - 7.5, 6 - 2 * 3.5, 1 - 3 * 8], [0, 4, 0]]
    assert second.tolist() == [[3, 4, -2], [0, 3, 0]]


@pytest.mark.parametrize("distribution", ["gaussian", "laplacian"])
def test_the_made_up_targets_need_all_inputs_and_then_leave_only_the_noise(distribution):
    def fit(*more):
        overrides = "data.inputs=2", f"data.distribution={distribution}"
        train = open_dataset(settings(*LINEAR, *overrides, *more)).rows("0", None).train
        return np.linalg.lstsq(train.x, train.y)[1].mean() / len(train), kurtosis(train.x).mean()

    (alone, tails), (central, _) = fit(), fit("data.central=true")
    assert central == pytest.approx(0.1**2, rel=0.05)
    assert alone > 10 * central
    assert (tails > 0.5) == (distribution == "laplacian")


@pytest.mark.slow
@pytest.mark.parametrize(("variant", "share"), [("linear", 0.1), ("deep", 0.5)])
def test_it_gets_far_below_the_best_that_a_client_could_do_alone(variant, share, train):
    run = train(*LINEAR, f"algorithm.variant={variant}", "rounds=8", "train.steps=40")
    for name, client in run.results["clients"].items():
        test = rows_of(run, name).test
        best_alone = np.linalg.lstsq(test.x, test.y)[1].mean() / len(test)
        assert client["test"]["federated"]["rmse"] ** 2 < share * best_alone
        assert client["chosen"] == "federated"


@pytest.mark.parametrize("variant", ["linear", "deep"])
def test_no_message_holds_a_weight_a_gradient_an_input_or_a_label(variant, train, monkeypatch):
    """Every float that goes up is a row of the sender's outputs, and the server only relays those."""
    answer, ups, downs = sarto.flower.grid.answer, [], []

    def listen(message, context):
        reply, context = answer(message, context)
        downs.append(read_payload(message.content))
        ups.append((read_payload(reply.content), json.loads(reply.content["header"]["json"])))
        return reply, context

    outputs, forward = set(), Trainer.outputs

    def note(*arguments):
        outputs.update(map(bytes, found := forward(*arguments)))
        return found

    monkeypatch.setattr(sarto.flower.grid, "answer", listen)
    monkeypatch.setattr(Trainer, "outputs", note)
    small = "data.limit=200", "train.steps=3", "eval_every=1", f"algorithm.variant={variant}"
    run = train(*LINEAR, *small)

    def tensors(bundles: list[Bundle]):
        assert not any(bundle.values for bundle in bundles)
        return [
            (g, n, t) for b in bundles for g, named in b.tensors.items() for n, t in named.items()
        ]

    sent, received = tensors([bundle for bundle, _ in ups]), tensors(downs)
    assert {group for group, _, _ in sent} == {"keys", "embeddings"}
    assert {group for group, _, _ in received} == {"asked", "batch", "held out"}
    embeddings = {bytes(row) for group, _, t in sent if group != "keys" for row in t.numpy()}
    assert len(embeddings) > 200 and embeddings <= outputs
    assert all(t.unique().tolist() == t.tolist() for group, _, t in sent if group == "keys")
    floats = [t.numpy() for _, _, t in received if t.is_floating_point()]
    assert {bytes(row) for array in floats for row in array} <= embeddings
    assert all(t.dtype == torch.int32 for _, _, t in received if not t.is_floating_point())

    def numbers(value):
        inner = value.values() if isinstance(value, dict) else value
        return sum(map(numbers, inner)) if isinstance(value, dict | list) else type(value) is float

    scores = 3 * 2 * 3 + 3 + 2  # of three models on two splits, the gain, and the peer's help
    assert max(numbers(header) for _, header in ups) <= scores
    assert run.results["details"]["steps"] == 9


@pytest.mark.slow
def test_neighbours_digits_help_networks_that_differ(train, real_data):
    data = "data=pairwise10", f"data.path={real_data}", "data.limit=3000", "partition.clients=2"
    models = "model=mlp", "clients.1.model=linear"
    run = train("algorithm=cordial", *data, *models, "rounds=10", "eval_every=0")
    first, second = (rows_of(run, name).test for name in "01")
    assert set((first.y + second.y) % 10) == {0}
    assert not set(map(bytes, first.x[:])) & set(map(bytes, rows_of(run, "1").train.x[:]))
    assert len(set(map(bytes, rows_of(run, "0").train.x[:]))) <= 250
    for client in run.results["clients"].values():
        assert client["gain"]["value"] > 0.04
    alone, helped = (
        run.evaluate("0", first.x[:], first.y, peers=peers)["accuracy"]
        for peers in (None, {"1": second.x[:]})
    )
    assert 0.7 < alone < helped
    assert helped == pytest.approx(run.results["clients"]["0"]["test"]["final"]["accuracy"])


def test_a_common_cause_agrees_as_often_as_asked(real_data):
    source = open_dataset(settings("data=common_cause", f"data.path={real_data}"))
    first, second = (source.rows(name, None).train.y for name in "01")
    assert (first == second).mean() == pytest.approx(0.8**2 + 0.2**2 / 9, abs=0.02)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["algorithm=cordial"], "those of data=digits have different ones"),
        ([*LINEAR, "clients_per_round=1"], "needs the others' embeddings in every round"),
        ([*LINEAR, "model=mlp"], "Set algorithm.variant=deep"),
        ([*LINEAR, "partition.clients=1"], "a number from 2 to 32"),
        ([*LINEAR, "privacy=dp_sgd"], "without noise"),
        ([*LINEAR, "algorithm.last_pass=1"], "no last pass"),
        ([*LINEAR, "clients.0.data.noise=1"], "only for tables"),
    ],
)
def test_what_it_cannot_do_is_refused(settings, message, train):
    with pytest.raises(UserError, match=message):
        train(*settings)


@pytest.mark.parametrize("algorithm", ["local", "ditto", "fjord", "dapa", "pefll"])
def test_other_methods_train_on_targets_of_several_values(algorithm, train):
    overrides = "data.limit=400", "train.steps=5", "model=mlp", "model.hidden=10", "rounds=4"
    run = train(*LINEAR, f"algorithm={algorithm}", *overrides)
    assert list(run.predict("0", np.zeros((1, 8)))) == ["prediction", "prediction_2"]
