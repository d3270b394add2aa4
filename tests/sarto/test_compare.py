import csv
import shutil
import signal
import statistics
import subprocess

import pytest

import sarto
from sarto.experiments.ranking import Row
from sarto.experiments.scheduler import plan
from sarto.experiments.sweeps import read_sweep
from sarto.experiments.tables import as_csv, as_latex, as_records
from sarto.experiments.trials import expand
from tests.processes import ROOT, SARTO, digests, environment, sarto_command, wait_until

SMALL = "data.limit=300", "partition.clients=3", "rounds=3", "device=cpu", "threads=1"


def cells(*overrides, file=None, tune=(), show=(), **values):
    return expand(read_sweep(overrides, values, file), tune, show)


def labels(found):
    return [(cell.scenario, cell.method, cell.setting) for cell in found]


def test_a_setting_goes_only_to_the_methods_that_have_it():
    assert labels(
        cells("algorithm=local,ditto", "algorithm.lam=0.1,auto", "aggregator=mean,median")
    ) == [
        ("", "local", ""),
        ("", "ditto aggregator=mean", "algorithm.lam=0.1"),
        ("", "ditto aggregator=median", "algorithm.lam=0.1"),
        ("", "ditto aggregator=mean", "algorithm.lam=auto"),
        ("", "ditto aggregator=median", "algorithm.lam=auto"),
    ]
    assert [
        cell.scenario for cell in cells("partition=iid,dirichlet", "partition.alpha=0.1,1")
    ] == [
        "partition=iid",
        "partition=dirichlet partition.alpha=0.1",
        "partition=dirichlet partition.alpha=1",
    ]


def test_show_and_tune_move_a_key():
    swept = "algorithm.lam=1,2", "model.hidden=[8],[8,4]"
    found = cells(*swept, show=["algorithm.lam"], tune=["model.hidden"])
    assert labels(found)[1] == ("", "ditto algorithm.lam=1", "model.hidden=[8,4]")
    assert found[1].config.model.hidden == [8, 4]


def test_hydras_functions_and_python_lists_sweep():
    found = cells("seed=range(1,3)", "algorithm=glob(loc*)", train={"lr": [0.1, 0.2]})
    assert [(c.config.seed, c.method, c.config.train.lr) for c in found] == [
        (seed, "local", lr) for seed in (1, 2) for lr in (0.1, 0.2)
    ]


def test_a_file_gives_each_method_its_own_grid(tmp_path):
    (tmp_path / "bench.yaml").write_text(
        "rounds: 7\nscenarios:\n  Even: {partition: iid}\n"
        "methods:\n  Mine: {algorithm: {name: ditto, lam: [1, 2]}}\n  Plain: {algorithm: fedavg}\n"
    )
    found = cells("rounds=2", file=tmp_path / "bench.yaml")
    assert labels(found) == [
        ("Even", "Mine", "algorithm.lam=1"),
        ("Even", "Mine", "algorithm.lam=2"),
        ("Even", "Plain", ""),
    ]
    assert {cell.config.rounds for cell in found} == {2}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("algorithm=local,fedavg algorithm.lam=1,2", "not a setting of algorithm=local"),
        ("algorithm=ditto,dito", "Did you mean ditto"),
        ("train.lr=0.1,fast", "train.lr=fast"),
        ("preset=pfllib train.lr=0.1,0.2", "split.val=0 leaves none"),
        ("seed=range(0,1000000000)", "the limit is 10,000"),
        ("seed=range(a)", "Try range"),
    ],
)
def test_a_wrong_sweep_is_refused_before_anything_runs(overrides, message):
    with pytest.raises(sarto.UserError, match=message):
        cells(*overrides.split())


def test_a_cell_is_reused_only_with_the_same_config_data_and_source(tmp_path):
    mine = shutil.copytree(ROOT / "examples" / "fedproto", tmp_path / "mine")
    parts, method = tmp_path / "parts.csv", mine / "fedproto.py"
    parts.write_text("index,client,split\n0,a,train\n1,a,test\n")
    method.write_text(method.read_text() + "from constants import SCALE\n")
    (mine / "constants.py").write_text("SCALE = 1")

    def folders(*more):
        swept = (
            f"algorithm=fedavg,{mine}/fedproto.yaml",
            "partition=file",
            f"partition.path={parts}",
        )
        return [job.folder.path for job in plan(cells(*swept, *more), tmp_path)]

    first = folders()
    assert folders("engine.workers=1") == first
    assert not set(folders("train.lr=0.3")) & set(first)
    (mine / "constants.py").write_text("SCALE = 2")
    edited = folders()
    assert [a == b for a, b in zip(first, edited, strict=True)] == [True, False]
    parts.write_text("index,client,split\n2,a,train\n1,a,test\n")
    assert not set(folders()) & set(edited)


def test_a_name_stays_text_in_latex_and_in_a_spreadsheet():
    rows = [Row("50% & more", r"=\input{x}_1", "", "accuracy", 2, 0.9, 0.012)]
    assert r"=\textbackslash{}input\{x\}\_1 & 90.0 $\pm$ 1.2 &" in as_latex(rows)
    assert r"50\% \& more" in as_latex(rows)
    assert r"'=\input{x}_1" in as_csv(as_records(rows))


