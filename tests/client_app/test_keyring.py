"""What a client does when the server repeats a message of a masked sum, or lies in one."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from client_app.gate.keyring import Keyring
from client_app.study.peers import meet, peers_met, read_peers
from sarto_core.bundle import Bundle
from sarto_core.errors import UserError
from sarto_core.masking import ring
from sarto_core.masking.groups import Group
from sarto_core.masking.keys import Identity
from sarto_core.masking.messages import Invitation, KeyRequest, Opening
from sarto_core.masking.packing import Precision, from_vectors, zero_vectors
from sarto_core.protocol.messages import Contribution, Question
from strategies.runtime.key_exchange import MaskedSum, SharedKeys

NAMES = list("abcde")
QUESTION = Question("round 1", "round 1, version 1")


def term(value):
    return Bundle({"g": {"x": np.full(4, value, np.float32)}})


class Server:
    """Takes the protocol's steps one by one. Each client is made anew for each, as after a restart."""

    def __init__(self, folder, group="0", **options):
        self.folder, self.options = folder, options
        self.keys = SharedKeys(Group(id=group * 32, members=NAMES))
        self.keys.replies = {name: self.invite(name) for name in NAMES}

    def client(self, name):
        folder = self.folder / name
        return replace(Keyring(name, Identity.of(folder), folder), **self.options.get(name, {}))

    def invite(self, name):
        others = {n: self.client(n).identity.public for n in NAMES if n != name}
        request = KeyRequest(invitation=Invitation(group=self.keys.group, identities=others))
        return self.client(name).answer(request, can_send=True)

    def masked(self, name, value, question=QUESTION, **changes):
        masking = self.keys.masking(name, Precision.USUAL, []).model_copy(update=changes)
        return self.client(name).mask(masking, question, Contribution(), term(value))

    def open(self, name, survivors, signatures):
        opening = Opening(
            group=self.keys.group.id, survivors=list(survivors), signatures=signatures
        )
        return self.client(name).answer(KeyRequest(opening=opening), can_send=True)

    def sum(self, survivors, **questions):
        """Client a sends 1, b sends 2, and so on."""
        vectors = zero_vectors(term(0), Precision.USUAL)
        for name in survivors:
            _, sent = self.masked(name, NAMES.index(name) + 1, questions.get(name, QUESTION))
            for total, vector in zip(vectors, sent.tensors["masked"].values(), strict=True):
                ring.add(total, vector)
        signed = {name: self.open(name, survivors, None).signature for name in survivors}
        replies = {name: self.open(name, survivors, signed) for name in survivors}
        assert MaskedSum(self.keys, list(survivors), vectors, QUESTION.whole).unmask(replies)
        total = from_vectors(vectors, term(0), Precision.USUAL, len(survivors))
        return total and total.tensors["g"]["x"].tolist()


@pytest.mark.parametrize(("survivors", "total"), [("abcde", 15), ("abde", 12), ("bcd", 9)])
def test_the_sum_is_that_of_the_survivors(tmp_path, survivors, total):
    assert Server(tmp_path).sum(survivors) == [total] * 4


def test_a_repeated_message_gets_the_same_reply(tmp_path):
    server = Server(tmp_path)
    assert server.invite("a") == server.keys.replies["a"]
    assert server.masked("a", 1)[1].to_bytes() == server.masked("a", 1)[1].to_bytes()
    assert server.sum("abc") == server.sum("abc") == [6] * 4


def test_a_mask_is_never_used_for_anything_else(tmp_path):
    server = Server(tmp_path)
    server.masked("a", 1)
    fewer = {name: server.keys.replies[name].offer for name in "bc"}
    for again in (
        partial(server.masked, "a", 2),
        partial(server.masked, "a", 1, Question("round 2", "round 2")),
        partial(server.masked, "a", 1, offers=fewer),
    ):
        with pytest.raises(UserError, match="never used twice"):
            again()


