import numpy as np
import pytest
import scipy.optimize
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

from sarto_core.config.groups import choices
from sarto_core.errors import UserError
from strategies.aggregators import aggregator_for
from strategies.aggregators.distances import mix_neighbours
from tests.toys import Toy, one_weight, quadratic, settings, value

ROBUST = [name for name in choices("aggregator") if name != "mean"]
SEVEN = (0, 1, 2, 4, 9, 10, 12)


def rule(name, *options):
    return aggregator_for(
        settings(f"aggregator={name}", *(f"aggregator.{o}" for o in options)).aggregator
    )


def federation(optima, *overrides):
    """One step takes each client to its own optimum. The last has most of the rows."""
    clients = {
        str(n): quadratic(a, count=1 + 20 * (n == len(optima) - 1)) for n, a in enumerate(optima)
    }
    return Toy(clients, one_weight(), "algorithm=fedavg", "train.lr=1", *overrides)


@pytest.mark.parametrize(
    ("optima", "overrides", "expected", "left_out"),
    [
        ((0, 1, 2, 10), "aggregator=median", 1.5, ""),
        ((0, 1, 2, 10), "aggregator=trimmed_mean aggregator.f=1", 1.5, ""),
        (SEVEN, "aggregator=krum aggregator.f=2", 2, "013456"),
        (SEVEN, "aggregator=krum aggregator.f=max", 2, "013456"),
        (SEVEN, "aggregator=multi_krum aggregator.f=2", 3.2, "56"),
        (SEVEN, "aggregator=multi_krum aggregator.f=0", 38 / 7, ""),
        ((0, 1, 2, 100), "aggregator=median aggregator.nnm=true aggregator.f=1", 1, ""),
    ],
)
def test_each_rule_gives_the_value_worked_out_by_hand(optima, overrides, expected, left_out):
    toy = federation(optima, *overrides.split()).play()
    assert value(toy.shared) == pytest.approx(expected, abs=1e-5)
    assert toy.strategy.record.left_out == list(left_out)


def test_the_history_names_who_lay_far_off():
    assert federation((0, 1, 2, 3, 100), "aggregator=median").play().strategy.record.far_off == [
        "4"
    ]


def test_the_geometric_median_of_a_right_triangle():
    found = rule("geometric_median")(torch.tensor([[0.0, 0], [1, 0], [0, 1]]), [1] * 3).update
    assert found.tolist() == pytest.approx([0.21132] * 2, abs=1e-5)


def test_nearest_neighbour_mixing():
    mixed = mix_neighbours(torch.tensor([[0.0], [1], [2], [100]]), 1)
    assert mixed[:, 0].tolist() == pytest.approx([1, 1, 1, 103 / 3])


def test_long_rows_agree_with_scipy():
    updates = torch.randn(10, 9000, generator=torch.Generator().manual_seed(0))
    points, ones = updates.double().numpy(), [1] * 10
    assert np.allclose(rule("median")(updates, ones).update, np.median(points, axis=0))
    assert np.allclose(
        rule("trimmed_mean", "f=2")(updates, ones).update, scipy.stats.trim_mean(points, 0.2)
    )
    distances = np.sort(scipy.spatial.distance.cdist(points, points, "sqeuclidean"))
    best = distances[:, 1:7].sum(axis=1).argmin()
    assert np.allclose(rule("krum", "f=2")(updates, ones).update, points[best])
    least = scipy.optimize.minimize(
        lambda z: np.linalg.norm(points[:, :5] - z, axis=1).sum(), np.zeros(5)
    )
    assert np.allclose(rule("geometric_median")(updates[:, :5], ones).update, least.x, atol=1e-4)


@pytest.mark.parametrize("name", choices("aggregator"))
@given(st.integers(0, 999), st.permutations(range(9)))
def test_order_does_not_matter(name, seed, order):
    updates, rows = (
        torch.randn(9, 5, generator=torch.Generator().manual_seed(seed)),
        np.arange(1, 10),
    )
    first, second = (
        rule(name)(updates, rows.tolist()),
        rule(name)(updates[order], rows[order].tolist()),
    )
    torch.testing.assert_close(first.update, second.update, atol=1e-5, rtol=0)


@pytest.mark.parametrize("nnm", ["false", "true"])
@pytest.mark.parametrize("name", ROBUST)
@given(
    st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=12, max_size=12)
)
def test_f_arbitrary_updates_cannot_move_the_result_far(name, nnm, attacking):
    honest = torch.rand(8, 4, generator=torch.Generator().manual_seed(0))
    updates = torch.cat([torch.tensor(attacking).view(3, 4), honest])
    result = rule(name, f"nnm={nnm}")(updates, [10**9] * 3 + [1] * 8).update
    assert (result - 0.5).norm() < 6


def combine(models, base, name):
    clients = {str(number): quadratic(0) for number in range(len(models))}
    toy = Toy(clients, one_weight(), f"aggregator={name}")
    return toy.strategy.aggregate(dict(zip(clients, models, strict=True)), base)


@pytest.mark.parametrize("name", choices("aggregator"))
def test_shapes_and_types_survive_and_a_variance_stays_positive(name):
    def model(number, variance):
        buffers = {
            "bn.running_mean": torch.tensor([number]),
            "bn.running_var": torch.tensor([variance]),
        }
        return buffers | {"scalar": torch.tensor(number), "count": torch.tensor(2**53 + 1)}

    merged = combine([model(5.0, -1.0)] * 5, model(0.0, 1.0), name)
    assert merged["bn.running_var"] > 0
    torch.testing.assert_close(merged, model(5.0, 0.0))
    unmoved = combine([model(0.0, 1.0)] * 5, model(0.0, 1.0), name)
    torch.testing.assert_close(unmoved, model(0.0, 1.0), rtol=0, atol=0)


@pytest.mark.parametrize("means", [(0.0, 10.0), (10.0, 0.0)])
def test_running_means_of_0_and_10_give_5(means):
    models = [{"running_mean": torch.tensor([mean])} for mean in means]
    assert combine(models, {"running_mean": torch.ones(1)}, "mean")["running_mean"] == 5


def test_krum_with_too_few_clients_is_refused_with_the_bound():
    with pytest.raises(UserError, match=r"2f \+ 3 = 7 clients.*has 6. Set aggregator.f=1 or less"):
        federation(SEVEN[:6], "aggregator=krum", "aggregator.f=2")


def test_a_round_that_loses_clients_goes_on_with_the_largest_legal_f():
    toy = federation(SEVEN, "aggregator=multi_krum", "aggregator.f=2")
    assert value(toy.play(deliver=lambda replies: replies[1:6]).shared) == pytest.approx(7 / 4)


def test_an_f_that_would_be_ignored_is_refused():
    with pytest.raises(UserError, match="needs no aggregator.f"):
        rule("median", "f=2")
