"""The page that stands in for the report while a run goes on."""

import pytest
from bs4 import BeautifulSoup

import sarto
from sarto_core.errors import RunError
from sarto_core.report.progress import Standing, State, progress_page
from server_app.rounds import Rounds
from tests.toys import settings


def read(page):
    soup = BeautifulSoup(page, "html.parser")
    return " ".join(soup.main.get_text(" ").split()), bool(soup.select("meta[http-equiv=refresh]"))


def history(*seconds):
    scores = {"federated": {"accuracy": 0.5, "loss": 1.0}}
    return [
        {"round": number, "seconds": took, "val": scores, "loss": 1.0, "converged": False}
        for number, took in enumerate(seconds, 1)
    ]


def test_it_shows_the_time_left_the_curves_and_first_those_who_need_a_look():
    standings = {f"site {n}": Standing(State.ONLINE) for n in range(30)} | {
        "<b>x</b>": Standing(State.REFUSED, "Its <i>file</i> is wrong."),
        "slow": Standing(State.LATE),
    }
    text, reloads = read(
        progress_page(settings("rounds=50"), history(400, 90, 80), standings, None)
    )
    assert reloads
    assert "Round 4 of 50. About 1:10:30 left" in text  # 47 rounds at the median, of 90 s
    assert "30 online 1 late 1 refused" in text
    assert "Why <b>x</b> refused Its <i>file</i> is wrong. slow late site 0 online" in text
    assert "20 more are not listed" in text
    assert "Validation accuracy" in text


@pytest.mark.slow
def test_it_is_there_from_the_first_round_says_why_a_run_stopped_and_gives_way(train, monkeypatch):
    seen, run_round = {}, Rounds._run_round

    def watched(rounds, number):
        seen["file"] = rounds.folder.path / "report.html"
        seen[number] = read(seen["file"].read_text())
        if number in (3, 4):
            raise RunError("The power failed.")
        run_round(rounds, number)

    monkeypatch.setattr(Rounds, "_run_round", watched)
    with pytest.raises(RunError):
        train("baseline=false")
    assert "Starting." in seen[1][0] and seen[1][1]
    assert "Round 2 of 3." in seen[2][0] and "Learning curves" in seen[2][0]
    text, reloads = read(seen["file"].read_text())
    assert "stopped after 2 rounds. The power failed." in text and not reloads

    with monkeypatch.context() as mended:
        mended.setattr(Rounds, "_run_round", run_round)
        sarto.resume(seen["file"].parent, progress=False)
    finished = seen["file"].read_text()
    assert "What left the clients" in finished and not read(finished)[1]
    with pytest.raises(RunError):
        sarto.resume(seen["file"].parent, rounds=4, progress=False)
    assert seen["file"].read_text() == finished
