"""The sections on clients who arrived in batches."""

from collections.abc import Mapping
from typing import Any

from sarto_core.evaluation.summary import Scale
from sarto_core.names import name_some
from sarto_core.report.charts import Line, line_chart
from sarto_core.report.facts import Facts
from sarto_core.report.page import Section, note, paragraph, table


def gains_of_batches(onboarding: Mapping[str, Any], scale: Scale) -> str:
    """State the gains of newcomers and of earlier clients in a few sentences."""
    unit, sentences = " points" if scale.is_share else "", []
    pa, ri, unvetoed = (_gain(onboarding[key], scale) for key in ("pa", "ri", "ri_without_veto"))
    if onboarding["pa"] is not None:
        sentences.append(f"Newcomers gained {pa}{unit} over training alone (PA).")
    if onboarding["ri"] is not None:
        sentences.append(
            f"Earlier clients gained {ri}{unit} since their own batch (RI), and would have had "
            f"{unvetoed} by taking every offer."
        )
    if onboarding["pending"]:
        sentences.append(f"An offered model waits for {name_some(onboarding['pending'])}.")
    return " ".join(sentences)


def by_batch(facts: Facts) -> Section | None:
    """Show each wave's scores over time."""
    if not (onboarding := facts.results.get("details", {}).get("onboarding")):
        return None
    scale, batches = Scale(facts.results["metric"]), list(enumerate(onboarding["batches"], 1))
    lines = [
        Line(f"batch {number}", points)
        for number, batch in batches
        if (
            points := [
                (n, scale.factor * s)
                for n, s in enumerate(batch["scores"], number)
                if s is not None
            ]
        )
    ]
    body = paragraph(gains_of_batches(onboarding, scale))
    if lines:
        label = f"Test {scale.name}" + ", %" * scale.is_share
        body += line_chart(lines, "After batch", label, wide=True)
    rows = [
        [
            number,
            len(batch["clients"]),
            *(scale.score(s) for s in (batch["arrival"], batch["scores"][0], batch["scores"][-1])),
            *(_gain(batch[key], scale) for key in ("pa", "ri", "ri_without_veto")),
            "-" if batch.get("untold") else len(batch["taken"]),
        ]
        for number, batch in batches
    ]
    titles = "Batch", "Clients", "On arrival", "At its end", "Now", "PA", "RI", "RI without veto"
    body += table([*titles, "Offers taken"], rows)
    body += note(
        "Scores are of each client's own model. A row's RI and offers are those of the clients who "
        "came before that batch. They take an offer only if their validation rows prefer it."
    )
    return Section("batches", "Each batch of clients", body)


def _gain(points: float | None, scale: Scale) -> str:
    return "-" if points is None else scale.gain(points / scale.factor)
