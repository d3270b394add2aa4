import hashlib
import json
import struct
import sys

import pytest
import safetensors.numpy
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from sarto_core import storage, tensor_file
from sarto_core.bundle import Bundle, digest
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
    torch.testing.assert_close(safetensors.torch.load(tensor_file.dump(tensors, "k", "v")), tensors)
    theirs = safetensors.torch.save(
        {n: t.contiguous().clone() for n, t in tensors.items()}, {"k": "v"}
    )
    read, metadata = tensor_file.load(theirs)
    torch.testing.assert_close(read, tensors)
    assert metadata == {"k": "v"}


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
        for name, (shape, offsets) in {"a": ([1], [0, 4]), "b": second}.items()
    }
    header = json.dumps({"__metadata__": {}, **entries}).encode()
    with pytest.raises(ValueError, match="overlap|shape|bytes"):
        tensor_file.load(len(header).to_bytes(8, "little") + header + bytes(size))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can flush a file system")
def test_a_few_files_are_flushed_one_by_one_and_many_at_once(tmp_path, monkeypatch):
    flushed, files = [], [tmp_path / str(number) for number in range(300)]
    monkeypatch.setattr(storage, "flush", flushed.append)
    files[0].touch()
    storage.flush_all(tmp_path, files)
    assert flushed == []
    storage.flush_all(tmp_path, files[:2])
    assert flushed == [files[0], tmp_path]
