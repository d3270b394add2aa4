"""`report.html`: one page that needs no script and fetches nothing.

A section is a function from `Facts` to a `Section`, or to `None` if it has nothing to show. Those
of every run are listed below, and a method lists its own under `report_sections` in its YAML file.
Templates are strings in these modules, because Flower's bundle carries no HTML files.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sarto_core.report import (
    coefficients,
    data,
    defences,
    gains,
    history,
    methods,
    onboarding,
    scores,
    validation,
)
from sarto_core.report.facts import Facts
from sarto_core.report.page import Section, page
from sarto_core.runs.folder import RunFolder
from sarto_core.storage import write_text

REPORT = "report.html"


def _method_sections(facts: Facts) -> list[Section | None]:
    if (algorithm := facts.algorithm) is None:
        return []
    return [
        algorithm.load_target(name, "report_sections")(facts) for name in algorithm.report_sections
    ]


SECTIONS: tuple[Callable[[Facts], Section | list[Section | None] | None], ...] = (
    data.differences,
    gains.opening,
    gains.gain_by_client,
    scores.by_client,
    scores.by_model,
    validation.by_target,
    validation.validation,
    scores.calibration,
    validation.survival,
    coefficients.coefficients,
    validation.importance,
    onboarding.by_batch,
    _method_sections,
    history.learning_curves,
    data.label_mix,
    data.notices,
    defences.unused_updates,
    defences.privacy,
    history.traffic,
    history.settings,
    methods.methods,
)


def write_report(folder: RunFolder, results: Mapping[str, Any] | None = None) -> Path:
    """Write the federation's report, from `results` or from those in the folder."""
    return _write(Facts.of_run(folder, results or folder.results()), folder.path)


def write_client_report(folder: Path) -> Path:
    """Write one client's report, from nothing but the `evaluation.json` in its folder."""
    return _write(Facts.of_client(folder), folder)


def render_report(facts: Facts) -> str:
    """Make the page's HTML."""
    sections: list[Section | None] = []
    for draw in SECTIONS:
        drawn = draw(facts)
        sections += drawn if isinstance(drawn, list) else [drawn]
    return page(facts.title, facts.subtitle, filter(None, sections))


def _write(facts: Facts, folder: Path) -> Path:
    write_text(folder / REPORT, render_report(facts))
    return folder / REPORT
