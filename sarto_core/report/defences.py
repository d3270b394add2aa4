"""The sections on privacy, and on updates that the server did not use."""

import math
from collections import Counter

from sarto_core.privacy import coverage
from sarto_core.report.charts import GREY, MOST_NAMED, PALETTE, grid_chart
from sarto_core.report.facts import Facts
from sarto_core.report.page import Section, folded, note, paragraph, table

_FATES = {
    "dropped": ("missing or malformed", PALETTE[5]),
    "declined": ("declined to train", GREY),
    "left_out": ("left out by the aggregator", PALETTE[0]),
    "far_off": ("far from the result", PALETTE[1]),
}
_MOST_COLUMNS = 60


def at_most(epsilon: float) -> str:
    """Format an ε, rounded up because it is a guarantee."""
    return f"{math.ceil(round(epsilon * 100, 6)) / 100:,.2f}"


def privacy(facts: Facts) -> Section | None:
    """Show the privacy that each client spent."""
    if not facts.config.private:
        return None
    clients = facts.summary.clients
    spent = {name: client["privacy"] for name, client in clients.items() if client.get("privacy")}
    rows = [
        [
            name,
            at_most(privacy["epsilon_of_run"]),
            at_most(privacy["epsilon"]),
            f"{privacy['delta']:g}",
            "-" if privacy["noise"] is None else f"{privacy['noise']:.3g}",
            f"{privacy['steps']:,}",
        ]
        for name, privacy in spent.items()
    ]
    text = "Training was differentially private."
    if spent:
        largest = at_most(max(privacy["epsilon"] for privacy in spent.values()))
        text += f" The largest ε spent is {largest}. The smaller ε is, the less one row can show."
    if alone := [p["epsilon_colluding"] for p in spent.values() if p.get("epsilon_colluding")]:
        text += (
            " The clients shared the noise. If all the others collude with the server, a client's ε "
            f"is up to {at_most(max(alone))}."
        )
    if silent := len(clients) - len(spent):
        text += f" Clients that did not report their ε: {silent:,}."
    listed = table(["Client", "ε of this run", "ε of all its runs", "δ", "Noise", "Steps"], rows)
    if len(rows) > MOST_NAMED:
        listed = folded(f"Show all {len(rows):,} clients", listed)
    return Section(
        "privacy", "Privacy", paragraph(text) + listed + note(coverage(clients.values()))
    )


def unused_updates(facts: Facts) -> Section | None:
    """Show whose updates were dropped or left out, and in which rounds."""
    fates: dict[str, dict[int, str]] = {}
    for line in facts.history:
        for fate in _FATES:
            for name in line.get(fate, ()):
                fates.setdefault(name, {}).setdefault(line["round"], fate)
    if not fates:
        return None
    rounds = facts.history[-1]["round"]
    span = math.ceil(rounds / _MOST_COLUMNS)
    attackers = facts.results["clients"].keys() - facts.summary.clients.keys()
    order = sorted(fates, key=lambda name: (name not in attackers, -len(fates[name])))
    rows = [
        (
            name,
            "attacker" if name in attackers else "",
            {(number - 1) // span: _FATES[fate][1] for number, fate in fates[name].items()},
        )
        for name in order
    ]
    counts = Counter(fate for counts in fates.values() for fate in counts.values())
    legend = {
        f"{words} ({counts[f]:,})": colour for f, (words, colour) in _FATES.items() if counts[f]
    }
    text = (
        f"A row for each client whose update was ever set aside ({len(fates):,}), most often first."
    )
    if span > 1:
        text += f" A column covers {span} rounds."
    if attackers:
        caught = len(attackers & fates.keys())
        text += f" Simulated attackers are on top: {caught:,} of {len(attackers):,} appear."
    chart = grid_chart(rows, math.ceil(rounds / span), ("Round 1", f"{rounds:,}"), legend)
    remark = note(
        "A robust aggregator also sets honest updates aside: a mark is no proof of malice."
    )
    return Section("unused", "Updates that were not used", paragraph(text) + chart + remark)
