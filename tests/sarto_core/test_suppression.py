"""What is shown of a table of counts must not pin down a small cell. A linear program is the judge."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import linprog

from sarto_core.describing.messages import Limits, Tabulated
from sarto_core.describing.suppression import Pattern, hidden_in_total, states_of, without

LIMITS = Limits()
COUNTS = st.sampled_from([0, 0, 1, 2, 4, 5, 6, 12, 30, 30, 70])
TABLES = arrays(
    int, st.tuples(st.integers(2, 6), st.integers(2, 5)), elements=COUNTS, fill=st.nothing()
)


def tabulated(cells):
    return Tabulated(rows=int(cells.sum()), cells=cells.tolist())


def published(counts, sharing):
    """The cells of each part, and last of the total, with NaN for those that are hidden."""
    parts, total = dict(enumerate(map(tabulated, counts))), tabulated(counts.sum(axis=0))
    shown = np.full((len(counts) + 1, counts.shape[1]), np.nan)
    if states_of(total, LIMITS):
        states = {n: states_of(part, LIMITS) for n, part in parts.items() if sharing[n]}
        pattern = Pattern.of(total, {n: part.rows for n, part in parts.items()}, states, LIMITS)
        sent = {n: without(parts[n], pattern.hidden_at(n), LIMITS) for n in pattern.asked()}
        last = {-1: without(total, hidden_in_total(total, LIMITS), LIMITS)}
        for place, part in (pattern.shown(sent) | last).items():
            shown[place] = np.array(part.cells, float)
    return shown


def leeway(counts, shown, weights):
    """How far a sum of cells can move, given all that is shown and each part's rows."""
    parts, cells = counts.shape
    sums = [*np.kron(np.eye(parts), np.ones(cells))]
    sums += [*np.kron(np.ones(parts), np.eye(cells))[~np.isnan(shown[-1])]]
    sums += [*np.eye(counts.size)[~np.isnan(shown[:-1]).ravel()]]
    known = {"A_eq": sums, "b_eq": np.array(sums) @ counts.ravel()}
    return -sum(linprog(sign * weights.ravel(), **known).fun for sign in (1, -1))


@settings(max_examples=150)
@given(TABLES, st.lists(st.sampled_from([True, True, True, False]), min_size=6, max_size=6))
@pytest.mark.slow
def test_no_small_cell_is_shown_or_follows_from_the_rest(counts, sharing):
    counts[:, 0] += np.maximum(10 - counts.sum(axis=1), 0)  # a smaller client takes no part
    shown = published(counts, sharing)
    assert not ((shown > 0) & (shown < 5)).any()
    whole = np.vstack([counts, counts.sum(axis=0)])
    assert (np.isnan(shown) | (shown == whole)).all()
    for part, cell in np.argwhere((whole > 0) & (whole < 5)):
        weights = np.zeros(counts.shape)
        weights[part if part < len(counts) else slice(None), cell] = 1
        assert leeway(counts, shown, weights) > 1.5


def test_the_judge_would_notice_a_cell_that_is_only_blanked():
    counts = np.array([[3, 40], [20, 30]])
    shown = np.array([[np.nan, np.nan], [20, 30], [23, 70]])
    assert leeway(counts, shown, np.array([[1, 0], [0, 0]])) == pytest.approx(0)


def test_a_table_with_no_small_cell_is_shown_whole_but_for_one_that_keeps_its_own():
    counts = np.array([[20, 30, 0], [5, 40, 0], [9, 9, 0], [50, 50, 0]])
    assert not np.isnan(published(counts, [True] * 4)).any()
    hidden = np.isnan(published(counts, [False, True, True, True])).all(axis=1)
    assert hidden.tolist() == [True, False, True, False, False]