@pytest.mark.slow
def test_a_sweep_picks_on_validation_rows_goes_past_failures_and_is_not_run_twice(train, tmp_path):
    swept = (
        *SMALL,
        "algorithm=fedavg,ditto",
        "train.lr=0.001,0.2,1e9",
        "seed=0,1",
        f"out={tmp_path}/c",
    )
    done = sarto.compare(*swept, jobs=2, progress=False)
    assert len(done.failed) == 4
    assert all("diverged" in why for why in done.failed.values())
    table = done.table().set_index("method")
    assert table["setting"].tolist() == ["train.lr=0.2"] * 3
    assert table["federated"].iloc[0] >= table["federated"].iloc[1]
    alone = [
        train(*SMALL, "algorithm=ditto", "train.lr=0.2", f"seed={seed}").results for seed in (0, 1)
    ]
    for method, role in (("ditto", "federated"), ("fedavg", "global"), ("alone", "alone")):
        means = [results["summary"][role]["accuracy"]["mean"] for results in alone]
        expected = statistics.fmean(means), statistics.stdev(means)
        assert table.loc[method, ["federated", "federated_spread"]].tolist() == pytest.approx(
            expected
        )
    tests = [client["test"] for results in alone for client in results["clients"].values()]
    worse = [scores["global"]["accuracy"] < scores["alone"]["accuracy"] for scores in tests]
    assert table.loc["fedavg", "worse_than_alone"] == pytest.approx(statistics.fmean(worse))
    assert table.loc["fedavg", "bytes"] == 2 * alone[0]["traffic"]["up_bytes"]
    # One file for each rate and seed, which both algorithms' cells link to.
    assert (
        len({file.stat().st_ino for file in done.path.glob("cells/*/clients/0/alone.safetensors")})
        == 4
    )
    assert "Validation accuracy of the federated models" in (done.path / "report.html").read_text()

    written = {
        name: run.path.joinpath("results.json").stat().st_mtime_ns
        for name, run in done.runs.items()
    }
    again = sarto_command("compare", *swept)
    assert again.returncode == 1
    assert "8 finished before, 4 to run" in again.stderr
    assert again.stdout.startswith(str(done))
    assert written == {
        n: run.path.joinpath("results.json").stat().st_mtime_ns for n, run in done.runs.items()
    }
    with (done.path / "cells.csv").open() as file:
        assert sum(bool(cell["failure"]) for cell in csv.DictReader(file)) == 4


@pytest.mark.slow
def test_a_killed_comparison_resumes(train, tmp_path):
    swept = *SMALL, "rounds=20", "algorithm=ditto,local", f"out={tmp_path}/c"
    with subprocess.Popen([*SARTO, "compare", *swept], env=environment()) as process:
        wait_until(lambda: list(tmp_path.glob("c/cells/*/history.jsonl")), "a round")
        process.send_signal(signal.SIGKILL)
    resumed = sarto.compare(*swept, progress=False).runs["ditto, seed=0"]
    assert digests(resumed.results) == digests(
        train(*SMALL, "algorithm=ditto", "rounds=20").results
    )


def test_a_written_partition_gives_the_same_run(train, tmp_path):
    from sarto.experiments.partitions import write_partition

    first = train(*SMALL)
    assert write_partition(first.path, tmp_path / "parts.csv.gz") == 300
    again = train("partition=file", f"partition.path={tmp_path}/parts.csv.gz")
    assert again.results["clients"] == first.results["clients"]
    with pytest.raises(sarto.UserError, match="never overwritten"):
        write_partition(first.path, tmp_path / "parts.csv.gz")


def test_the_pfllib_preset(train):
    run = train("preset=pfllib", "partition=iid", "partition.clients=2", "data.limit=200")
    assert run.results["clients"]["0"]["rows"] == {"train": 75, "val": 0, "test": 25}
    assert (run.config.train.lr, run.config.train.batch_size) == (0.005, 10)
    assert {client["chosen"] for client in run.results["clients"].values()} == {"federated"}


def test_tensorboard_reads_the_history(train):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    from sarto.monitor.tensorboard import write_events

    run = train(*SMALL)
    read = events.EventAccumulator(str(write_events(run.path, follow=True))).Reload()
    points = [(event.step, event.value) for event in read.Scalars("val/federated/accuracy")]
    assert points == [
        (r["round"], pytest.approx(r["val"]["federated"]["accuracy"])) for r in run.history
    ]


@pytest.mark.slow
def test_cells_that_differ_in_their_last_pass_share_their_rounds(train, tmp_path):
    swept = *SMALL, "algorithm=dapa", "algorithm.epsilon=null", "baseline=false"
    done = sarto.compare(*swept, "algorithm.last_pass=0,2", out=tmp_path / "c", progress=False)
    first, second = done.runs.values()
    assert first.history == second.history  # with the seconds that each round took
    assert digests(second.results) == digests(train(*swept, "algorithm.last_pass=2").results)
    assert digests(second.results) != digests(first.results)


@pytest.mark.slow
def test_a_lead_is_the_mean_of_paired_differences_with_its_standard_error(tmp_path):
    sweep = "algorithm=local,fedavg", "seed=0,1", "rounds=1", "partition.clients=3"
    options = {"out": str(tmp_path), "baseline": False, "progress": False, "jobs": 1}
    with pytest.raises(sarto.UserError, match=r"against: locl is not.*local"):
        sarto.compare(*sweep, against="locl", **options)
    done = sarto.compare(*sweep, against="local", **options)
    scores = {cell: run.table().federated.mean() for cell, run in done.runs.items()}
    a, b = (scores[f"fedavg, seed={seed}"] - scores[f"local, seed={seed}"] for seed in (0, 1))
    leads = {row.method: (row.lead, row.lead_error) for row in done.rows}
    assert leads["fedavg"] == pytest.approx(((a + b) / 2, abs(a - b) / 2))
    assert leads["local"] == (None, None)
    assert f"{50 * (a + b):+.1f} ± {50 * abs(a - b):.1f}" in str(done)
