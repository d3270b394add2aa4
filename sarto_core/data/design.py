"""The inputs that a formula makes of a table's columns, computed in NumPy or as ONNX by the same steps."""

from collections.abc import Callable
from functools import reduce
from typing import Annotated, Any, Literal, cast

import numpy as np
from pydantic import Field

from sarto_core.config.fields import Positive, StrictModel
from sarto_core.config.formula import compute
from sarto_core.config.tables import Features
from sarto_core.tasks.families import AddNode

MOST_INPUTS = 999
OTHER, MISSING = "(other)", "(missing)"
_NUMPY: dict[str, Callable[..., Any]] = {
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Pow": np.power},
    **{"Neg": np.negative, "Log": np.log, "Exp": np.exp, "Sqrt": np.sqrt, "Abs": np.abs},
    **{"Greater": np.greater, "GreaterOrEqual": np.greater_equal, "Equal": np.equal},
    **{"Less": np.less, "LessOrEqual": np.less_equal, "Max": np.maximum},
    **{"IsNaN": np.isnan, "Where": np.where, "Cast": lambda values, to: values.astype(to)},
}


class Curve(StrictModel):
    """One function of a spline's basis. With t = (x − centre) / scale, it is a weighted sum of
    1, t, …, tᵈ and of max(t − knot, 0)ᵈ for each knot."""

    centre: float
    scale: Positive
    knots: list[float]
    weights: list[float]


class Part(StrictModel):
    """One of the numbers that an input multiplies."""

    kind: Literal["value", "category", "missing"] = "value"
    source: Annotated[str, Field(max_length=2000)]
    """An expression for a value, and else a column."""
    category: str | None = None
    """`None` stands for any that is not listed, and for none."""
    curve: Curve | None = None


class Input(StrictModel):
    """The product of some parts, standardised."""

    name: str
    term: str
    """The term of the formula that it belongs to."""
    parts: Annotated[list[Part], Field(min_length=1)]
    reference: str | None = None
    mean: float = 0.0
    std: Positive = 1.0

    @property
    def is_indicator(self) -> bool:
        """Whether it is 0 or 1, and so needs no scale."""
        return all(part.kind != "value" for part in self.parts)

    @property
    def is_spare(self) -> bool:
        """Whether it is about rows that may not exist: those with no value or no listed category."""
        return any(part.kind != "value" and part.category is None for part in self.parts)


class Design(StrictModel):
    """A model's inputs, in place of those of the features."""

    inputs: Annotated[list[Input], Field(min_length=1, max_length=MOST_INPUTS)]
    scales: dict[str, tuple[float, Positive]]
    """The shared mean and deviation of each column of numbers, by the name that expressions use."""
    columns: dict[str, str]
    """The feature that each of those names means."""

    def compute(
        self,
        features: Features,
        add: AddNode,
        number: Callable[[str], Any],
        encoded: Callable[[int], Any],
    ) -> list[Any]:
        """Return each standardised input, from a feature's own values and from the features' inputs."""
        widths = [feature.width for feature in features.values()]
        starts = dict(zip(features, np.cumsum([0, *widths]).tolist(), strict=False))

        def column(name: str) -> Any:
            """A missing value is the mean. A client that stands apart brings its values into line."""
            feature: Any = features[self.columns[name]]
            (mean, std), values = self.scales[name], number(self.columns[name])
            factor = std / feature.std
            aligned = add("Add", add("Mul", values, factor), mean - factor * feature.mean)
            return add("Where", add("IsNaN", values), mean, aligned)

        def value(part: Part) -> Any:
            if part.kind == "value":
                values = compute(part.source, add, column)
                return _along(part.curve, add, values) if part.curve else values
            feature: Any = features[part.source]
            if part.kind == "missing":
                return encoded(starts[part.source] + 1)
            if part.category is not None:
                return encoded(starts[part.source] + feature.categories.index(part.category))
            listed = (encoded(starts[part.source] + place) for place in range(feature.width))
            return reduce(lambda left, one: add("Sub", left, one), listed, cast(Any, 1.0))

        products = (reduce(lambda a, b: add("Mul", a, b), map(value, i.parts)) for i in self.inputs)
        return [
            add("Div", add("Sub", product, one.mean), one.std)
            for one, product in zip(self.inputs, products, strict=True)
        ]


def in_numpy(operator: str, *inputs: Any, **attributes: Any) -> Any:
    """Carry out an ONNX operator at once. A result that is not finite is the caller's to find."""
    with np.errstate(all="ignore"):
        return _NUMPY[operator](*inputs, **attributes)


def _along(curve: Curve, add: AddNode, values: Any) -> Any:
    scaled = add("Div", add("Sub", values, curve.centre), curve.scale)
    degree = len(curve.weights) - len(curve.knots) - 1
    powers = [add("Pow", scaled, float(power)) for power in range(1, degree + 1)]
    beyond = (add("Max", add("Sub", scaled, knot), 0.0) for knot in curve.knots)
    powers += [add("Pow", gap, float(degree)) for gap in beyond]
    total: Any = curve.weights[0]
    for weight, power in zip(curve.weights[1:], powers, strict=True):
        total = add("Add", total, add("Mul", power, weight))
    return total
