"""What a cell's result depends on: its configuration, its data and its method's source."""

import hashlib
import json
from importlib.util import find_spec
from pathlib import Path

from sarto_core import __version__
from sarto_core.config import Config, with_settings
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.data.sources import open_dataset

_PACKAGES = Path(__file__).resolve().parents[2]
_OURS = "client_app", "sarto_core", "strategies"
_NO_BEARING = {"out", "engine", "preset"}
_NO_BEARING_ON_ALONE = _NO_BEARING | {
    *("algorithm", "aggregator", "server", "attack", "eval_every", "quorum")
}


class Identities:
    """Reads each data set and each source file once."""

    def __init__(self) -> None:
        self._data: dict[str, str] = {}
        self._code: dict[str, str] = {}

    def of_rounds(self, config: Config) -> str:
        """Return a hash that is equal for cells that differ only in their last pass."""
        return self.of_cell(with_settings(config, {"algorithm.last_pass": 0}))

    def of_cell(self, config: Config) -> str:
        """Return a hash of all that a cell's result depends on."""
        algorithm = AlgorithmFile.named(config.algorithm.name)
        references = [algorithm.reference("strategy"), algorithm.reference("solver")]
        references += filter(None, [algorithm.learner_reference])
        method = _hash(config.algorithm.model_dump_json(), *map(self._source, references))
        return _hash(self._apart_from(config, _NO_BEARING), method)

    def of_alone(self, config: Config) -> str:
        """Return a hash that is equal for cells whose clients would train the same models alone."""
        algorithm = AlgorithmFile.named(config.algorithm.name)
        kind = *algorithm.parts, str(algorithm.learner_reference)
        return _hash(self._apart_from(config, _NO_BEARING_ON_ALONE), *kind)

    def _apart_from(self, config: Config, keys: set[str]) -> str:
        models = [client.model.model_dump() for client in config.clients.values()]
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
        """Of the Python files and packages beside a user's module, or of its whole package."""
        if reference not in self._code:
            place = reference.rpartition(":")[0]
            file = Path(place if place.endswith(".py") else f"{place.partition('.')[0]}.py")
            if not place.endswith(".py") and (spec := find_spec(file.stem)) and spec.origin:
                file = Path(spec.origin)
            files: list[Path] = []
            if file.parent.parent == _PACKAGES and file.parent.name in _OURS:
                packages = [_PACKAGES / name for name in _OURS]
            else:
                packages = [init.parent for init in file.parent.glob("*/__init__.py")]
                files = list(file.parent.glob("*.py"))
            files += [module for package in packages for module in package.rglob("*.py")]
            digests = sorted(hashlib.sha256(module.read_bytes()).hexdigest() for module in files)
            self._code[reference] = _hash(reference, *digests)
        return self._code[reference]


def _hash(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
