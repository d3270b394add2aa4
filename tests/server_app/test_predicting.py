"""What the user is told when a site cannot help with a prediction."""

import pytest
from flwr.app import Error, Message, RecordDict

from sarto.flower.grid import claim_task_identity
from sarto_core.bundle import Bundle
from sarto_core.errors import RunError, UserError
from sarto_core.protocol.messages import (
    Query,
    Setup,
    pack,
    pack_refusal,
)
from server_app import predicting
from tests.toys import settings


@pytest.mark.parametrize(
    ("content", "kind", "said"),
    [
        (None, RunError, "it did not answer. Start `sarto join` there."),
        (Error(0, "Traceback\nKeyError"), RunError, "it failed: KeyError"),
        (pack_refusal(UserError("No such file.")), UserError, "No such file."),
        (RecordDict(), RunError, "it sent a malformed header"),
    ],
)
def test_a_site_that_gives_no_answer_is_named_with_the_cause(content, kind, said, monkeypatch):
    def exchange(grid, messages, deadline):
        contents = pack(Query(name="embed", file="today.csv")), content
        return [
            Message(answer, reply_to=message)
            for answer, message in zip(contents, messages, strict=True)
            if answer is not None
        ]

    claim_task_identity()
    monkeypatch.setattr("server_app.transport.exchange.exchange", exchange)
    setup = Setup(start="now", config=settings())
    nodes, sent = {"a": 10, "b": 11}, dict.fromkeys("ab", Bundle())
    answers = predicting._ask(None, setup, nodes, "today.csv", "embed", sent)
    assert answers["a"] == Bundle()
    assert type(answers["b"]) is kind
    assert str(answers["b"]).startswith(f"Client b: {said}")
