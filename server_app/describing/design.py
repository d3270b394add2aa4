"""Gives a schema the design of `algorithm.formula`, with knots and scales from sums over training rows."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import NormalDist

from sarto_core.config.tables import NumberFeature
from sarto_core.data.design import Design
from sarto_core.data.inputs import TableInputs
from sarto_core.data.merging.formula import Knots, Terms
from sarto_core.data.schema import Schema
from sarto_core.describing.messages import Question
from sarto_core.errors import UserError
from sarto_core.names import printable
from server_app.describing.asking import Spread, Survey

_NO_CLIP = 1e30


def with_design(
    schema: Schema,
    formula: str,
    references: Sequence[str] | None,
    survey: Callable[[Schema], Survey],
) -> Schema:
    """Return `schema` with only the features that the formula uses, and with its design."""
    inputs = schema.inputs
    assert isinstance(inputs, TableInputs)
    terms = Terms(formula, inputs.features, references)
    inputs = inputs.model_copy(update={"features": terms.features})

    def having(design: Design, clip: float) -> Schema:
        changed = inputs.model_copy(update={"design": design, "clip": clip})
        return schema.model_copy(update={"inputs": changed})

    def measure(design: Design, shares: Mapping[int, Sequence[float]]) -> dict[int, Spread]:
        columns = dict.fromkeys(map(str, shares), NumberFeature())
        question = Question.model_validate(
            {"step": "totals", "columns": columns, "of_design": True}
        )
        asked = survey(having(design, _NO_CLIP))
        found = asked.spreads(
            question, asked.total(question), {str(n): s for n, s in shares.items()}
        )
        return {int(number): spreads[0] for number, spreads in found.items()}

    splines = [(factor.text, factor.spline) for factor in terms.splines if factor.spline]
    shares = {
        number: [] if spline.knots else [(k + 1) / (spline.inner + 1) for k in range(spline.inner)]
        for number, (_, spline) in enumerate(splines)
    }
    knots = {}
    for number, spread in measure(terms.arguments(), shares).items() if splines else ():
        text, spline = splines[number]
        if not spread.sd:
            raise UserError(printable(f"algorithm.formula: {text} is of one value. Leave it out."))
        normal = [NormalDist(spread.mean, spread.sd).inv_cdf(share) for share in shares[number]]
        knots[text] = Knots(
            spread.mean, spread.sd, spline.knots or list(spread.quantiles) or normal
        )
    design = terms.design(knots)
    measured = {n: () for n, one in enumerate(design.inputs) if not one.is_indicator}
    scaled = list(design.inputs)
    for number, spread in measure(design, measured).items() if measured else ():
        # Dividing by a rare flag's tiny deviation would let its few rows shout.
        variance = spread.sd**2 * (1 - 1 / (spread.rows or 1))
        is_flag = math.isclose(variance, spread.mean * (1 - spread.mean), rel_tol=1e-6)
        std = 1.0 if is_flag or scaled[number].is_spare else spread.sd or 1.0
        scaled[number] = scaled[number].model_copy(update={"mean": spread.mean, "std": std})
    return having(design.model_copy(update={"inputs": scaled}), inputs.clip)
