"""The calibration's scale and offset, against SciPy's optimiser on the same posterior."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

from sarto_core.tasks.classification.calibration import _calibrate


@pytest.mark.parametrize("classes", [2, 7])
@pytest.mark.parametrize("size", [1e-3, 1, 30, 1e4])
@pytest.mark.parametrize("skill", [-1, 0, 1, 20])
def test_no_other_point_is_likelier(classes, size, skill):
    random = np.random.default_rng(0)
    for rows, fixed in (0, None), (1, None), (6, None), (400, None), (400, 1.7):
        y, base = random.integers(classes, size=rows), random.normal(size=classes)
        outputs = size * (random.normal(size=(rows, classes)) + skill * np.eye(classes)[y])
        positive = np.eye(classes)[1] * (classes == 2)

        def cost(point, outputs=outputs, y=y, base=base, positive=positive):
            logs = log_softmax(np.exp(point[0]) * outputs + base + point[1] * positive, axis=1)
            prior = (point[0] / 0.5) ** 2 + (point[1] / (0.5 + np.ptp(base) / 4)) ** 2
            return prior / 2 - logs[np.arange(len(y)), y].sum()

        bounds = [(np.log(fixed),) * 2 if fixed else (-8, 3), (-20, 20)]
        least = minimize(cost, np.zeros(2), method="L-BFGS-B", bounds=bounds).fun
        scale, shift = _calibrate(outputs, y, base, fixed)
        assert cost([np.log(scale), (shift - base)[1]]) <= least + 1e-6 * (1 + least)
        assert not fixed or scale == pytest.approx(fixed)
