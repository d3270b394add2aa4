import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from sarto_core.accounting import noise_for
from sarto_core.bundle import digest, is_finite
from sarto_core.data.rows import Rows
from sarto_core.errors import UserError
from strategies.dapa import affinity
from tests.toys import THREE, Toy, blobs, classes, groups_of, planted, schema, sent_by, small_net

EXACT = "algorithm=dapa", "algorithm.epsilon=null", "algorithm.warmup=0"


def flat(weights):
    return torch.cat([tensor.flatten() for tensor in weights.values()])


def test_two_gaussians_cost_their_squared_wasserstein_distance():
    clients = affinity.Mixtures(np.ones((2, 1)), np.array([[[0.0, 1]], [[3, 2]]]))
    assert affinity.distances(clients, penalty=7).tolist() == [[0, 10], [10, 0]]


@given(st.integers(0, 10**6), st.integers(2, 6))
def test_the_cost_of_transport_is_never_below_the_optimum_and_near_it(seed, count):
    random = np.random.default_rng(seed)
    shares = random.dirichlet(np.ones(count), 2)
    points = 0.1 * random.normal(size=(count, 4)) + 0.03 * random.normal(size=(2, count, 4))
    costs = np.square(points[0][:, None] - points[1]).sum(axis=2) + 0.5 * (1 - np.eye(count))
    sums = np.vstack(
        [np.kron(np.eye(count), np.ones(count)), np.kron(np.ones(count), np.eye(count))]
    )
    best = linprog(costs.ravel(), A_eq=sums, b_eq=shares.ravel()).fun
    found = affinity.distances(affinity.Mixtures(shares, points), 0.5)[0, 1]
    assert best - 1e-7 <= found <= (1 if count == 2 else 1.15) * best + 1e-7


def test_clients_are_not_taken_for_domains_by_their_mixes_of_classes():
    random = np.random.default_rng(0)
    shares = np.kron(np.eye(2), np.full((10, 5), 0.2))  # two halves with no class in common
    points = random.normal(size=(10, 32)) + 0.1 * random.normal(size=(20, 10, 32))
    assert not affinity.find_domains(affinity.Mixtures(shares, points)).any()


def test_small_departures_make_no_domains_however_they_line_up():
    points, shares = np.outer([1, 1, 1, -1, -1, -1], np.ones(2))[:, None], np.ones((6, 1))
    assert not affinity.find_domains(affinity.Mixtures(shares, 0.05 * points)).any()
    assert affinity.find_domains(affinity.Mixtures(shares, 0.1 * points)).sum() == 3


def test_two_near_domains_are_told_apart_beside_far_ones():
    random = np.random.default_rng(0)
    looks = random.normal(size=(4, 10, 32))
    looks[1] = 0.6 * looks[0] + 0.8 * looks[1]
    points = looks[np.arange(20) % 4] + 1.1 * random.normal(size=(20, 10, 32))
    labels = affinity.find_domains(affinity.Mixtures(np.full((20, 10), 0.1), points))
    assert len(set(labels)) == 4
    assert labels.tolist() == labels[:4].tolist() * 5


def test_clients_that_differ_only_by_chance_get_nearly_fedavg():
    alike = {str(number): blobs(600, number) for number in range(4)}
    weights = classes(*EXACT, clients=alike).play().strategy.details()["affinity"]["weights"]
    assert np.array(weights) == pytest.approx(0.25, abs=0.1)


def test_a_warm_up_as_long_as_the_run_is_refused():
    with pytest.raises(UserError, match=r"warmup=3 leaves none of the 3 rounds"):
        classes("algorithm=dapa", "algorithm.warmup=3", "rounds=3")


def test_counts_alone_get_the_noise_of_sensitivity_one(tmp_path):
    overrides = "algorithm.features=false", "algorithm.epsilon=2"
    options = {"encoding": schema(4, 5000), "folder": tmp_path}
    toy = Toy({"a": blobs(3)}, small_net(classes=5000), *EXACT, *overrides, **options)
    counts = sent_by(toy)["a"].tensors["sketch"]["counts"]
    assert counts.std() == pytest.approx(1.99, rel=0.07)


def test_another_cluster_counts_as_its_mean_by_its_affinity_mass():
    distance, rows = np.log([[1, 2, 4.0], [2, 1, 1], [4, 1, 1]]), np.array([1, 1, 3.0])
    near = affinity.affinities(distance, rows, tau=1)
    assert near[0] == pytest.approx(np.array([1, 1 / 2, 3 / 4]) / 2.25)
    weights = affinity.two_level(near, np.array([0, 1, 1]), rows)
    assert weights[0] == pytest.approx(np.array([1, 1.25 / 4, 1.25 * 3 / 4]) / 2.25)
    assert weights.sum(axis=1) == pytest.approx([1, 1, 1])


