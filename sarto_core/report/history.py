"""The sections on how the run went: its curves, its traffic and its settings."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from rich.filesize import decimal

from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.evaluation.summary import Scale
from sarto_core.report.charts import PALETTE, Line, line_chart
from sarto_core.report.facts import Facts
from sarto_core.report.page import Section, folded, note, paragraph, side_by_side, table
from sarto_core.runs.folder import rounds_played

_CURVES = {"federated": ("own models", PALETTE[0]), "global": ("shared model", PALETTE[1])}
_MAIN_SETTINGS = ("algorithm", "aggregator", "data", "model", "rounds", "seed", "split")


def learning_curves(facts: Facts) -> Section | None:
    """Plot the validation scores and the training loss by round."""
    if facts.algorithm and facts.algorithm.parts:  # each part has its curve in their own section
        return None
    return curves(facts.history, facts.results["metric"])


def curves(history: Sequence[Mapping[str, Any]], metric: str) -> Section | None:
    """Plot a metric and the loss, if the history has any."""
    charts = []
    for scale in map(Scale, dict.fromkeys([metric, "loss"])):
        lines = []
        for role, (name, colour) in _CURVES.items():
            scores = [(r["round"], r["val"].get(role, {}).get(scale.metric)) for r in history]
            if points := [(n, score * scale.factor) for n, score in scores if score is not None]:
                lines.append(Line(name, points, colour))
        if scale.metric == "loss":
            losses = [(r["round"], r["loss"]) for r in history if r["loss"] is not None]
            lines += [Line("on training rows", losses, PALETTE[2], dashed=True)] if losses else []
        if lines:
            label = "Loss" if scale.metric == "loss" else f"Validation {scale.name}"
            charts.append((lines, label + ", %" * scale.is_share))
    if not charts:
        return None
    drawn = [line_chart(lines, "Round", label, wide=len(charts) == 1) for lines, label in charts]
    body = side_by_side(*drawn) + note(
        "Means over the clients of each round, on validation rows and before any threshold was "
        "chosen. If the validation loss is still falling at the end, more rounds may help."
    )
    return Section("curves", "Learning curves", body)


def traffic(facts: Facts) -> Section:
    """Say what left the clients, and how many bytes travelled."""
    unknown = AlgorithmFile.model_fields["server_holds"].default
    held = facts.algorithm.server_holds if facts.algorithm else unknown
    text = (
        f"No row was sent to the server. Of the models, the server held {held}. It also saw each "
        "client's row counts, and the summaries of its columns and the scores that it shared."
    )
    if facts.results.get("secure"):
        partly = facts.algorithm and facts.algorithm.summed == "partly"
        text = (
            "No row was sent to the server. Updates and column statistics were masked, so it held "
            f"only their sums{', but for a client whose model was unlike any other' * bool(partly)}. "
            "It also saw each client's row counts and categories, and the class counts and scores "
            "that it shared."
        )
    elif facts.client:  # its own folder does not say whether sums were masked
        text = (
            f"No row was sent to the server. Without masks, the server would hold {held}. At a "
            "real site, `sarto report` writes privacy.html, which lists what left and how."
        )
    if facts.config.private:
        text += (
            " Under privacy, a real site by default sends only figures with noise, and no score."
        )
    body = paragraph(text)
    if facts.config.engine.name != "deployment":
        body += note(
            "This run was a simulation: one operator had the rows of all clients. A deployment of "
            "three or more masks updates by default, where the method needs only their sum."
        )
    if "traffic" in facts.results:
        sent, rounds = facts.results["traffic"], rounds_played(facts.results)
        turns = sum(line["clients"] for line in facts.history) or 1
        rows = [
            [way, decimal(sent[key]), decimal(sent[key] // rounds), decimal(sent[key] // turns)]
            for way, key in (("To the server", "up_bytes"), ("To the clients", "down_bytes"))
        ]
        body += table(["Training traffic", "In all", "Each round", "Each client, each round"], rows)
        trips = f" and {sent['exchanges']:,} round trips" if sent.get("exchanges") else ""
        body += note(f"The run took {facts.results['seconds']['total']:,.0f} seconds{trips}.")
    return Section(
        "traffic", "What left the clients" if not facts.client else "What was shared", body
    )


def settings(facts: Facts) -> Section:
    """List the run's settings."""
    stored = facts.config.model_dump(mode="json", exclude={"out"})
    listed = {key: ", ".join(_written(value)) for key, value in stored.items() if value is not None}
    main = [(key, listed.pop(key)) for key in _MAIN_SETTINGS]
    body = table(["Setting", "Value"], main, words=True)
    body += folded("Show the others", table(["Setting", "Value"], listed.items(), words=True))
    return Section("settings", "Settings", body)


def _written(value: Any) -> Iterator[str]:
    """A report gets passed around, so it names files without their folders."""
    if isinstance(value, list):
        yield f"[{', '.join(text for item in value for text in _written(item))}]"
        return
    if not isinstance(value, Mapping):
        absolute = isinstance(value, str) and PurePath(value).is_absolute()
        yield f"…/{PurePath(value).name}" if absolute else str(value)
        return
    for key, inner in value.items():
        if inner not in (None, []):
            yield from (text if key == "name" else f"{key}={text}" for text in _written(inner))
