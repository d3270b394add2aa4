"""pFedDSH's sections of the report."""

from sarto_core.report.charts import Line, line_chart
from sarto_core.report.facts import Facts
from sarto_core.report.page import Section, note, render

_IMAGES = """<img src="data:image/png;base64,{{ png }}" alt="Synthetic images, a row for each class"
 style="width:100%;max-width:640px;image-rendering:pixelated">"""


def capacity(facts: Facts) -> Section | None:
    """Plot the share of the channels that each wave claimed, used and reused."""
    if not (shares := facts.results.get("details", {}).get("capacity")):
        return None
    names = {
        "claimed": "claimed so far",
        "used": "used by the batch",
        "reused": "of earlier batches",
    }
    lines = [
        Line(name, [(number, 100 * wave[key]) for number, wave in enumerate(shares, 1)])
        for key, name in names.items()
    ]
    body = line_chart(lines, "Batch", "Channels, %", wide=True)
    body += note("A batch reads the channels that earlier ones claimed, but cannot change them.")
    return Section("capacity", "Capacity", body)


def synthetic_images(facts: Facts) -> Section | None:
    """Show the images that the server made for replay."""
    if not (images := facts.results.get("details", {}).get("synthetic")):
        return None
    body = render(_IMAGES, png=images["png"]) + note(
        "The server made these from the newest clients' models, and never saw a row. From the top, "
        f"the classes are {', '.join(images['classes'])}."
    )
    return Section("synthetic", "Images for replay", body)
