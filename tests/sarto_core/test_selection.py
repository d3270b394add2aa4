import numpy as np
import pytest

from sarto_core.evaluation.selection import Gap, choose, expected_gap, keeps_alone, typical_gaps


def gap(mean, rows=10, error=1.0):
    return Gap(mean=mean, error=error, rows=rows)


def test_a_gap_is_the_mean_paired_difference():
    assert Gap.between(np.array([1.0, 4]), np.array([1.0, 2])) == gap(1, rows=2, error=1)
    assert Gap.between(np.array([np.inf, 4]), np.array([1.0, 2])) is None


def test_the_rule_shrinks_toward_the_federation():
    assert expected_gap(gap(0.4), -0.2) == pytest.approx((10 * 0.4 - 50 * 0.2) / 60)
    assert expected_gap(gap(0, rows=0), -0.2) == pytest.approx(-0.2)


@pytest.mark.parametrize(("rows", "chosen"), [(10, "shared"), (100, "alone")])
def test_few_rows_defer_to_the_federation_and_many_do_not(rows, chosen):
    gaps = {"alone": gap(0, rows), "shared": gap(0.4, rows)}
    assert choose(["shared", "alone"], gaps, {"alone": 0, "shared": -0.2}) == chosen


def test_a_client_far_from_the_rest_trusts_its_own_rows():
    assert expected_gap(gap(3, error=0.1), -2) == 3


def test_one_wild_report_does_not_move_the_typical_gap():
    assert typical_gaps([{"m": gap(mean)} for mean in (-1, -2, -3, -4, 1e30)]) == {"m": -2}


def test_there_is_no_typical_gap_among_unlike_or_few_clients():
    assert typical_gaps([{"m": gap(mean, error=0.01)} for mean in (-2, -1, 0, 1, 2)]) == {}
    assert typical_gaps([{"m": gap(1)}] * 2) == {}


def test_a_wrecked_model_is_never_chosen():
    assert choose(["wrecked", "poor"], {"poor": gap(9)}, {"wrecked": -100}) == "poor"


@pytest.mark.parametrize(
    ("mean", "rows", "typical", "kept"),
    [
        (1.9, 50, -1, False),
        (2.1, 50, -1, True),
        (1.1, 50, None, True),
        (0.1, 50, 1, True),
        (1.5, 50, 0.2, False),
        (1.7, 50, 0.2, True),
        (9, 9, 1, False),
    ],
)
def test_an_adapted_model_is_passed_over_only_on_evidence(mean, rows, typical, kept):
    assert keeps_alone(Gap(mean=mean, error=1, rows=rows), typical) == kept
