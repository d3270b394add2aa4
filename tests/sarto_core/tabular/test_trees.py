import lightgbm
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sarto_core.tabular.predictor import LEAF, sum_trees
from sarto_core.tabular.trees.binning import Columns, bin_rows, count_on_grid, find_edges
from sarto_core.tabular.trees.flattening import flatten
from sarto_core.tabular.trees.grower import Grower
from sarto_core.tabular.trees.histogram import add_rows, add_trees
from sarto_core.tabular.trees.splitting import split_level
from sarto_core.tabular.trees.terms import adapt_trees, trees_terms
from sarto_core.tasks.families import Binomial, Gaussian, Multinomial
from tests.fitters import federate, problem_of, rows_of

KINDS = 40


def table(rows, seed):
    """Three numbers with gaps and a category: as they are, encoded, and a target's margin."""
    random = np.random.default_rng(seed)
    numbers, kind = random.normal(size=(rows, 3)), random.integers(KINDS, size=rows)
    gaps = random.random((rows, 3)) < 0.1
    margin = np.sin(2 * numbers[:, 0]) + numbers[:, 1] * (kind % 3 == 0) + 2 * gaps[:, 2]
    encoded = np.stack([np.where(gaps, 0, numbers), gaps], axis=2).reshape(rows, 6)
    x = np.hstack([encoded, np.eye(KINDS)[kind]]).astype(np.float32)
    return np.c_[np.where(gaps, np.nan, numbers), kind], x, margin + random.normal(0, 0.5, rows)


def split(sums, is_number):
    """Split one node of one column, whose slots hold these gradients and Hessians."""
    column, rights, children = np.zeros(1, np.int32), np.zeros((1, 32), np.uint8), np.zeros((2, 2))
    histograms, layout = np.array([sums], float), np.zeros((1, 4), int)
    split_level(histograms, layout, int(is_number), 1.0, 1.0, column, rights, children)
    return np.unpackbits(rights[0], bitorder="little")[: len(sums)].tolist(), children.tolist()


def test_splits_worked_out_by_hand():
    # 6²/5 + 4²/3 beats every other cut, once the missing rows go with the high values.
    assert split([(2, 1), (-3, 2), (-3, 2), (2, 1)], True) == ([1, 0, 0, 1], [[-6, 4], [4, 2]])
    assert split([(5, 2), (-1, 2), (-1, 2)], True) == ([0, 1, 1], [[5, 2], [-2, 4]])
    # Categories need not be neighbours, and one that no row has goes with the most rows.
    assert split([(0, 0), (3, 3), (-4, 2), (3, 3)], False) == ([1, 1, 0, 1], [[-4, 2], [6, 6]])
    assert split([(0, 0), (2, 2), (2, 2)], True) == ([0, 0, 0], [[4, 4], [0, 0]])


