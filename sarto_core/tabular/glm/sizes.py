"""The sizes of a linear model at which it is fitted in another way."""

from sarto_core.tabular.fitting import Problem

MOST_FOR_HESSIAN = 400
"""With five folds such Hessians come to 4 MB a message, and each client solves as large a system."""
_MOST_FOR_PLAIN_HESSIAN = 1000
"""Without a penalty only Newton steps reach the exact fit, and they take few exchanges."""
MOST_COEFFICIENTS = 200_000


def count_coefficients(problem: Problem) -> int:
    """Count the coefficients of one fit."""
    return problem.family.size * (1 + problem.inputs.shape[0])


def sends_hessian(problem: Problem) -> bool:
    """Say whether clients send the whole Hessian, or only its diagonal."""
    plain = problem.setting("penalty", None) == 0
    needed = plain or problem.private or problem.setting("effects", None) == "slopes"
    if problem.inputs.texts and not needed:  # nobody reads an embedding's standard errors
        return False
    return count_coefficients(problem) <= (_MOST_FOR_PLAIN_HESSIAN if plain else MOST_FOR_HESSIAN)
