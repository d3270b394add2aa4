"""Compression: its two codecs by hand, and whole runs beside uncompressed ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sarto
from client_app.rounds.compression import Compressor
from sarto_core.bundle import Bundle, digest
from sarto_core.compression.codecs import compress, expand
from sarto_core.config import compose, parse_overrides
from sarto_core.config.compression import Quantize, TopK
from sarto_core.errors import UserError
from sarto_core.protocol.messages import Compressed, MalformedMessage
from sarto_core.runs.folder import RunFolder
from strategies.runtime.compression import Downlink, expanded
from tests.processes import digests

QUANTIZE, TOPK = Quantize(bits=2), TopK(name="topk", share=0.2)
both = pytest.mark.parametrize("codec", [QUANTIZE, TOPK], ids=lambda codec: codec.name)


def weights(seed, shape=(40, 64)):
    return np.random.default_rng(seed).standard_t(3, shape).astype(np.float32)


def test_two_bits_hold_four_even_levels_exactly():
    array = np.tile(np.float32([-3, -1, 1, 3]), 128) * np.repeat(np.float32([0.5, 8]), 256)
    data = compress(array, QUANTIZE)
    assert len(data) == 512 * 2 // 8 + 2 * 4
    assert np.allclose(expand(data, array.shape, QUANTIZE), array, rtol=1e-6)


def test_one_bit_gives_the_sign_times_the_mean_size():
    array = np.tile(np.float32([1, -3]), 128)
    assert np.allclose(expand(compress(array, one := Quantize(bits=1)), [256], one), [2, -2] * 128)


def test_topk_keeps_the_largest_and_of_equals_the_first():
    array, codec = np.float32([[1, -8, 2, 0.5], [-2, 0, 2, 1]]), TopK(name="topk", share=0.25)
    data = compress(array, codec)
    assert len(data) == (4 + 4) + (2 + 1)  # a step and 4 planes of values; 2 of places, and marks
    kept = expand(data, array.shape, codec)
    assert np.argwhere(kept).tolist() == [[0, 1], [0, 2]]
    assert np.allclose(kept[0, 1:3], [-8, 2], atol=0.6)


@given(st.integers(1, 8), st.integers(1, 700), st.integers(-30, 30), st.floats(0, 1))
def test_the_error_is_smaller_than_the_input_at_any_scale(bits, size, power, zeros):
    array = weights(size, size) * np.float32(10.0**power)
    array[: int(zeros * (size - 1))] = 0
    for codec in (Quantize(bits=bits), TOPK):
        error = expand(compress(array, codec), [size], codec).astype(float) - array
        assert np.linalg.norm(error) < np.linalg.norm(array.astype(float))


@both
def test_what_is_not_finite_does_not_come_out_finite(codec):
    array = weights(0)
    array[3, 3] = np.nan
    assert not np.isfinite(expand(compress(array, codec), array.shape, codec)).all()


@both
def test_malformed_updates_are_refused(codec):
    like = {"shared": {"w": weights(0)}}
    data = compress(weights(1), codec)
    wrong = [data[:-1], weights(1), data.astype(np.int8)] + [np.full_like(data, 255)] * (
        codec is TOPK
    )
    for tensor in wrong:
        with pytest.raises(MalformedMessage, match="shared/w"):
            expanded(Bundle({"shared": {"w": tensor}}), like, like, codec)


@both
def test_all_that_an_update_leaves_out_is_sent_later(codec):
    sent, state, arrived = Bundle({"shared": {"w": weights(0)}}), Bundle(), 0
    for number in range(150):
        compressor = Compressor(codec, Compressed(shapes={}, is_change=False), sent, state)
        assert not state.tensors
        update = weights(1) if number == 0 else 0 * weights(1)
        reply = compressor.compressed(Bundle({"shared": {"w": update}}), state)
        arrived += expanded(reply, sent.tensors, sent.tensors, codec).tensors["shared"]["w"]
    assert np.abs(arrived - weights(1)).max() < 0.01


@both
def test_all_clients_hold_the_servers_copy_also_after_missing_a_round(codec):
    downlink, names, accepted, sizes = Downlink(codec), list("abcd"), {}, []
    states = {name: Bundle() for name in names}
    for version, away in enumerate(["", "", "a", "", "bc", "", ""], 1):
        payload = Bundle({"shared": {"w": weights(version), "bias": weights(version, 40)}})
        forms, copy = downlink.forms(payload, names, accepted)
        downlink.copies = [(copy, dict.fromkeys(names, version))]
        sizes.append([forms[name].payload.tensors["shared"]["w"].nbytes for name in "ad"])
        for name in set(names) - set(away):
            client = Compressor(codec, forms[name].compressed, forms[name].payload, states[name])
            assert np.array_equal(client.sent.tensors["shared"]["w"], copy["shared/w"])
            assert np.array_equal(client.sent.tensors["shared"]["bias"], weights(version, 40))
            client.compressed(Bundle(), states[name])
            accepted[name] = version
    first, whole, change = [2600] * 2, 4 * 2560, 680 if codec is QUANTIZE else 264 + 128 + 144
    assert sizes == [first, *[[change] * 2] * 2, [whole, change], [change] * 2, first, [change] * 2]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["quantize", "topk"])
def test_a_tenth_of_the_bytes_train_as_good_a_model(train, name):
    settings = "rounds=20", "baseline=false", "eval_every=10"
    plain, small = train(*settings).results, train(*settings, f"compression={name}").results
    for way in ("up_bytes", "down_bytes"):
        assert small["traffic"][way] < plain["traffic"][way] / 10
    scores = [one["summary"]["global"]["accuracy"]["mean"] for one in (plain, small)]
    assert scores[1] > scores[0] - 0.02 > 0.9


@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one_and_ends_with_the_exact_model(train):
    settings = "algorithm=fedavg", "compression=topk", "train.schedule=constant", "baseline=false"
    whole, half = train(*settings, "rounds=4"), train(*settings, "rounds=2")
    resumed = sarto.resume(half.path, rounds=4, progress=False).results
    assert digests(resumed) == digests(whole.results)
    assert resumed["traffic"]["down_bytes"] == whole.results["traffic"]["down_bytes"]
    shared = Bundle.load(RunFolder(whole.path).checkpoint_file).tensors["shared"]
    assert set(digests(resumed).values()) == {digest(shared)}


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        "algorithm=fjord",
        "algorithm=fedper",
        "algorithm=ditto privacy=dp_sgd",
        "aggregator=median attack=nan",
        "clients_per_round=3",
        "algorithm=fedavg onboarding.batches=[6,4]",
    ],
)
def test_it_works_beside_other_settings(train, settings):
    plain, small = (
        train(*settings.split(), "baseline=false", f"compression={name}").results
        for name in ("none", "quantize")
    )
    assert small["traffic"]["up_bytes"] < plain["traffic"]["up_bytes"] / 5
    assert small["clients"].keys() == plain["clients"].keys()
    losses = [one["summary"]["federated"]["loss"]["mean"] for one in (plain, small)]
    assert losses[1] < 1.5 * losses[0]


@pytest.mark.parametrize("setting", ["compression=quantize", "server.buffer=2"])
@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("secure=true", "needs each client's update"),
        ("engine=deployment engine.dir=fed", "add secure=false"),
        ("algorithm=dapa", "one sum of model updates"),
        ("algorithm=scaffold", "control variate"),
        ("attack=alie", "does not work with attack=alie"),
    ],
)
def test_masks_and_other_methods_refuse_it(setting, other, message):
    with pytest.raises(UserError, match=message):
        compose(parse_overrides([setting, *other.split()]))