def test_a_histogram_is_a_weighted_count():
    random = np.random.default_rng(0)
    bins, rows = random.integers(9, size=(200, 2), dtype=np.uint8), np.arange(0, 200, 2)
    derivatives = (random.normal(size=(1, 200)) + 1j).astype(np.complex64)
    columns, rights = np.zeros((2, 3), np.int32), np.zeros((2, 3, 32), np.uint8)
    rights[1, 0, 0] = 0b11110000  # the second tree's root sends bins 4 to 7 of column 0 right
    layout, histogram = np.array([[[1, 0, 0, 0]], [[1, 1, 1, 0]]]), np.zeros((1, 19), np.complex64)
    trees = columns, rights, layout, np.array([0, 9])
    add_rows(bins, rows, derivatives, *trees, np.array([9, 5]), histogram)
    first, second = bins[rows].T
    slots = np.append(second, 9 + 5 * np.isin(first, range(4, 8)) + (second + 1) // 2)
    gradients = np.tile(derivatives.real[0, rows], 2)
    np.testing.assert_allclose(histogram.real[0], np.bincount(slots, gradients, 19), atol=1e-5)
    np.testing.assert_array_equal(histogram.imag[0], np.bincount(slots, minlength=19))
    with pytest.raises(ValueError, match="does not fit"):
        add_rows(bins, rows, derivatives, *trees, np.array([9, 6]), histogram)
    columns[1, 0] = -1
    with pytest.raises(ValueError, match="a column that there is not"):
        add_rows(bins, rows, derivatives, *trees, np.array([9, 5]), histogram)


def test_a_tree_with_a_loop_is_refused():
    trees = {"inputs": np.array([0, LEAF]), "children": np.array([[1, 0], [1, 1]])}
    with pytest.raises(ValueError, match="loop"):
        sum_trees(trees, np.zeros((1, 1)))


@given(st.lists(st.floats(-10, 10, width=32), min_size=1, max_size=600))
def test_bins_are_those_of_searchsorted(values):
    x, columns = np.array(values, np.float32)[:, None], Columns.of(problem_of(Gaussian(), 1))
    edges = find_edges(count_on_grid(columns, x, np.zeros(1)))
    expected = np.searchsorted(edges[0], x[:, 0]) + 1
    np.testing.assert_array_equal(bin_rows(columns, x, edges)[:, 0], expected)


def test_edges_are_the_pooled_quantiles():
    x = np.random.default_rng(0).lognormal(size=(20_000, 1)).astype(np.float32) / 4 - 0.4
    columns = Columns.of(problem_of(Gaussian(), 1))
    counts = sum(count_on_grid(columns, part, np.zeros(1)) for part in np.split(np.sort(x, 0), 4))
    shares = (x <= find_edges(counts)[0]).mean(axis=0)
    assert np.abs(shares[:, None] - np.linspace(0, 1, 256)).min(axis=0).max() < 0.005


@pytest.mark.parametrize("family", [Gaussian(), Binomial(), Multinomial(3)])
def test_the_kept_nodes_give_what_the_bins_gave(family):
    problem, (_, x, y) = problem_of(family, 3, KINDS, flagged=True), table(1500, 0)
    y = y if family.has_dispersion else np.digitize(y, [0.0] if family.size == 1 else [-0.5, 0.5])
    grower, columns = Grower(problem), Columns.of(problem)
    federate(grower, trees_terms, [rows_of(problem, x, y)], steps=30)
    trees, new = (grower.columns, grower.rights, grower.leaves), table(1000, 1)[1]
    new[:50, 6:] = 0  # a category that is missing
    margins = np.zeros((1000, family.size), np.float32)
    add_trees(bin_rows(columns, new, grower.edges), *(part[0] for part in trees), margins)
    nodes = flatten(columns, grower.edges, *trees, np.array([grower.leaves.shape[1]]))
    assert margins.std() > 0.2 and set(grower.columns.ravel()) == {0, 1, 2, 4, 5}
    np.testing.assert_allclose(sum_trees(nodes, new), margins, atol=1e-5)


def test_a_client_that_missed_exchanges_catches_up():
    problem = problem_of(Gaussian(), 3, KINDS, folds=2, flagged=True)
    grower, rows = Grower(problem), rows_of(problem, *table(600, 0)[1:])
    (memory,), late = federate(grower, trees_terms, [rows], steps=20), {}
    trees_terms(problem, rows, grower.request(), memory)
    trees_terms(problem, rows, grower.request(missed=20), late)
    assert late["trees"] == memory["trees"] > 10
    np.testing.assert_allclose(late["margins"], memory["margins"], atol=1e-6)


def test_it_is_within_a_hundredth_of_lightgbm_on_the_pooled_rows():
    problem = problem_of(Gaussian(), 3, KINDS, folds=3, flagged=True)
    (raw, x, y), (new_raw, new_x, new_y) = table(6000, 0), table(20_000, 1)
    grower, clients = Grower(problem), [rows_of(problem, x[n::4], y[n::4]) for n in range(4)]
    federate(grower, trees_terms, clients)
    kept = adapt_trees(problem, clients[0], grower.result(), True).weights
    ours = sum_trees(kept, new_x)[:, 0] + kept["offset"]
    settings = {"objective": "l2", "verbose": -1, "num_threads": 1}
    theirs = lightgbm.train(settings, lightgbm.Dataset(raw, y, categorical_feature=[3])).predict(
        new_raw
    )
    assert np.std(ours - new_y) < 1.01 * np.std(theirs - new_y)


def test_noise_stops_it_early_and_each_client_keeps_its_offset():
    problem, random = problem_of(Gaussian(), 4, folds=3), np.random.default_rng(0)
    means = np.linspace(-1, 1, 6)
    clients = [
        rows_of(problem, random.normal(size=(300, 4)), random.normal(m, 1, 300)) for m in means
    ]
    federate(grower := Grower(problem), trees_terms, clients)
    found = [adapt_trees(problem, rows, grower.result(), True).margins.mean() for rows in clients]
    assert grower.done and max(grower.details()["trees"]) < 10
    np.testing.assert_allclose(found, means, atol=0.15)
