"""Onboarding works on a staging copy beside the run, which replaces the run once it is finished."""

import hashlib
import json
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sarto_core.config import Config, with_settings
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.compatibility import check_parts
from sarto_core.config.compose import validated
from sarto_core.errors import RunError, UserError
from sarto_core.runs.folder import RunFolder, copy_file, rounds_played
from sarto_core.storage import read_json, write_json

_PURPOSE, _BATCHES = "draft.json", "onboarding.batches"


class StagingCopy:
    """A copy of a run to train in. An interrupted one is resumed by the same settings."""

    def __init__(self, run: RunFolder, settings: Mapping[str, Any], free: Collection[str]) -> None:
        results = run.results()
        if results["status"] != "finished":
            raise UserError(f"{run.path} is not finished. First run: sarto resume {run.path}")
        self._run, self._folder = run, RunFolder(run.path.with_name(f"{run.path.name}.onboarding"))
        # What a resume may change does not make it another onboarding, but its length does.
        loose = {key: value for key, value in settings.items() if key in free and key != "rounds"}
        firm = {key: value for key, value in settings.items() if key not in loose}
        asked = json.dumps([firm, results], sort_keys=True, default=str)
        self._purpose = hashlib.sha256(asked.encode()).hexdigest()
        self._batches = results["details"].get("onboarding", {}).get("batches")
        past = self._batches or [results]
        self._played = rounds_played(results)
        if self._begun:
            self.config = with_settings(self._folder.config(), loose)
        else:
            self.config = _config(run, settings, free, past)
        new = self.config.batch_count - len(past)
        self.last_round = self._played + new * self.config.rounds

    @contextmanager
    def opened(self, config: Config) -> Iterator[RunFolder]:
        """Yield the copy to train in, and move it into the run's place if the block succeeds."""
        if not self._begun:
            self._begin()
        self._folder.write_config(config)
        try:
            yield self._folder
        except UserError as error:
            if not self._has_trained:
                shutil.rmtree(self._folder.path, ignore_errors=True)
            raise UserError(
                str(error).replace(str(self._folder.path), str(self._run.path))
            ) from error
        self._commit()

    @property
    def _begun(self) -> bool:
        mark = self._folder.path / _PURPOSE
        return mark.is_file() and read_json(mark).get("purpose") == self._purpose

    @property
    def _has_trained(self) -> bool:
        return len(self._folder.history()) > self._played

    def _begin(self) -> None:
        from server_app.onboarding.records import record_first_wave

        path = self._folder.path
        if path.exists() and not (path / _PURPOSE).is_file():
            raise UserError(f"Onboarding needs the name {path}, which is taken. Rename that.")
        if self._has_trained:
            raise UserError(
                f"{path} holds an unfinished onboarding with other settings. Repeat that command "
                "to finish it, or delete the folder."
            )
        try:
            shutil.rmtree(path, ignore_errors=True)
            path.mkdir()
            write_json(path / _PURPOSE, {})
            for file in _files(self._run):
                copy_file(file, path / file.relative_to(self._run.path))
        except OSError as error:
            raise UserError(
                f"Cannot make the staging copy {path} ({error.strerror}). Move the run to a folder that "
                "you can write to."
            ) from error
        if not self._batches:
            record_first_wave(self._folder)
        write_json(path / _PURPOSE, {"purpose": self._purpose})

    def _commit(self) -> None:
        """All is copied before anything is replaced, and the results come last.

        The copy stays whole until then, so after a power cut this can be done again.
        """
        copy, run = self._folder, self._run
        incoming = run.path / ".incoming"
        sizes = [
            len(wave["clients"]) for wave in copy.results()["details"]["onboarding"]["batches"]
        ]
        files = sorted(_files(copy), key=lambda file: file == copy.results_file)
        moves = [file.relative_to(copy.path) for file in files]
        shutil.rmtree(incoming, ignore_errors=True)
        try:
            for name in moves:
                copy_file(copy.path / name, incoming / name)
            final = with_settings(copy.config(), {_BATCHES: sizes})
            run.write_config(final, to=incoming / run.config_file.name)
            _move_all(moves, incoming, run.path)
        except OSError as error:
            raise RunError(
                f"Cannot move the finished copy into {run.path} ({error.strerror}). "
                f"Keep {copy.path}, and repeat the command."
            ) from error
        finally:
            shutil.rmtree(incoming, ignore_errors=True)
        shutil.rmtree(copy.path)


def _move_all(names: list[Path], origin: Path, target: Path) -> None:
    """Ctrl-C does not stop this: it takes a moment, and half of it would be no run at all."""
    while names:
        with suppress(KeyboardInterrupt):
            (target / names[0]).parent.mkdir(parents=True, exist_ok=True)
            if (origin / names[0]).exists():
                (origin / names[0]).replace(target / names[0])
            names = names[1:]


def _config(
    run: RunFolder, settings: Mapping[str, Any], free: Collection[str], past: list[dict[str, Any]]
) -> Config:
    from sarto_core.runs.federation import Federation

    before = run.config()
    algorithm = AlgorithmFile.named(before.algorithm.name)
    if why := algorithm.refuses.get("onboarding"):
        raise UserError(f"algorithm={algorithm.name} cannot onboard: {why}. Start a new run.")
    config = with_settings(before, {_BATCHES: ["rest"]} | dict(settings))
    algorithm_keys = [f"algorithm.{key}" for key in algorithm.between_batches]
    allowed = [_BATCHES, "clients_per_round", "partition.clients", *algorithm_keys, *free]
    if fixed := [key for key in settings if key not in allowed]:
        raise UserError(
            f"{fixed[0]} cannot change between batches. Change only {', '.join(allowed)}."
        )
    check_parts(config, algorithm)
    typed = validated(config.model_dump(), algorithm).algorithm.settings
    config = with_settings(
        config, {f"algorithm.{key}": typed[key] for key in algorithm.between_batches}
    )
    sizes = [len(names) for names in Federation.load(run).waves][: len(past)]
    return with_settings(config, {_BATCHES: [*sizes, *(config.onboarding.batches or ["rest"])]})


def _files(folder: RunFolder) -> list[Path]:
    """What a run writes, and nothing that its user has put there."""
    tops = folder.config_file, folder.results_file, folder.history_file, folder.checkpoint_file
    named = (folder.path / name for name in ("sites.json", "report.html"))
    files = (
        *(folder.path / "clients").rglob("*"),
        *tops,
        folder.federation_file,
        folder.log_file,
        folder.events_file,
        *named,
    )
    return [file for file in files if file.is_file()]
