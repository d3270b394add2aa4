"""The report section on how much each peer helps each client."""

from collections.abc import Callable

from markupsafe import Markup

from sarto_core.evaluation.summary import Scale
from sarto_core.report.facts import Facts
from sarto_core.report.page import Section, folded, note, paragraph, table


def peer_contributions(facts: Facts) -> Section | None:
    """Tabulate what each client's test score gains from each peer."""
    clients = facts.results["clients"]
    scores = {name: client["peers"] for name, client in clients.items() if client.get("peers")}
    if not scores:
        return None
    scale = Scale(facts.results["metric"])
    peers = [name for name in dict.fromkeys([*scores, *facts.schema.peers]) if name != facts.client]
    unit = "points of" if scale.is_share else "fall in" if scale.is_error else "gain in"
    unit += f" test {scale.name}"

    def matrix(column: str, written: Callable[[float], str]) -> Markup:
        rows = []
        for name, by_peer in scores.items():
            values = (by_peer.get(peer, {}).get(column) for peer in peers)
            rows.append([name, *("" if value is None else written(value) for value in values)])
        return table(["Client", *peers], rows)

    body = paragraph(f"What a client gains from one peer, against none ({unit}):")
    body += matrix("only", scale.gain)
    body += paragraph("What that peer still adds when all the others are there:")
    body += matrix("added", scale.gain)
    body += folded("Show how many test rows each pair has in common", matrix("rows", "{:,}".format))
    body += note(
        "Both are for the federated model, with peers left out at prediction. A peer that helps by "
        "itself and adds nothing can be absent at little cost: the others know what it does."
    )
    return Section("peers", "Who helps whom", body)
