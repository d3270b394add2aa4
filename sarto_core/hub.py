"""Finds a Hugging Face model's files: `NAME`, `NAME@REVISION`, or the absolute path of a folder.

Only settings, tokenizers and safetensors are fetched, so nothing is unpickled and no code of theirs runs.
"""

import json
import math
import re
from collections.abc import Iterable
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sarto_core.errors import UserError

_SETTINGS = ["*config.json", "modules.json"]
_TOKENIZER = ["tokenizer*", "vocab*", "merges.txt", "special_tokens_map.json", "*.model"]
_WEIGHTS = ["model*.safetensors", "model.safetensors.index.json"]
_OTHER_FORMATS = ["onnx/*", "openvino/*", "coreml/*"]


def pinned(model: str) -> str:
    """Return a model's name with the commit that it stands for now. A folder stays as it is."""
    if Path(model).is_absolute() or _is_pinned(model):
        return model
    return f"{model.partition('@')[0]}@{folder_of(model, weights=False).name}"


@cache
def folder_of(model: str, *, weights: bool) -> Path:
    """Return the folder with a model's files, and download those that the cache lacks."""
    require_extra("transformers", f"The model {model}")
    folder = Path(model) if Path(model).is_absolute() else _download(model, weights)
    if not (folder / "config.json").is_file():
        raise UserError(f"{model} has no config.json. Give a folder that save_pretrained wrote.")
    if weights and not any(folder.glob("model*.safetensors")):
        raise UserError(
            f"{model} has no model.safetensors, and other formats can run code. Choose another "
            "model, or save it again with save_pretrained."
        )
    return folder


def settings_of(model: str, file: str = "config.json") -> Any:
    """Return one of a model's JSON files, or an empty mapping if it has no such file."""
    path = folder_of(model, weights=False) / file
    try:
        return json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON. Fetch or save the model again.") from error


def load(kind: str, model: str, *, weights: bool = True, **options: Any) -> Any:
    """Load a model, a tokenizer or a config, by the name of its class in transformers."""
    folder = folder_of(model, weights=weights)
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    safely = {"local_files_only": True, "trust_remote_code": False}
    try:
        return getattr(transformers, kind).from_pretrained(
            folder, **safely, **({"use_safetensors": True} if weights else {}), **options
        )
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise UserError(
            f"transformers cannot load {model} as {kind} ({cause}). Choose a model for this kind of "
            "data that needs no code of its own."
        ) from error


@lru_cache(maxsize=2)
def tokenizer_of(model: str, length: int) -> Any:
    """Return a model's own tokenizer, which cuts a text to `length` tokens and pads none."""
    tokenizer = load("AutoTokenizer", model, weights=False).backend_tokenizer
    tokenizer.no_padding()
    tokenizer.enable_truncation(length)
    return tokenizer


def checksum(model: str) -> float:
    """Return a number by which two copies of a model can be told apart."""
    files = sorted(folder_of(model, weights=True).glob("model*.safetensors"))
    return sum(_file_checksum(file, file.stat().st_mtime_ns) for file in files)


@cache
def _file_checksum(file: Path, modified: int) -> float:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        return magnitude(load_file(file).values())
    except SafetensorError as error:
        raise UserError(f"{file} is damaged ({error}). Fetch or save the model again.") from error


def magnitude(tensors: Iterable[Any]) -> float:
    """Add up the finite weights' sizes. Unlike a hash, it bears the rounding of another machine."""
    sizes = (t.float().abs().nan_to_num_(0, 0) for t in tensors if t.is_floating_point())
    return float(sum(size.numpy(force=True).sum(dtype=float) for size in sizes))


def check_same(what: str, found: float, expected: float | None) -> None:
    """Raise `UserError` unless pretrained weights are those that a run began with."""
    if expected is not None and not math.isclose(found, expected, rel_tol=1e-7):
        raise UserError(
            f"{what} has other weights here than when the run began. They are neither sent nor "
            "stored, so give every machine the same copy, and keep it."
        )


def require_extra(package: str, needed_by: str) -> None:
    """Raise `UserError` unless a package of the `hf` extra is installed."""
    if not find_spec(package):
        raise UserError(f"{needed_by} needs sarto's `hf` extra. In a clone: pip install '.[hf]'")


def _is_pinned(model: str) -> bool:
    return bool(re.search("@[0-9a-f]{40}$", model))


def _download(model: str, weights: bool) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    name, _, revision = model.partition("@")
    try:
        with disable_progress_bars():
            return Path(
                snapshot_download(
                    name,
                    revision=revision or None,
                    allow_patterns=_SETTINGS + _TOKENIZER + _WEIGHTS * weights,
                    ignore_patterns=_OTHER_FORMATS,
                )
            )
    except Exception as error:
        raise UserError(
            f"Cannot fetch {model} from Hugging Face ({type(error).__name__}), and there is no such "
            "folder. Check the name, or download it where there is a connection and give its folder."
        ) from error
