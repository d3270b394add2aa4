import hashlib
import json
import struct
import sys

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from sarto_core import storage
from sarto_core.bundle import Bundle, digest, is_finite
from sarto_core.errors import UserError
from sarto_core.names import file_name, in_name_order, printable
from sarto_core.storage import read_json, replacing


def test_a_bundle_keeps_order_types_and_tied_tensors():
    tied = torch.arange(6.0).reshape(2, 3)
    weights = {"z": tied, "a": tied, "t": tied.T, "n": torch.tensor(7), "h": tied.bfloat16()}
    back = Bundle.from_bytes(Bundle({"model": weights, "none": {}}, {"k": [None, 1]}).to_bytes())
    assert list(back.tensors["model"]) == list(weights)
    torch.testing.assert_close(back.tensors, {"model": weights, "none": {}}, rtol=0, atol=0)
    assert back.values == {"k": [None, 1]}


def test_a_bundle_is_a_plain_safetensors_file_and_damage_is_named(tmp_path):
    file = tmp_path / "state.safetensors"
    Bundle({"g": {"w": torch.ones(2)}}).save(file)
    assert safetensors.numpy.load_file(file)["g/w"].tolist() == [1, 1]
    file.write_bytes(file.read_bytes()[:-3])
    with pytest.raises(UserError, match=r"state\.safetensors is damaged"):
        Bundle.load(file)


def test_the_digest_is_as_documented():
    expected = hashlib.sha256(b"w torch.float32 [1]\n" + struct.pack("<f", 1.5)).hexdigest()
    assert digest({"w": torch.tensor([1.5])}) == expected


def test_a_failed_write_leaves_the_old_file(tmp_path):
    file = tmp_path / "kept"
    file.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(file) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "old")]


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "results.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match="format 99.*Upgrade"):
        read_json(tmp_path / "results.json")


@given(st.text(min_size=1) | st.sampled_from(["..", "../x", "a/b", "A", ".", "x" * 500]))
def test_any_client_name_becomes_one_safe_path_component(name):
    safe = file_name(name)
    assert safe[0].isalnum() and "/" not in safe and len(safe) <= 64
    assert name == name.swapcase() or safe.lower() != file_name(name.swapcase()).lower()


def test_names_sort_by_number_and_print_as_text():
    assert in_name_order(["s10", "s2", "10", "9"]) == ["9", "10", "s2", "s10"]
    assert printable("Zürich\x1b[2J\n") == "Zürich\\x1b[2J\\n"


@pytest.mark.parametrize("rare", [{}, {"half": torch.ones(3, dtype=torch.bfloat16)}])
def test_tensor_files_are_what_the_safetensors_library_reads_and_writes(rare):
    grid = torch.arange(6.0).view(2, 3)
    tensors = rare | {
        "flags": torch.tensor([True, False, True]),
        "grid": grid,
        "turned": grid.T,
        "count": torch.tensor(7),
        "none": torch.empty(0, 4),
        "größe": torch.tensor([1.5], dtype=torch.float64),
    }
    flat = {f"g/{name}": tensor.contiguous().clone() for name, tensor in tensors.items()}
    torch.testing.assert_close(safetensors.torch.load(Bundle({"g": tensors}).to_bytes()), flat)
    read = Bundle.from_bytes(safetensors.torch.save(flat, metadata(tensors, values={"k": "v"})))
    torch.testing.assert_close(read.tensors["g"], tensors)
    assert read.values == {"k": "v"}


def metadata(names, values=None):
    return {"sarto": json.dumps({"format": 1, "groups": {"g": [*names]}, "values": values or {}})}


def test_arrays_come_back_as_arrays_beside_tensors():
    grid = np.arange(6.0).reshape(2, 3)
    arrays = {
        "turned": grid.T,
        "big_endian": grid.astype(">f4"),
        "sum": grid.sum(),
        "none": np.empty((0, 2), np.uint64),
    }
    for tensors in ({}, {"w": torch.ones(2)}):
        back = Bundle.from_bytes(Bundle({"a": arrays, "t": tensors}).to_bytes()).tensors
        for name, array in back["a"].items():
            assert type(array) is np.ndarray and array.flags.writeable
            assert array.dtype.name == arrays[name].dtype.name
            assert array.shape == arrays[name].shape and (array == arrays[name]).all()
        torch.testing.assert_close(back["t"], tensors)
    assert digest({"w": grid.T}) == digest({"w": torch.tensor(grid).T})


@pytest.mark.parametrize("make", [np.float32, torch.tensor])
def test_a_sum_that_overflows_is_still_finite(make):
    assert is_finite({"w": make([3e38, 3e38]), "none": make([])})
    assert not is_finite({"w": make([1.0, np.nan])}) and not is_finite({"w": make([1.0, -np.inf])})


@pytest.mark.parametrize(
    "data", [b"", b"\xff" * 9, b"\2" + bytes(7) + b"[]", b"\2" + bytes(7) + b"{}"]
)
def test_bytes_that_are_no_bundle_are_called_damaged(data):
    with pytest.raises(UserError, match="a message is damaged"):
        Bundle.from_bytes(data)


@pytest.mark.parametrize(
    ("second", "size"),
    [
        (([1], [0, 4]), 4),
        (([1], [8, 12]), 12),
        (([-1], [4, 0]), 0),
        (([1], [4, 8]), 7),
        (([1], [4, 8]), 9),
    ],
    ids=["overlap", "gap", "negative", "short", "long"],
)
def test_tensors_that_do_not_tile_their_file_are_refused(second, size):
    entries = {
        name: {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        for name, (shape, offsets) in {"g/a": ([1], [0, 4]), "g/b": second}.items()
    }
    header = json.dumps({"__metadata__": metadata("ab"), **entries}).encode()
    with pytest.raises(UserError, match="damaged .Error while deserializing"):
        Bundle.from_bytes(len(header).to_bytes(8, "little") + header + bytes(size))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can flush a file system")
def test_a_few_files_are_flushed_one_by_one_and_many_at_once(tmp_path, monkeypatch):
    flushed, files = [], [tmp_path / str(number) for number in range(300)]
    monkeypatch.setattr(storage, "flush", flushed.append)
    files[0].touch()
    storage.flush_all(files)
    assert flushed == []
    storage.flush_all(files[:2])
    assert flushed == [files[0], tmp_path]
