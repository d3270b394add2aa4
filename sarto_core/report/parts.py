"""The section on what the data chose for a table's model."""

from sarto_core.report.charts import PALETTE, Line, line_chart
from sarto_core.report.facts import Facts
from sarto_core.report.page import Section, note, table

_NAMES = {"glm": "Linear model", "trees": "Boosted trees", "forest": "Own forest"}


def fitted_parts(facts: Facts) -> Section | None:
    """List the model's parts, with their weights in the blend and their learning curves."""
    details, weights = facts.details, facts.details.get("blend", {})
    if facts.client:
        weights = facts.results["clients"][facts.client].get("blend", {}).get("weights", {})
    said = {}
    if (glm := details.get("glm")) and facts.config.private:
        said["glm"] = f"{glm['steps']} exchanges with noise. Each client fitted its own effects."
    elif glm:
        spreads = {"the intercept": glm["intercept_spread"], "a typical slope": glm["slope_spread"]}
        varying = " and ".join(f"{size:.2f} for {name}" for name, size in spreads.items() if size)
        said["glm"] = f"{glm['steps']} steps, penalty {glm['penalty']:.3g}."
        said["glm"] += f" The deviation between clients is {varying}." * bool(varying)
    if trees := details.get("trees"):
        said["trees"] = f"{sum(trees['trees']):,} trees of depth {trees['depth']}."
    rows = [
        [label, f"Weight {weights.get(name, 1):.2f}. " * (name in weights) + said.get(name, "")]
        for name, label in _NAMES.items()
        if name in weights or name in said
    ]
    if not rows:
        return None
    body = table(["Part", "What the data chose"], rows, words=True)
    if len(rows) > 1 and not facts.client:
        body += note(
            "These are the federation's weights. Each client moves them toward its own best."
        )
    lines = [
        Line(_NAMES[name], points, colour)
        for name, colour in zip(said, PALETTE, strict=False)
        if (points := _held_out(facts, f"{name}_held_out"))
    ]
    if lines:
        body += line_chart(lines, "Round", "Loss on held-out rows", wide=True)
    return Section("parts", "What the model is made of", body)


def _held_out(facts: Facts, key: str) -> list[tuple[float, float]]:
    return [(r["round"], r["numbers"][key]) for r in facts.history if key in r["numbers"]]
