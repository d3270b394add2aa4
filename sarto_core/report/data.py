"""The sections on the clients' data."""

from collections import Counter

from markupsafe import Markup

from sarto_core.report.charts import GREY, MOST_NAMED, PALETTE, share_chart
from sarto_core.report.facts import Facts
from sarto_core.report.page import Section, folded, note, paragraph, render

_MOST_NOTICES = 10
_LIST = "<ul>{% for item in items %}<li>{{ item }}</li>{% endfor %}</ul>"


def label_mix(facts: Facts) -> Section | None:
    """Show each client's shares of the classes."""
    classes = facts.schema.classes
    if facts.schema.per_client:  # each client has classes of its own
        classes = list(
            dict.fromkeys(label for by_label in facts.labels.values() for label in by_label or ())
        )
    known = {
        name: {label: by_label[label] for label in classes if by_label.get(label)}
        for name, by_label in facts.labels.items()
        if by_label
    }
    if not (counts := {name: by_label for name, by_label in known.items() if by_label}):
        return None
    totals: Counter[str] = Counter()
    for by_label in counts.values():
        totals.update(by_label)
    commonest = {label for label, _ in totals.most_common(len(PALETTE))}
    colours = dict(zip((label for label in classes if label in commonest), PALETTE, strict=False))
    if len(totals) > len(commonest):
        others = f"{len(totals) - len(commonest):,} other classes"
        colours[others] = GREY
        counts = {
            name: {label: by_label[label] for label in commonest & by_label.keys()}
            | {others: sum(rows for label, rows in by_label.items() if label not in commonest)}
            for name, by_label in counts.items()
        }
    text = "The share of each class in the training rows."
    if len(counts) > MOST_NAMED:
        place = {label: number for number, label in enumerate(colours)}

        def by_commonest_class(name: str) -> tuple[int, float]:
            label = max(sorted(counts[name]), key=counts[name].__getitem__)
            return place[label], -counts[name][label] / sum(counts[name].values())

        counts = {name: counts[name] for name in sorted(counts, key=by_commonest_class)}
        text += " Each line is a client, and clients are sorted by their commonest class."
    body = paragraph(text) + share_chart(counts, colours, "Each client's mix of labels")
    if hidden := len(facts.labels) - len(counts):
        body += note(f"Clients that did not share their label counts: {hidden:,}.")
    return Section("labels", "Label mix", body)


def differences(facts: Facts) -> Section | None:
    """Show how the clients' tables disagree, which a reader must know before any score."""
    items = facts.results.get("differences")
    return Section("differences", "Check the data first", listed(items)) if items else None


def notices(facts: Facts) -> Section | None:
    """List the warnings, and the clients that missed rounds or have no result."""
    results = facts.results
    items = [f"No result from {name}: {why}" for name, why in results.get("skipped", {}).items()]
    items += [
        text for text in results.get("warnings", []) if text not in results.get("differences", ())
    ]
    missed = Counter(name for line in facts.history for name in line["dropped"] | line["declined"])
    items += [
        f"{name} gave no usable update in {rounds:,} of {len(facts.history):,} rounds."
        for name, rounds in missed.most_common()
    ]
    return Section("notices", "Notices", listed(items)) if items else None


def listed(items: list[str]) -> Markup:
    """List some texts, and fold away all but the first few."""
    body, rest = render(_LIST, items=items[:_MOST_NOTICES]), items[_MOST_NOTICES:]
    if rest:
        body += folded(f"Show {len(rest):,} more", render(_LIST, items=rest))
    return body
