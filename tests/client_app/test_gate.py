"""What the gate knows of each reply, and what it does with what it does not know."""

import subprocess
import sys

import pytest

from client_app.gate.declarations import HEADERS, Reply, header_releases
from sarto_core.errors import UserError
from sarto_core.protocol.messages import TrainResult
from sarto_core.releases import Kind


@pytest.mark.parametrize("header", HEADERS)
def test_every_field_of_a_reply_is_declared(header):
    assert {f.serialization_alias or name for name, f in header.model_fields.items()} <= HEADERS[
        header
    ].keys()


def test_a_release_has_its_kinds_and_the_rows_behind_it():
    reply = Reply(TrainResult(state_version=1, loss=0.5), rows={"train": 90, "used": 70})
    releases = {release.path[-1]: release for release in header_releases(reply)}
    assert (releases["loss"].kinds, releases["loss"].rows) == ({Kind.SCORES, Kind.DIAGNOSTICS}, 70)
    assert (releases["declined"].kinds, releases["declined"].rows) == ({Kind.CONTROL}, None)


def test_a_header_that_is_not_declared_is_refused():
    class Longer(TrainResult):
        first_row: str = "Ann, 54"

    with pytest.raises(UserError, match="does not know Longer"):
        list(header_releases(Reply(Longer(state_version=1))))


def test_the_gate_the_tasks_and_the_messages_load_no_torch():
    code = (
        "import sys, client_app.gate, sarto_core.learners, sarto_core.protocol.sums\n"
        "from sarto_core.tasks import all_tasks\n"
        "all_tasks(); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
