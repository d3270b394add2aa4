"""Kaplan–Meier curves: of all rows by a sum, and of each client that allows it."""

from typing import Any

from sarto_core.describing.grids import survival_curve, times_for
from sarto_core.describing.messages import Question
from server_app.describing.asking import Survey


def survival_curves(survey: Survey, mean: float, sd: float) -> dict[str, Any]:
    """Return the curves of times that have this mean and deviation."""
    if (times := times_for(mean, sd)) is None:
        return {"all": [], "clients": {}}
    question = Question(step="events", columns={}, times=times, limits=survey.limits)
    pooled = survival_curve(times, survey.total(question)["events"], survey.limits)
    asked = sorted(survey.allowing, key=survey.sizes.__getitem__)
    if unasked := len(survey.names) - len(asked):  # theirs would follow from the others'
        asked = asked[max(survey.limits.min_clients - unasked, 0) :]
    own = question.model_copy(update={"step": "figures"})
    answers = survey.each({name: own for name in survey.names if name in asked})
    return {
        "all": [point.model_dump() for point in pooled],
        "clients": {
            name: [point.model_dump() for point in answer.curve]
            for name, answer in answers.items()
            if answer.curve
        },
    }
