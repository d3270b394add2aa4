"""What a cell's result depends on: its configuration, its data and its method's source."""

import ast
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

from sarto_core import __version__
from sarto_core.config import Config, with_settings
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.data.sources import open_dataset

_PACKAGES = Path(__file__).resolve().parents[2]
_NO_BEARING = {"out", "engine", "preset"}
_NO_BEARING_ON_ALONE = _NO_BEARING | {"algorithm", "aggregator", "attack", "eval_every", "quorum"}


class Identities:
    """Reads each data set and each source file once."""

    def __init__(self) -> None:
        self._data: dict[str, str] = {}
        self._code: dict[Path, tuple[str, list[Path]]] = {}

    def of_rounds(self, config: Config) -> str:
        """Equal for the cells that differ only in their last pass."""
        return self.of_cell(with_settings(config, {"algorithm.last_pass": 0}))

    def of_cell(self, config: Config) -> str:
        algorithm = AlgorithmFile.named(config.algorithm.name)
        references = [algorithm.reference("strategy"), algorithm.reference("solver")]
        references += filter(None, [algorithm.learner_reference])
        method = _hash(config.algorithm.model_dump_json(), *map(self._source, references))
        return _hash(self._apart_from(config, _NO_BEARING), method)

    def of_alone(self, config: Config) -> str:
        """Equal for the cells whose clients would train the same models alone."""
        return self._apart_from(config, _NO_BEARING_ON_ALONE)

    def _apart_from(self, config: Config, keys: set[str]) -> str:
        models = [own.model.model_dump() for own in config.clients.values()]
        models.append(config.model.model_dump())
        factory = "".join(self._source(m["factory"]) for m in models if m.get("factory"))
        files = [Path(model["weights"]) for model in models if model.get("weights")]
        files += [Path(config.init, "checkpoint.safetensors")] if config.init else []
        contents = (
            hashlib.sha256(file.read_bytes()).hexdigest() for file in files if file.exists()
        )
        settings = config.model_dump_json(exclude=keys)
        return _hash(__version__, settings, self._rows(config), factory, *contents)

    def _rows(self, config: Config) -> str:
        key = config.model_dump_json(include={"data", "partition", "split", "seed"})
        if key not in self._data:
            source = open_dataset(config)
            self._data[key] = _hash(*(n + source.summary(n).fingerprint for n in source.names))
        return self._data[key]

    def _source(self, reference: str) -> str:
        """Of a module, and of all that it imports from sarto or from beside itself."""
        place = reference.rpartition(":")[0]
        roots = [_PACKAGES, Path.cwd()]
        waiting = [Path(place)] if place.endswith(".py") else list(_files_of(place, roots))
        seen: dict[Path, str] = {}
        while waiting:
            if (file := waiting.pop()) not in seen and file.is_file():
                if file not in self._code:
                    self._code[file] = _read_module(file)
                seen[file], imported = self._code[file]
                waiting += imported
        return _hash(reference, *sorted(seen.values()))


def _read_module(file: Path) -> tuple[str, list[Path]]:
    source, names = file.read_bytes(), []
    try:
        tree = ast.parse(source)
    except SyntaxError:  # the cell will fail, and say where
        tree = ast.Module([], [])
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = node.module or ""
            names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    own = ("client_app", "sarto_core", "strategies")
    imported = [
        found
        for name in names
        for found in _files_of(name, [_PACKAGES if name.startswith(own) else file.parent])
    ]
    return hashlib.sha256(source).hexdigest(), imported


def _files_of(module: str, roots: list[Path]) -> Iterator[Path]:
    for root in roots:
        path = root.joinpath(*module.split("."))
        yield from filter(Path.is_file, (Path(f"{path}.py"), path / "__init__.py"))


def _hash(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
