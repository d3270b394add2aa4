"""The arithmetic under secure aggregation, against Python's integers and fractions."""

from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import hypergeom

from sarto_core.bundle import Bundle
from sarto_core.masking import ring, shamir
from sarto_core.masking.groups import Group
from sarto_core.masking.keys import Identity
from sarto_core.masking.packing import Precision, from_vectors, to_vectors, zero_vectors

WORD = st.sampled_from([0, 1, 2**63, 2**64 - 1]) | st.integers(0, 2**64 - 1)
NUMBER = st.lists(WORD, min_size=3, max_size=3)


def whole(vector):
    return sum(int(word) << (64 * place) for place, word in enumerate(vector[:, 0]))


@given(NUMBER, NUMBER)
def test_words_carry_as_whole_numbers_do(first, second):
    a, b = (np.array(words, np.uint64)[:, None] for words in (first, second))
    assert whole(ring.negated(a)) == -whole(a) % 2**192
    expected = (whole(a) + whole(b)) % 2**192
    ring.add(a, b)
    assert whole(a) == expected


def test_a_mask_is_aes_256_of_a_counter_and_uses_all_of_its_seed():
    def mask(seed):
        ring.add_mask(vectors := [np.zeros((1, 2), np.uint64)], seed)
        return vectors[0].tobytes().hex()

    # The zero block under the zero key, as in NIST's known answers.
    assert mask(bytes(32)) == "dc95c078a2408989ad48a21492842087"
    assert len({mask(bytes(n) + b"\1" + bytes(31 - n)) for n in range(32)}) == 32


def summed(values, precision, dtype):
    terms = [Bundle({"g": {"x": np.array([value], dtype)}}) for value in values]
    total = zero_vectors(terms[0], precision)
    for term in terms:
        if (vectors := to_vectors(term, precision, len(terms))) is None:
            return None
        for into, vector in zip(total, vectors, strict=True):
            ring.add(into, vector)
    return from_vectors(total, terms[0], precision, len(terms)).tensors["g"]["x"].item()


@pytest.mark.parametrize(
    ("precision", "dtype", "largest", "error"),
    [
        (Precision.USUAL, np.float32, 2.0**18, 2.0**-41),
        (Precision.USUAL, np.float64, 2.0**57, 2.0**-64),
        (Precision.WIDE, np.float32, 2.0**65, 2.0**-56),
        (Precision.ANY_UNIT, np.float64, 1e220, 1e-200),
    ],
)
@given(st.lists(st.floats(-1, 1, width=32), min_size=2, max_size=7), st.integers(0, 80))
def test_a_sum_is_exact_to_the_last_place(precision, dtype, largest, error, shares, halvings):
    values = [float(dtype(share * largest / 2**halvings)) for share in shares]
    exact = float(sum(map(Fraction, values)))
    assert summed(values, precision, dtype) == pytest.approx(exact, rel=1e-15, abs=7 * error)


@given(st.floats(0, 2.0**100, width=32), st.integers(2, 9), st.sampled_from([1, -1]))
def test_a_sum_is_right_or_refused_and_never_wraps(size, clients, sign):
    total = summed([sign * size] * clients, Precision.USUAL, np.float32)
    assert total is None or total == pytest.approx(sign * size * clients, abs=1e-11)
    assert total is not None or size > 2**17


def test_a_sum_that_is_still_masked_is_known():
    terms = Bundle({"g": {"x": np.ones(3, np.float32)}})
    ring.add_mask(vectors := to_vectors(terms, Precision.USUAL, 1), bytes(32))
    assert from_vectors(vectors, terms, Precision.USUAL, 1) is None


def test_any_three_of_five_shares_give_the_secret_and_no_two_do():
    assert shamir.combine({1: 6, 2: 11, 3: 18}) == 3  # x² + 2x + 3
    shares = shamir.split(secret := shamir.new_secret(), range(1, 6), 3)
    for count in (2, 3):
        found = {shamir.combine(dict(some)) for some in combinations(shares.items(), count)}
        assert (found == {secret}) if count == 3 else (secret not in found)


@pytest.mark.parametrize(("clients", "holders"), [(3, 3), (90, 90), (1000, 141)])
def test_neighbours_are_mutual_and_a_threshold_is_a_majority(clients, holders):
    group = Group(id="0" * 32, members=list(map(str, range(clients))))
    assert len(set(group.holders("0"))) == holders < 2 * group.threshold
    assert all("0" in group.holders(other) for other in group.holders("0"))


def test_1000_clients_can_lose_300():
    threshold = Group(id="0" * 32, members=list(map(str, range(1000)))).threshold
    assert 1000 * hypergeom.cdf(threshold - 1, 999, 699, 140) < 1e-4


def test_a_sealed_message_opens_for_its_receiver_sender_and_purpose_only(tmp_path):
    a, b, c = (Identity.of(tmp_path / name) for name in "abc")
    sealed = a.seal(b"share", b.public, "this sum")
    assert Identity.of(tmp_path / "b").unseal(sealed, a.public, "this sum") == b"share"
    assert c.unseal(sealed, a.public, "this sum") is None
    assert a.unseal(sealed, b.public, "this sum") is None
    assert b.unseal(sealed, a.public, "another sum") is None
    assert (tmp_path / "a" / "identity.key").stat().st_mode & 0o077 == 0
