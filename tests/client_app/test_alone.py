import pytest

from client_app.alone import train_alone
from sarto_core.data.rows import Splits
from tests import toys


def test_alone_is_kept_at_its_best_pass_and_judged_by_rows_that_did_not_pick_it(tmp_path):
    # The passes end at v = 0.5, 0.75 and 0.875. Each validation row would pick the nearest.
    train, val = toys.quadratic(1.0), toys.rows([[1], [1]], [0.5, 0.9])
    toy = toys.Toy({"a": train}, toys.one_weight(), "rounds=3", "train.lr=0.5", folder=tmp_path)
    toy.rows = lambda *_: Splits(train, val, val)
    for _ in ("trained", "read back"):
        weights, losses = train_alone(toy.clients["a"], 3)
        assert weights["1.weight"].item() == pytest.approx(0.75)
        assert losses == pytest.approx([(0.875 - 0.5) ** 2, (0.5 - 0.9) ** 2], abs=1e-6)
