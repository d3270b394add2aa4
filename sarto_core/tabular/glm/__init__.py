"""A generalised linear model whose coefficients at client i are β + uᵢ. It minimises

    Σᵢ lossᵢ(β + uᵢ) + ½ Σⱼ λⱼβⱼ² + ½ Σᵢ Σⱼ uᵢⱼ²/τⱼ.

Each client solves for its own effects uᵢ, which never leave it, and sends the gradient and Hessian by
β of what remains (GLORE, Wu et al. 2012; DLMM, Luo et al. 2022). Coefficients are arrays of
fits × margins × (1 + inputs), with the intercept first.
"""

from sarto_core.errors import UserError
from sarto_core.tabular.fitting import Fitter, Problem
from sarto_core.tabular.glm.newton import Newton
from sarto_core.tabular.glm.private import PrivateNewton
from sarto_core.tabular.glm.quasi_newton import QuasiNewton
from sarto_core.tabular.glm.sizes import (
    MOST_COEFFICIENTS,
    MOST_FOR_HESSIAN,
    count_coefficients,
    sends_hessian,
)


def glm_fitter(problem: Problem) -> Fitter:
    """Return the fitter that suits the model's size."""
    count = count_coefficients(problem)
    size = f"{problem.inputs.shape[0]:,} inputs give the linear model {count:,} coefficients"
    if count > MOST_COEFFICIENTS:
        raise UserError(
            f"{size}, and the limit is {MOST_COEFFICIENTS:,}. Ignore a column with many "
            "categories, or choose algorithm=ditto."
        )
    if problem.private:
        if not sends_hessian(problem):
            raise UserError(
                f"{size}, and under privacy the limit is {MOST_FOR_HESSIAN}. Declare fewer "
                "categories, or choose algorithm=ditto."
            )
        return PrivateNewton(problem)
    if sends_hessian(problem):
        return Newton(problem)
    if problem.setting("effects", None) == "slopes":
        raise UserError(
            f"{size}, and algorithm.effects=slopes takes {MOST_FOR_HESSIAN}. Set it to intercept."
        )
    return QuasiNewton(problem)