@pytest.mark.parametrize("body", ["shared", "affinity"])
def test_a_huge_temperature_gives_fedavg(body, device):
    dapa = classes(*EXACT, "algorithm.tau=1e12", f"algorithm.body={body}", device=device).play(3)
    torch.testing.assert_close(
        dapa.model_of("b"), classes("algorithm=fedavg", device=device).play(3).shared
    )


@pytest.mark.parametrize("tau", ["0", "1e-9"])
def test_a_tiny_temperature_gives_local_training(tau):
    whole = "train.batch_size=64"  # the two draw their batches from different streams
    dapa = classes(*EXACT, f"algorithm.tau={tau}", "algorithm.body=affinity", whole).play(3)
    torch.testing.assert_close(
        dapa.model_of("b"), classes("algorithm=local", whole).play(3).model_of("b")
    )


@pytest.mark.parametrize(("epsilon", "noise"), [(1, 3.73), (2, 1.99), (4, 1.08), (8, 0.6)])
def test_the_noise_of_one_release(epsilon, noise):
    assert noise_for(epsilon, 1e-5, 1.0, 1) == pytest.approx(noise, rel=0.012)


def test_one_row_moves_a_sketch_by_at_most_the_root_of_three():
    held = blobs(30)
    held.x[-1] *= 1e6
    sketches = sent_by(classes(*EXACT, clients={"a": held, "b": Rows(held.x[:-1], held.y[:-1])}))
    with_it, without = (sketches[name].tensors["sketch"] for name in "ab")
    assert 2**0.5 < (flat(with_it) - flat(without)).norm() <= 3**0.5
    assert with_it["counts"].tolist() == np.bincount(held.y).tolist()


def test_a_sketch_has_the_stated_noise_on_every_class_and_is_released_once(tmp_path):
    def sketch(*overrides):
        one = {"a": Rows(THREE["a"].x, np.zeros(40, dtype=np.int64))}
        toy = classes(*EXACT, "algorithm.dimensions=500", *overrides, clients=one, folder=tmp_path)
        return sent_by(toy)["a"].tensors["sketch"], toy

    (noisy, toy), (exact, _) = sketch("algorithm.epsilon=2"), sketch()
    assert (flat(noisy) - flat(exact)).std() == pytest.approx(1.99 * 3**0.5, rel=0.07)
    assert noisy["counts"].all()
    assert digest(sketch("algorithm.epsilon=2")[0]) == digest(noisy)
    assert 1.98 <= toy.clients["a"].ledger.spent(1e-5).epsilon <= 2
    assert list(sent_by(toy)["a"].tensors) == ["model"]


def test_under_dp_sgd_the_sketch_and_the_weights_share_one_budget(tmp_path):
    overrides = "algorithm=dapa", "privacy=dp_sgd", "rounds=5", "train.batch_size=10"
    toy = classes(*overrides, clients={"a": THREE["a"]}, folder=tmp_path).play(5)
    assert toy.strategy.record.declined == {}
    assert toy.strategy.details()["sketch"]["epsilon"] == pytest.approx(1.8, rel=0.01)
    assert 2.97 <= toy.clients["a"].ledger.spent(1e-5).epsilon_of_run <= 3
    for epsilon in "4", "none":
        with pytest.raises(UserError, match=r"algorithm.epsilon can be at most 2.7"):
            classes(*overrides, f"algorithm.epsilon={epsilon}")


@pytest.mark.parametrize("sampling", ["clients_per_round=12", "clients_per_round=5"])
def test_planted_groups_are_found_through_the_noise(sampling, tmp_path):
    overrides = "algorithm=dapa", "algorithm.warmup=1", "algorithm.epsilon=8", sampling
    model, clients = small_net(classes=4), planted(4, count=400)
    toy = Toy(clients, model, *overrides, "train.steps=2", encoding=schema(4, 4), folder=tmp_path)
    details = toy.play(14).strategy.details()
    assert sorted(details["clusters"]) == groups_of(12, 4)
    assert details["affinity"]["clients"] == [
        name for cluster in details["clusters"] for name in cluster
    ]
    assert np.sum(details["affinity"]["weights"], axis=1) == pytest.approx([1] * 12, abs=1e-3)
    mate, other = ((flat(toy.model_of("0")) - flat(toy.model_of(name))).norm() for name in "41")
    assert mate < other / 2


def test_a_shared_body_leaves_only_the_head_to_affinity():
    a, b = map(classes(*EXACT, "algorithm.body=shared").play(2).model_of, "ab")
    assert [name for name in a if not torch.equal(a[name], b[name])] == ["3.weight", "3.bias"]


