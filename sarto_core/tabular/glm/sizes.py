"""The sizes of a linear model at which it is fitted in another way."""

from sarto_core.tabular.fitting import Problem

MOST_FOR_SLOPES = 400
"""Each client solves a system of this size for each fit and step."""
MOST_FOR_HESSIAN = 600
"""With five folds, such Hessians come to 9 MB a message."""
MOST_COEFFICIENTS = 200_000


def count_coefficients(problem: Problem) -> int:
    """Count the coefficients of one fit."""
    return problem.family.size * (1 + problem.inputs.shape[0])
