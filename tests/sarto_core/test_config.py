import subprocess
import sys
from pathlib import Path

import pytest
from hydra import compose as hydra_compose
from hydra import initialize_config_dir

import sarto
from sarto_core.config import compose, from_stored, parse_overrides
from sarto_core.config.groups import general_default
from sarto_core.errors import UserError
from tests.processes import environment


def config(*overrides):
    return compose(parse_overrides(overrides))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("train.lrr=1", "Did you mean train.lr?"),
        ("lr=1", "Did you mean train.lr or server.lr?"),
        ("round=3", "Did you mean rounds?"),
        ("algorithm=dito", "Did you mean ditto?"),
        ("data=MNIST", "Did you mean mnist?"),
        ("algorithm.lamb=1", "Did you mean algorithm.lam?"),
        ("algorithm.lam=autoo", "Did you mean auto?"),
        ("algorithm.lam=-1", "greater than or equal to 0"),
        ("train.optimizer=adamw", "Did you mean adam?"),
        ("train.lr=nan", "train.lr=nan is not allowed"),
        ("rounds=2.5", "rounds=2.5 is not allowed: it should be a valid integer"),
        ("rounds=", "rounds needs a value"),
        ("rounds", "is not KEY=VALUE"),
        ("train=fast", "train is a section"),
        ("partition=file", "partition.path needs a value"),
        ("split.val=0.8", "leave no training rows"),
        # Each of these would have no effect.
        ("partition=iid partition.alpha=1", "choose partition=dirichlet or quantity"),
        ("algorithm=fedavg algorithm.lam=1", "choose algorithm=ditto"),
        ("algorithm.lam=1 algorithm.lam_grid=[1,2]", "only with algorithm.lam=auto"),
        ("algorithm=local aggregator.cap=5", "sends no model"),
        ("train.epochs=2 train.steps=5", "Give only one"),
        ("train.optimizer=adam train.momentum=0.9", "SGD only"),
    ],
)
def test_a_mistake_is_named_with_its_fix(overrides, message):
    with pytest.raises(UserError) as caught:
        config(*overrides.split())
    assert message in str(caught.value)


def test_values_take_the_type_of_their_key():
    got = config("+algorithm.lam=1e-2", "baseline=false", "model.hidden=[8, 4]", "split.group=007")
    assert (got.algorithm.lam, got.baseline, got.model.hidden) == (0.01, False, [8, 4])
    assert got.split.group == "007"


@pytest.mark.parametrize(
    "text", ["Größe", "weight (kg)", "a=b", "${x}", "1e3", "true", "[x]", "it's"]
)
def test_text_stays_as_typed(text):
    assert config(f"split.group={text}").split.group == text


def test_paths_are_absolute_and_may_hold_odd_characters():
    assert config("out=~/lr=0.1").out == str(Path.home() / "lr=0.1")
    assert config("out=~no such user").out == str(Path.cwd() / "~no such user")


def test_a_data_set_brings_defaults_that_the_user_can_override():
    femnist = config("data=femnist", "algorithm=ditto")
    assert (femnist.model.name, femnist.partition.name, femnist.train.batch_size) == (
        "cnn",
        "natural",
        10,
    )
    assert femnist.algorithm.lam_grid == [0, 1, 10]
    assert config("data=femnist", "algorithm.lam=2").algorithm.lam == 2
    assert config("data=femnist", "algorithm=fedavg").algorithm.settings == {"last_pass": 0}
    changed = config("model=linear", "train.batch_size=3", "data=femnist", "partition=iid")
    assert (changed.model.name, changed.partition.name, changed.train.batch_size) == (
        "linear",
        "iid",
        3,
    )


def test_the_general_defaults_are_not_those_of_a_data_set():
    assert (general_default("train")["lr"], config("data=digits").train.lr) == (0.05, 0.1)
    assert general_default("aggregator")["name"] == "mean"
    assert general_default("clients_per_round") is None


def test_a_stored_configuration_comes_back_equal():
    first = config("algorithm.lam=2", "partition=classes")
    assert from_stored(first.model_dump(mode="json")) == first


def test_a_caller_that_uses_hydra_keeps_its_own(tmp_path):
    (tmp_path / "mine.yaml").write_text("answer: 42")
    with initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert config("rounds=7").rounds == 7
        assert hydra_compose("mine").answer == 42


def test_a_file_is_overridden_by_arguments_and_a_runs_own_file_repeats_it(train, tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("\ufeffseed: 4\nalgorithm: {name: ditto, lam: 2}\ntrain:\n  lr: 1e-2\n")
    first = train("algorithm=fedavg", config=file, partition={"name": "iid", "clients": 3})
    assert (first.config.seed, first.config.train.lr, first.config.algorithm.name) == (
        4,
        0.01,
        "fedavg",
    )
    again = sarto.run(config=first.path / "config.yaml", out=tmp_path / "again", progress=False)
    assert again.results["clients"] == first.results["clients"]


@pytest.mark.parametrize(("arguments", "status"), [(["--help"], 0), (["run", "train.lrr=1"], 2)])
def test_help_and_mistakes_import_nothing_slow(arguments, status, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "sarto", *arguments]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == status
    assert "typer" in imported
    assert not imported & {"torch", "flwr", "pandas", "sklearn"}
    assert status or not imported & {"hydra", "pydantic"}
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())
