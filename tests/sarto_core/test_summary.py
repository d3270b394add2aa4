import pytest

from sarto_core.evaluation.summary import Conclusion, ResultSummary, Scale


def client(value, margin, alone=0.7, metric="accuracy", **fields):
    final = alone + (-value if metric == "rmse" else value)
    ends = {"low": value - margin, "high": value + margin} if margin is not None else {}
    test = {"final": {metric: final}, "alone": {metric: alone}}
    gain = {"value": value, **ends}
    return {"honest": True, "chosen": "federated", "test": test, "gain": gain} | fields


def conclusions_of(*clients, metric="accuracy"):
    return ResultSummary({"metric": metric, "clients": dict(enumerate(clients))})


@pytest.mark.parametrize(
    ("result", "outcome"),
    [
        (client(0.05, 0.04), Conclusion.BETTER),
        (client(0.25, 0.2), Conclusion.BETTER),
        (client(-0.05, 0.04), Conclusion.WORSE),
        (client(0.05, 0.06), Conclusion.UNCLEAR),
        (client(0.1, 0.15), Conclusion.TOO_FEW),
        (client(0.1, None), Conclusion.TOO_FEW),
        (client(0, 0, gain=None), Conclusion.TOO_FEW),
        (client(0, 0, chosen="alone"), Conclusion.KEPT),
        (client(0.05, 0.01, test={}), Conclusion.UNKNOWN),
    ],
)
def test_only_an_interval_clear_of_zero_is_a_gain_or_a_loss(result, outcome):
    assert conclusions_of(result).conclusions == {0: outcome}


def test_an_errors_interval_is_judged_against_the_error():
    clients = (client(1, margin, alone=100, metric="rmse") for margin in (9, 11))
    assert conclusions_of(*clients, metric="rmse").conclusions == {
        0: Conclusion.UNCLEAR,
        1: Conclusion.TOO_FEW,
    }


def test_higher_scores_that_could_be_chance_are_not_called_gains():
    found = conclusions_of(client(0.02, 0.09), client(0.04, 0.12), client(0.3, 0.01, honest=False))
    assert found.headline == (
        "None of the 2 clients shows a clear gain over training alone. "
        "Of them, 1 shows no clear gain; 1 has too few rows to tell."
    )
    assert found.average == (
        "Mean accuracy goes from 70.0% alone to 73.0%: a gain of +3.0 points "
        "(95% interval -4.5 to +10.5), which could be chance."
    )


def test_many_unclear_gains_can_be_clear_together():
    found = conclusions_of(*[client(0.02, 0.09)] * 100)
    mean = found.mean_gain_in("accuracy")
    assert (mean.low, mean.high) == pytest.approx((0.011, 0.029))
    assert found.lead == ("On average, clients gain over training alone; no single gain is clear.")


def test_without_a_baseline_or_scores_no_gain_is_claimed():
    assert (
        "baseline=false" in conclusions_of(client(0, 0, test={"final": {"accuracy": 1}})).headline
    )
    assert conclusions_of(client(0, 0, test={})).headline.startswith(
        "No client reported its scores"
    )


@pytest.mark.parametrize(
    ("metric", "value", "text"),
    [
        ("auroc", -0.0001, "0.0"),
        ("auroc", 0.1, "+10.0"),
        ("rmse", -0.00123, "-0.00123"),
        ("mae", 25400, "+25,400"),
    ],
)
def test_gains_are_written_for_people(metric, value, text):
    assert Scale(metric).gain(value) == text
