"""A method from outside the packages: FedProto, as `examples/` has it."""

import shutil

import numpy as np
import pytest
import torch

import sarto
from sarto_core.bundle import digest
from sarto_core.errors import UserError
from tests.processes import ROOT, digests, sarto_command
from tests.toys import Toy, blobs, rows, schema, settings, small_net

FOLDER = ROOT / "examples" / "fedproto"
FEDPROTO = f"algorithm={FOLDER / 'fedproto.yaml'}"


def test_it_is_under_80_lines():
    assert sum(len(file.read_text().splitlines()) for file in FOLDER.glob("fedproto.*")) < 80


def test_a_prototype_is_the_mean_over_the_clients_that_hold_the_class():
    model, x = small_net(), np.random.default_rng(0).normal(size=(4, 4))
    clients = {"a": rows(x[:3], [0, 0, 1]), "b": rows(x[3:], [0])}
    toy = Toy(clients, model, FEDPROTO, "train.lr=0", encoding=schema(4, 3)).play()
    f = model[:3](torch.tensor(x).float()).detach()
    expected = torch.stack([((f[0] + f[1]) / 2 + f[3]) / 2, f[2], torch.zeros(8)])
    prototypes = toy.strategy.state.tensors["prototypes"]
    torch.testing.assert_close(prototypes["means"], expected)
    assert prototypes["held"].tolist() == [True, True, False]
    assert toy.strategy.record.up_bytes == 2 * (3 * 8 * 4 + 3)


def test_lambda_draws_features_together_and_at_zero_it_is_local():
    def played(*overrides):
        clients = {"a": blobs(40, 1), "b": blobs(40, 2)}
        return Toy(clients, small_net(), *overrides, "train.lr=0.2", encoding=schema(4, 3)).play(8)

    free, drawn = played(FEDPROTO, "algorithm.lam=0"), played(FEDPROTO, "algorithm.lam=5")
    assert digest(free.model_of("a")) == digest(played("algorithm=local").model_of("a"))
    distances = [toy.strategy.record.numbers["prototype_distance"] for toy in (drawn, free)]
    assert distances[0] < distances[1]


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("fedproto.yaml", "fedproto.Server", "fedproto.Sever", "Did you mean Server"),
        ("fedproto.yaml", "solver:", "client:", "solver: Field required"),
        ("fedproto.py", "import torch", "import torch torch", "SyntaxError.*line 8"),
    ],
)
def test_a_mistake_in_a_users_method_is_named(train, tmp_path, file, old, new, message):
    mine = shutil.copytree(FOLDER, tmp_path / "mine")
    (mine / file).write_text((mine / file).read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        train(f"algorithm={mine / 'fedproto.yaml'}")


def test_its_settings_are_checked_like_any_other():
    with pytest.raises(UserError, match="greater than or equal to 0"):
        settings(FEDPROTO, "algorithm.lam=-1")


@pytest.mark.slow
def test_it_gives_the_same_bits_in_worker_processes(train, tmp_path):
    same = "partition.clients=3", "data.limit=400", "rounds=3", "threads=1", "device=cpu"
    arguments = "algorithm=./fedproto.yaml", "engine.workers=2", f"out={tmp_path / 'out'}"
    done = sarto_command("run", *same, *arguments, cwd=FOLDER)
    assert done.returncode == 0, done.stderr
    assert digests(sarto.load(tmp_path / "out").results) == digests(train(*same, FEDPROTO).results)