@pytest.mark.parametrize("ablation", ["algorithm.features=false", "algorithm.clusters=false"])
def test_without_features_or_clusters_the_planted_groups_are_not_found(ablation):
    toy = Toy(planted(4), small_net(classes=4), *EXACT, ablation, encoding=schema(4, 4)).play(2)
    assert sorted(toy.strategy.details()["clusters"]) != groups_of(12, 4)


@pytest.mark.parametrize("number", [0.0, -3e38, 3e38])
def test_a_hostile_sketch_breaks_nothing(number):
    def spoil(name, result, reply):
        if name == "0" and "sketch" in reply.tensors:
            sketch = reply.tensors["sketch"]
            reply.tensors["sketch"] = {
                part: torch.full_like(t, number) for part, t in sketch.items()
            }
        return result, reply

    toy = Toy(planted(2), small_net(classes=4), *EXACT, encoding=schema(4, 4)).play(2, tamper=spoil)
    assert all(is_finite(toy.model_of(name)) for name in toy.names)
    assert not any({"1", "2"} <= set(cluster) for cluster in toy.strategy.details()["clusters"])


def test_a_table_with_a_numeric_target_is_clustered_and_reported(train):
    random, sites = np.random.default_rng(0), {}
    for number in range(6):
        x = random.normal(size=(900, 3))
        y = (-1) ** number * x[:, 0] + 0.1 * random.normal(size=900)
        sites[f"<i>{number}"] = pd.DataFrame(x, columns=list("abc")).assign(y=y)
    run = train("algorithm=dapa", "data.target=y", "rounds=8", "train.lr=0.3", data=sites)
    assert run.results["details"]["clusters"] == [list(sites)[::2], list(sites)[1::2]]
    assert run.results["summary"]["federated"]["rmse"]["mean"] < 0.2
    page = (run.path / "report.html").read_text()
    assert "Affinities between clients" in page and "&lt;i&gt;0 from &lt;i&gt;2" in page
    assert "<i>0" not in page


def test_classes_that_look_alike_cost_nothing_whatever_their_shares():
    shares = np.array([[0.9, 0.1], [0.1, 0.9], [0.6, 0.4]])
    points = np.array([[[0.0], [5]], [[0], [5]], [[1], [8]]])
    found = affinity.feature_distances(affinity.Mixtures(shares, points))
    assert found[0].tolist() == pytest.approx([0, 0, (0.6 * 1 + 0.1 * 9) / 0.7])


def test_bodies_blend_across_clusters_of_labels_but_not_across_domains():
    halves = {}
    for number in range(6):
        rows = blobs(900, number)
        kept = (rows.y == 0) == (number % 2 == 0)
        halves[str(number)] = Rows(rows.x[kept][:250], rows.y[kept][:250])
    adaptive = *EXACT, "algorithm.body=adaptive"
    by_labels = classes(*adaptive, clients=halves).play(2).strategy.details()
    assert sorted(by_labels["clusters"]) == groups_of(6, 2)
    assert by_labels["own_cluster"] == pytest.approx({"head": 0.97, "body": 0.5}, abs=0.04)
    domains = Toy(planted(4), small_net(classes=4), *adaptive, encoding=schema(4, 4)).play(2)
    assert domains.strategy.details()["own_cluster"]["body"] > 0.99


def test_without_affinity_a_cluster_gets_its_plain_mean():
    overrides = *EXACT, "algorithm.affinity=false"
    toy = Toy(planted(4), small_net(classes=4), *overrides, encoding=schema(4, 4)).play(2)
    near = 1 / (3 + 9 * np.exp(-2 / 0.3))
    assert toy.strategy.details()["affinity"]["weights"][0][:3] == pytest.approx([near] * 3, 1e-4)


def test_renewed_sketches_come_from_newer_extractors_and_share_the_budget(tmp_path):
    overrides = "algorithm.sketches=3", "algorithm.epsilon=2", "rounds=6"
    toy, seen = classes(*EXACT, *overrides, folder=tmp_path), []
    for _ in range(6):
        sent = "sketch" in sent_by(toy)["a"].tensors
        seen.append((sent, digest(toy.strategy.state.tensors["extractor"])))
    assert [sent for sent, _ in seen] == [True, False] * 3
    assert len({extractor for _, extractor in seen}) == 3
    assert 1.98 <= toy.clients["a"].ledger.spent(1e-5).epsilon <= 2
    assert toy.strategy.details()["sketch"]["epsilon"] == pytest.approx(2, rel=0.01)


def test_a_server_cannot_get_more_sketches_than_the_budget_is_for(tmp_path):
    overrides = "algorithm.sketches=2", "algorithm.epsilon=2", "rounds=8"
    toy = classes(*EXACT, *overrides, folder=tmp_path)
    toy.strategy.settings.sketches = 8
    assert 1.98 <= toy.play(8).clients["a"].ledger.spent(1e-5).epsilon <= 2
