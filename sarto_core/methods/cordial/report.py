"""The report section on how much each peer helps each client."""

from sarto_core.evaluation.summary import Scale
from sarto_core.report.facts import Facts
from sarto_core.report.page import Section, folded, note, paragraph, table


def peer_contributions(facts: Facts) -> Section | None:
    """Tabulate what each client's test score gains from each peer."""
    helped = {name: own for name, c in facts.results["clients"].items() if (own := c.get("peers"))}
    if not helped:
        return None
    scale = Scale(facts.results["metric"])
    peers = [name for name in dict.fromkeys([*helped, *facts.schema.peers]) if name != facts.client]
    unit = f"fall in test {scale.name}" if scale.is_error else f"points of test {scale.name}"

    def cells(key: str) -> list[list[str]]:
        return [
            [name, *(scale.gain(own[peer][key]) if peer in own else "" for peer in peers)]
            for name, own in helped.items()
        ]

    shared = [
        [name, *(f"{own[peer]['rows']:,}" if peer in own else "" for peer in peers)]
        for name, own in helped.items()
    ]
    titles = ["Client", *peers]
    body = paragraph(f"What a client gains from one peer, against none ({unit}):")
    body += table(titles, cells("only"))
    body += paragraph("What that peer still adds when all the others are there:")
    body += table(titles, cells("added"))
    body += folded("Show how many test rows each pair has in common", table(titles, shared))
    body += note(
        "Both are for the federated model, with peers left out at prediction. A peer that helps by "
        "itself and adds nothing can be absent at little cost: the others know what it does."
    )
    return Section("peers", "Who helps whom", body)
