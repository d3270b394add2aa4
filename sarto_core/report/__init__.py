"""`report.html`: one page that needs no script and fetches nothing.

To add a section, write a function from `Facts` to a `Section` (or to `None`), and list it below.
Templates are strings in these modules, because Flower's bundle carries no HTML files.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sarto_core.report import (
    clusters,
    data,
    defences,
    gains,
    history,
    onboarding,
    peers,
    scores,
    widths,
)
from sarto_core.report.facts import Facts
from sarto_core.report.page import Section, page
from sarto_core.runs.folder import RunFolder
from sarto_core.storage import write_text

REPORT = "report.html"
SECTIONS: tuple[Callable[[Facts], Section | None], ...] = (
    data.differences,
    gains.opening,
    gains.gain_by_client,
    scores.by_client,
    scores.by_model,
    scores.calibration,
    peers.help_by_peer,
    widths.by_width,
    onboarding.by_batch,
    onboarding.capacity,
    onboarding.synthetic_images,
    history.learning_curves,
    data.label_mix,
    clusters.alike,
    data.notices,
    defences.unused_updates,
    defences.privacy,
    history.traffic,
    history.settings,
)


def write_report(folder: RunFolder, results: Mapping[str, Any] | None = None) -> Path:
    """The federation's report, from `results` or from those in the folder."""
    return _write(Facts.of_run(folder, results or folder.results()), folder.path)


def write_client_report(folder: Path) -> Path:
    """One client's report, from nothing but the `verdict.json` in its folder."""
    return _write(Facts.of_client(folder), folder)


def render_report(facts: Facts) -> str:
    sections = [section for draw in SECTIONS if (section := draw(facts))]
    return page(facts.title, facts.subtitle, sections)


def _write(facts: Facts, folder: Path) -> Path:
    write_text(folder / REPORT, render_report(facts))
    return folder / REPORT
