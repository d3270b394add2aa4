import json

import pytest
from rich.console import Console

from sarto.flower import grid
from sarto.monitor.summary import print_results
from sarto_core.evaluation.results import ClientResult, FinalEvaluation, Gain
from sarto_core.protocol.messages import MessageType, pack, read_header
from sarto_core.report import SECTIONS, write_client_report
from sarto_core.runs.folder import RunFolder

SMALL = ("rounds=1", "data.limit=400", "partition=iid", "model=linear", "algorithm=fedavg")
MALFORMED = [
    {"test": {"final": {"accuracy": 7.0}}},
    {"test": {"final": {"loss": 1e308}}},
    {"test": {"final": {"<b>": 0.5}}},
    {"chosen": "final"},
    {"digest": "<script>"},
    {"gain": Gain.model_construct(value=0.1, low=0.2, high=0.3)},
    {"gain": Gain.model_construct(value=0.1, low=0.0, high=None)},
]
SPARSE = [
    {"test": {}, "val": {}, "digest": None},
    {"test": {"alone": {}}, "gain": None},
    {"test": {"final": {"rmse": 1e140}, "alone": {"loss": 1e140}}},
    {"gain": Gain(value=1e140, low=-1e140, high=1e140)},
    {},
]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_no_verdict_of_one_client_breaks_the_results_or_the_report(train, monkeypatch, capsys):
    changes, answer = MALFORMED + SPARSE, grid.answer

    def altered(message, context):
        reply, context = answer(message, context)
        if message.metadata.message_type == MessageType.FINAL_EVALUATION:
            honest = read_header(reply.content, FinalEvaluation)
            change = changes[context.node_config["partition-id"]]
            reply.content = pack(FinalEvaluation.model_construct(**dict(honest) | change))
        return reply, context

    monkeypatch.setattr(grid, "answer", altered)
    run = train(*SMALL, f"partition.clients={len(changes)}", "quorum=0.3")
    assert list(run.results["skipped"]) == [str(number) for number in range(len(MALFORMED))]
    assert all("malformed" in why for why in run.results["skipped"].values())
    assert len(run.table()) == len(SPARSE)
    assert "No result from 6: sent a malformed" in (run.path / "report.html").read_text()
    print_results(run.results, Console(width=80))
    assert "reported no scores" in capsys.readouterr().out


def test_the_report_is_there_before_the_results_say_finished(train, monkeypatch):
    seen, write = {}, RunFolder.write_results

    def watched(folder, results):
        seen[results["status"]] = (folder.path / "report.html").exists()
        write(folder, results)

    monkeypatch.setattr(RunFolder, "write_results", watched)
    train(*SMALL, "partition.clients=2")
    assert seen == {"running": False, "finished": True}


def test_a_failure_to_draw_loses_no_results(train, monkeypatch):
    monkeypatch.setattr("sarto_core.report.SECTIONS", (*SECTIONS, lambda facts: 1 / 0))
    run = train(*SMALL, "partition.clients=2")
    assert len(json.loads((run.path / "results.json").read_text())["clients"]) == 2
    assert "Try again with: sarto report" in (run.path / "run.log").read_text()
    assert not (run.path / "report.html").exists()


def test_attackers_are_marked_and_left_out_of_the_verdict(train, capsys):
    attack = ("attack=sign_flip", "attack.fraction=0.15", "aggregator=multi_krum", "aggregator.f=1")
    run = train(*SMALL, "partition.clients=7", *attack)
    honest = [client for client in run.results["clients"].values() if client["honest"]]
    assert len(honest) == 6
    mean = sum(client["test"]["final"]["accuracy"] for client in honest) / 6
    assert run.results["summary"]["final"]["accuracy"]["mean"] == pytest.approx(mean)
    assert "Simulated attackers are on top: 1 of 1 appear" in (run.path / "report.html").read_text()
    print_results(run.results, Console())
    assert capsys.readouterr().out.count("attacker") == 1


@pytest.mark.slow
def test_under_privacy_epsilon_is_reported_and_the_rest_stays_at_the_client(train, capsys):
    run = train(*SMALL, "partition.clients=2", "privacy=dp_sgd", "privacy.epsilon=4")
    sent, folder = run.results["clients"]["0"], RunFolder(run.path).client("0")
    assert (sent["digest"], sent["threshold"], sent["calibration"]) == (None, None, [])
    assert ClientResult.load(folder).evaluation.calibration
    assert 3.8 < sent["privacy"]["epsilon"] <= run.results["details"]["privacy"]["epsilon"] <= 4
    print_results(run.results, Console())
    pages = (run.path / "report.html", write_client_report(folder))
    for text in (capsys.readouterr().out, *(page.read_text() for page in pages)):
        assert "ε covers each training row" in text
