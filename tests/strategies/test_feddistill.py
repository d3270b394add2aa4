import pytest
import torch

import sarto
from sarto_core.bundle import Bundle, digest
from sarto_core.data.rows import Rows
from sarto_core.errors import UserError
from tests.toys import Toy, blobs, classes, one_weight, quadratic, settings


def only(held, *labels):
    kept = [label in labels for label in held.y]
    return Rows(held.x[kept], held.y[kept])


def test_a_teacher_is_the_mean_of_the_other_clients_that_have_the_class():
    tables = {
        "a": [[1.0, 0, 0], [0, 1, 0], [0, 0, 0]],
        "b": [[0.6, 0.4, 0], [0, 0, 0], [0, 0, 0]],
        "c": [[2e9, 2e9, 6e9], [0, 0, 0], [0, 0, 1]],
    }

    def own_table(name, result, _):
        return result, Bundle({"own": {"table": torch.tensor(tables[name])}})

    toy = classes("algorithm=feddistill").play(tamper=own_table)
    assert toy.strategy.record.up_bytes == toy.strategy.record.down_bytes == 3 * 4 * 3**2
    teacher = next(toy.strategy.round(2, ["a"])).payloads["a"].tensors["teacher"]["table"]
    torch.testing.assert_close(teacher, torch.tensor([[0.4, 0.3, 0.3], [0, 0, 0], [0, 0, 1]]))


def test_a_class_that_nobody_else_has_adds_no_loss(device):
    def like_local(clients):
        distilled, local = (
            classes(f"algorithm={name}", clients=clients, device=device).play(3).model_of("a")
            for name in ("feddistill", "local")
        )
        return digest(distilled) == digest(local)

    assert like_local({"a": only(blobs(40), 0, 1), "b": only(blobs(40, 1), 2)})
    assert not like_local({"a": only(blobs(40), 0, 1), "b": only(blobs(40, 1), 1, 2)})


@pytest.mark.slow
def test_clients_may_differ_in_architecture_also_when_resumed_and_run_again(train, tmp_path):
    overrides = "clients.0.model=linear", "clients.1.model.hidden=[7,5]"
    run = train("algorithm=feddistill", "partition.clients=3", "data.limit=300", *overrides)
    run = sarto.resume(run.path, rounds=4, progress=False)
    again = sarto.run(config=run.path / "config.yaml", out=tmp_path / "again", progress=False)
    for each in run, again:
        assert [each.model(name).head.in_features for name in "012"] == [64, 5, 200]
    assert run.results["traffic"]["up_bytes"] == 4 * 3 * 4 * 10**2


def test_what_cannot_work_is_refused(train):
    with pytest.raises(UserError, match=r"all clients need the same model.*feddistill"):
        settings("algorithm=fedavg", "clients.0.model=linear")
    with pytest.raises(UserError, match=r"clients.st. mary: model=cnnn is not known"):
        settings("algorithm=feddistill", "clients.st. mary.model=cnnn")
    with pytest.raises(UserError, match=r"clients.0.train.lr is not a setting"):
        settings("algorithm=feddistill", "clients.0.train.lr=1")
    with pytest.raises(UserError, match=r"clients.12: there is no client"):
        train("algorithm=feddistill", "clients.12.model=linear")
    with pytest.raises(UserError, match="this target is a number"):
        Toy({"a": quadratic(1)}, one_weight(), "algorithm=feddistill")
