"""The sections that a report opens with: who gains, and by how much."""

from sarto_core.evaluation.summary import Conclusion
from sarto_core.names import name_some
from sarto_core.report.charts import GREY, MOST_NAMED, Interval, interval_chart
from sarto_core.report.facts import Facts
from sarto_core.report.page import Section, note, paragraph, render

COLOURS = {
    Conclusion.BETTER: "#0a7d55",
    Conclusion.UNCLEAR: "#1f63b0",
    Conclusion.TOO_FEW: GREY,
    Conclusion.KEPT: "#8c6239",
    Conclusion.WORSE: "#c2410c",
    Conclusion.UNKNOWN: "#c3cad2",
}

_OPENING = """<div class="verdict">
<p class="lead">{{ lead }}</p>
{% for sentence in sentences if sentence %}<p>{{ sentence }}</p>{% endfor %}
{% if tally %}<ul class="tally">{% for count, words, colour in tally %}
<li style="border-color:{{ colour }}"><b>{{ count }}</b> {{ words }}</li>
{% endfor %}</ul>{% endif %}
</div>"""


def opening(facts: Facts) -> Section:
    """State who gains over training alone."""
    summary, sentences, tally = facts.summary, [facts.summary.average], []
    if summary.compared and len(summary.clients) > 1:
        tally = [
            (f"{count:,}", outcome.value, COLOURS[outcome])
            for outcome in Conclusion
            if (count := summary.counts[outcome])
        ]
        named = [
            f"Clearly {outcome.value}: {name_some(map(_called, names))}."
            for outcome in (Conclusion.BETTER, Conclusion.WORSE)
            if (
                names := [
                    name
                    for name, conclusion in summary.conclusions.items()
                    if conclusion is outcome
                ]
            )
        ]
        sentences.append(" ".join(named))
    if attackers := len(facts.results["clients"]) - len(summary.clients):
        sentences.append(f"Simulated attackers ({attackers:,}) are left out of every score.")
    if skipped := facts.results.get("skipped"):
        sentences.append(f"No result from {name_some(skipped)}: see the notices below.")
    body = render(_OPENING, lead=summary.lead, sentences=sentences, tally=tally)
    return Section("verdict", "", body)


def gain_by_client(facts: Facts) -> Section | None:
    """Plot each client's gain with its interval."""
    summary, scale = facts.summary, facts.summary.scale
    if all(summary.conclusions[name] is Conclusion.KEPT for name in summary.gains):
        return None
    many = len(summary.clients) > MOST_NAMED
    rows = []
    for name, outcome in summary.conclusions.items():
        gain, remark = summary.gains.get(name), outcome.value
        if gain and outcome is not Conclusion.KEPT:
            remark = f"{scale.gain(gain.value)}, {remark}"
        ends = (gain.value, gain.low, gain.high) if gain else (None,) * 3
        value, low, high = (None if end is None else end * scale.factor for end in ends)
        if (gain and outcome is not Conclusion.KEPT) or not many:
            rows.append(Interval(name, value, low, high, COLOURS[outcome], remark))
    rows.sort(key=lambda row: (row.value is None, -(row.value or 0)))
    label = (
        f"{'Fall' if scale.is_error else 'Gain'} in {scale.name}" + ", in points" * scale.is_share
    )
    drawn = {row.colour for row in rows}
    legend = {outcome.value: colour for outcome, colour in COLOURS.items() if colour in drawn}
    body = paragraph(
        "The final model is compared with one trained on the client's own rows alone, on test rows "
        "that neither has seen. The dot is the measured gain, and the line its 95% interval."
        + (" Each line is a client, from the largest gain to the smallest." if many else "")
    )
    body += interval_chart(rows, label, ("← worse", "better →"), legend)
    reach = (
        "10 points"
        if scale.is_share
        else f"a tenth of the {'error' if scale.is_error else 'score'}"
    )
    meanings = {
        Conclusion.BETTER: "“Better”: the whole interval is above zero.",
        Conclusion.UNCLEAR: "“No clear gain”: the interval includes zero.",
        Conclusion.TOO_FEW: "“Too few rows to tell”: the interval includes zero and reaches more than "
        f"{reach} each way, or the test rows allow none.",
        Conclusion.KEPT: "“Kept alone”: the model trained alone did best on held-out rows, so it is "
        "the final one" + (" and the client is not drawn." if many else "."),
        Conclusion.WORSE: "“Worse”: the whole interval is below zero.",
    }
    said = [text for outcome, text in meanings.items() if summary.counts[outcome]]
    if len(summary.gains) >= 20:
        said.append("By chance alone, up to 1 client in 40 would look better, and as many worse.")
    return Section(
        "gains", "Gain" if facts.client else "Gain by client", body + note(" ".join(said))
    )


def _called(name: str) -> str:
    return f"client {name}" if name.isdigit() else name
