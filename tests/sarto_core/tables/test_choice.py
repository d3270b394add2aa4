import pytest
import torch

from sarto_core.evaluation.selection import Gap, choose
from tests.toys import Toy, one_weight, quadratic, value

ALONE = Gap(mean=0, error=0, rows=16)


@pytest.mark.parametrize("rows", [2, 3, 5, 9, 50])
@pytest.mark.parametrize("lie", [-1e9, -100, -5, -1])
def test_no_report_of_others_makes_a_client_take_a_far_worse_model(rows, lie):
    gaps = {"alone": ALONE, "global": Gap(mean=5, error=0.1, rows=rows)}
    assert choose(["global", "alone"], gaps, {"global": lie, "alone": -lie}) == "alone"


def test_a_wrecked_shared_model_does_not_draw_a_personal_one_after_it():
    toy = Toy({"a": quadratic(1)}, one_weight(), "algorithm.lam=1", "train.lr=0.5")
    toy.strategy.state.tensors["shared"] = {
        k: torch.full_like(w, 1e30) for k, w in toy.shared.items()
    }
    assert value(toy.play(2).model_of("a")) == pytest.approx(
        0.75
    )  # two plain steps from 0 toward 1
