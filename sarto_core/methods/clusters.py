"""The report section of the methods that cluster clients: CFL, IFCA and DAPA."""

from sarto_core.report.charts import matrix_chart
from sarto_core.report.defences import at_most
from sarto_core.report.facts import Facts
from sarto_core.report.page import Section, note, paragraph, table

_MOST_LISTED = 30


def cluster_section(facts: Facts) -> Section | None:
    """List the clusters in `details`, and draw the affinities between clients if there are any."""
    details = facts.details
    if not (clusters := details.get("clusters")):
        return None
    if len(clusters) == 1:
        body = paragraph("The clients were kept in one cluster.")
    else:
        rows = [
            [
                number,
                f"{len(names):,}",
                ", ".join(names[:_MOST_LISTED]) + ", …" * (len(names) > _MOST_LISTED),
            ]
            for number, names in enumerate(clusters, 1)
        ]
        body = paragraph(f"The clients fell into {len(clusters)} clusters.")
        body += table(["Cluster", "Clients", "Names"], rows, words=True)
    if affinity := details.get("affinity"):
        shown = affinity["clients"]
        sizes = [len(set(names) & set(shown)) for names in clusters]
        body += matrix_chart(shown, affinity["weights"], sizes, "Affinities between clients")
        text = "A row shows whose models a client's own is mixed from: the darker, the more."
        text += " Clients are in the order of their clusters, each of which has a frame."
        if len(shown) < (count := sum(map(len, clusters))):
            text += f" It shows {len(shown)} of {count:,} clients."
        if sketch := details.get("sketch"):
            text += f" Each sketch was private, with ε = {at_most(sketch['epsilon'])}."
            text += (
                ""
                if facts.config.private
                else " That does not cover the weights or the label counts."
            )
        body += note(text)
    return Section("alike", "Who is like whom", body)
