"""Writes a client's final model in forms that run without sarto."""

import shutil
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from client_app.saved_model import FinalModel
from sarto.inference.export.description import describe, readme
from sarto_core.bundle import as_safetensors
from sarto_core.data import normalisation, tokenisation
from sarto_core.data.images import pixels
from sarto_core.data.tables.cells import dates, numbers
from sarto_core.errors import UserError
from sarto_core.storage import write_json, write_text

_READERS = {
    "image": {"pixels.py": pixels},
    "array": {"pixels.py": pixels},
    "text": {"words.py": tokenisation},
    "table": {
        "cell_spelling.py": normalisation,
        "cell_numbers.py": numbers,
        "cell_dates.py": dates,
        "words.py": tokenisation,
    },
}


def export(model: FinalModel, to: Path) -> Path:
    """Write a model's export to a new folder, and return that."""
    if missing := [name for name in ("onnx", "onnxscript") if find_spec(name) is None]:
        raise UserError(f"Exporting needs {missing[0]}. Install it: pip install 'sarto[export]'")
    if to.exists() and (not to.is_dir() or any(to.iterdir())):
        raise UserError(f"--to: {to} already exists and is never overwritten. Choose a new folder.")
    if model.schema.values > 1:
        raise UserError(
            "An export predicts one number for a row. Use `sarto predict`, or data.outputs=1."
        )
    from sarto.inference.export.graph import onnx_model

    graph, outputs = onnx_model(model)
    tensors = model.learner().tensors(model.weights)
    try:
        to.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=to if to.exists() else to.parent, prefix=".export") as scratch:
            made = Path(scratch, "made")
            made.mkdir()
            (made / "model.onnx").write_bytes(graph.SerializeToString())
            (made / "model.safetensors").write_bytes(as_safetensors(tensors))
            write_json(made / "model.json", describe(model, outputs))
            write_text(made / "README.md", readme(model, outputs))
            shutil.copyfile(Path(__file__).with_name("standalone.py"), made / "predict.py")
            for name, reader in _READERS.get(model.schema.inputs.kind, {}).items():
                shutil.copyfile(str(reader.__file__), made / name)
            _write_pretrained_parts(model, made)
            # An empty folder may be a mount or someone's working directory, so it is filled.
            for path in sorted(made.iterdir()) if to.exists() else [made]:
                shutil.move(path, to)
    except OSError as error:
        raise UserError(
            f"--to: cannot write {to} ({error.strerror}). Choose a place that you can write to."
        ) from error
    return to


def _write_pretrained_parts(model: FinalModel, to: Path) -> None:
    texts = [text for text in getattr(model.schema.inputs, "texts", {}).values() if text.model]
    has_adapters = getattr(model.config.model, "lora", None)
    if texts or has_adapters:
        from sarto.inference.export import pretrained  # it loads torch

        if texts:
            pretrained.write_text_reader(texts[0], to)
        if has_adapters:
            pretrained.write_adapter(model, to / "adapter")
