import logging

import pytest

from sarto.monitor.progress import show_progress
from sarto_core.errors import RunError, UserError, WorkerLost
from sarto_core.runs.events import EventReader, Notice
from sarto_core.runs.folder import RunFolder

log = logging.getLogger("sarto")


def test_progress_shows_this_starts_rounds_and_notices_in_order(tmp_path, capsys):
    folder = RunFolder(tmp_path)
    folder.append_history({"round": 1, "val": {}})
    with show_progress(folder, 3, shown=True), folder.logged():
        log.info("Resuming")
        log.debug("A client raised:\n2026-01-01\tWARNING\tnot an event")
        folder.append_history({"round": 2, "val": {"federated": {"loss": 1.0, "auroc": 0.75}}})
        log.warning("two\nlines")
        folder.append_history({"round": 3, "val": {}})
    assert capsys.readouterr().err.splitlines() == [
        "Resuming",
        "Round 2/3, validation auroc 0.750",
        r"Warning: two\nlines",
        "Round 3/3, validation auroc 0.750",
    ]
    assert "not an event" in folder.log_file.read_text()


def test_a_reader_skips_a_line_that_a_crash_tore_and_waits_for_one_being_written(tmp_path):
    file, notice = tmp_path / "events.jsonl", Notice(text="hello", warning=False)
    file.write_text('{"kind": "rou')
    reader, line = EventReader(file), notice.model_dump_json() + "\n"
    for part, expected in (line[:9], []), (line[9:], [notice]), ("", []):
        with file.open("a") as events:
            events.write(part)
        assert reader.new_events() == expected


@pytest.mark.parametrize(
    ("raised", "kind", "message"),
    [
        (UserError("no column y"), UserError, "no column y"),
        (WorkerLost("gone"), WorkerLost, "gone"),
        (RunError("A Ray worker was lost"), RunError, "A Ray worker was lost"),
        (KeyError("x"), RunError, "KeyError: 'x'"),
    ],
)
def test_a_failure_keeps_its_type_across_processes(raised, kind, message, tmp_path):
    RunFolder(tmp_path).write_failure({}, raised)
    with pytest.raises(kind) as caught:
        RunFolder(tmp_path).raise_failure()
    assert (caught.type, str(caught.value)) == (kind, message)