def test_a_sum_is_opened_over_one_set_even_under_new_keys(tmp_path):
    server = Server(tmp_path)
    server.sum("abcd")
    with pytest.raises(UserError, match="over other clients"):
        server.open("a", "abc", None)
    resumed = Server(tmp_path, group="1")
    assert resumed.masked("a", 1)[0].opened == list("abcd")
    with pytest.raises(UserError, match="over other clients"):
        resumed.sum("abcde")
    assert Server(tmp_path, group="2").sum("abcd") == [10] * 4


def test_no_share_of_a_key_leaves_until_a_majority_has_signed_the_same_list(tmp_path):
    server = Server(tmp_path)
    for name in NAMES:
        server.masked(name, 1)
    told = {"a": "abc", "b": "abc", "c": "bcd"}
    signed = {
        name: server.open(name, survivors, None).signature for name, survivors in told.items()
    }
    for signatures in ({}, signed):
        with pytest.raises(UserError, match="too few clients have signed"):
            server.open("a", "abc", signatures)


@pytest.mark.parametrize("survivors", ["a", "ab", "bcd", "abcz"])
def test_it_opens_no_sum_that_is_too_small_or_not_its_own(tmp_path, survivors):
    server = Server(tmp_path)
    server.masked("a", 1)
    with pytest.raises(UserError, match="not in, or that too few are in"):
        server.open("a", survivors, {})


def test_a_site_may_ask_for_more_clients_than_the_threshold(tmp_path):
    with pytest.raises(UserError, match="under 4 clients, and this has 3"):
        Server(tmp_path, a={"fewest": 4}).sum("abc")
    # Nor can three others open its term for a server that ignores this.
    server = Server(tmp_path / "again", a={"fewest": 5})
    for name in "abcd":
        server.masked(name, 1)
    signed = {name: server.open(name, "abcd", None).signature for name in "bcd"}
    replies = {name: server.open(name, "abcd", signed) for name in "bcd"}
    vectors = zero_vectors(term(0), Precision.USUAL)
    assert not MaskedSum(server.keys, list("abcd"), vectors, QUESTION.whole).unmask(replies)
    assert sorted(server.keys.willing("abcd")) == list("bcd")


def test_masks_do_not_cancel_if_one_client_was_asked_something_else(tmp_path):
    assert Server(tmp_path).sum("abcde", a=Question("other model", "other model")) is None


def test_keys_that_the_server_has_replaced_or_held_back_are_refused(tmp_path):
    server = Server(tmp_path)
    offers = server.keys.masking("a", Precision.USUAL, []).offers
    forged = offers["b"].model_copy(update={"key": offers["c"].key})
    with pytest.raises(UserError, match="given for b are not that client's"):
        server.masked("a", 1, offers=offers | {"b": forged})
    with pytest.raises(UserError, match="too few clients to mask with"):
        server.masked("a", 1, offers={"b": offers["b"]})


@pytest.mark.parametrize(("value", "reason"), [(np.nan, "not finite"), (1e30, "too large")])
def test_a_term_is_checked_before_it_is_masked(tmp_path, value, reason):
    header, sent = Server(tmp_path).masked("a", value)
    assert reason in header.declined
    assert not sent.tensors


def test_a_site_sees_its_peers_and_with_pins_masks_with_no_others(tmp_path):
    Server(tmp_path, a={"trust": partial(meet, tmp_path, None)})
    pinned = peers_met(tmp_path)
    assert pinned == {name: Identity.of(tmp_path / name).public.fingerprint for name in "bcde"}
    options = {"a": {"trust": partial(meet, tmp_path, pinned)}}
    assert Server(tmp_path, "1", **options).sum("abcde") == [15] * 4
    (tmp_path / "c" / "identity.key").unlink()
    reply = Server(tmp_path, "2", **options).keys.replies["a"]
    assert reply.offer is None
    assert "does not list c with the identity" in reply.objection


def test_a_file_of_peers_is_read_as_people_save_it(tmp_path):
    file = tmp_path / "peers.txt"
    file.write_bytes(f"\ufeff# checked\r\n\r\n {'AB' * 16}\tSt Mary's \r\n".encode())
    assert read_peers(file) == {"St Mary's": "ab" * 16}
    file.write_text(f"north {'ab' * 16}")
    with pytest.raises(UserError, match="line 1: write a client's fingerprint and then its name"):
        read_peers(file)
