"""Summarises the clients' gains in sentences, which the terminal and the report share."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from statistics import fmean, stdev
from typing import Any

from sarto_core.evaluation.intervals import FEWEST_ROWS, t_margin
from sarto_core.evaluation.results import Gain
from sarto_core.tasks import all_metrics

_TOO_WIDE = 0.1
"""An interval tells nothing if it reaches this far each way: 10 points, or a tenth of the error."""


class Conclusion(Enum):
    """What one client's test rows show about its gain over training alone."""

    BETTER = "better"
    UNCLEAR = "no clear gain"
    TOO_FEW = "too few rows to tell"
    KEPT = "kept alone"
    WORSE = "worse"
    UNKNOWN = "no scores"


_PHRASES = {
    Conclusion.UNCLEAR: ("shows no clear gain", "show no clear gain"),
    Conclusion.TOO_FEW: ("has too few rows to tell", "have too few rows to tell"),
    Conclusion.KEPT: (
        "keeps the model that it trained alone",
        "keep the model that they trained alone",
    ),
    Conclusion.WORSE: ("does clearly worse", "do clearly worse"),
    Conclusion.UNKNOWN: ("reported no scores", "reported no scores"),
}
_ABOUT_ONE = {
    Conclusion.BETTER: "This client clearly gains over training alone.",
    Conclusion.UNCLEAR: "This client shows no clear gain over training alone.",
    Conclusion.TOO_FEW: "This client has too few rows to tell whether it gains over training alone.",
    Conclusion.KEPT: "This client keeps the model that it trained alone.",
    Conclusion.WORSE: "This client does clearly worse than by training alone.",
    Conclusion.UNKNOWN: "This client reported no scores.",
}


@dataclass(frozen=True)
class Scale:
    """Formats one metric's numbers: shares as percentages, errors in their own units."""

    metric: str

    @property
    def name(self) -> str:
        """The metric's name for people."""
        return all_metrics()[self.metric].label

    @property
    def is_error(self) -> bool:
        """Whether less is better."""
        return all_metrics()[self.metric].is_error

    @property
    def is_share(self) -> bool:
        """Whether it is shown as a percentage."""
        return all_metrics()[self.metric].is_share

    @property
    def factor(self) -> int:
        """What a score is multiplied by when it is shown."""
        return 100 if self.is_share else 1

    def plain(self, value: float | None) -> str:
        """Format a score in the units of `results.json`."""
        if value is None:
            return "-"
        if self.is_share:
            return f"{value:.3f}"
        return f"{value:,.0f}" if 1e4 <= value < 1e12 else f"{value:.4g}"

    def score(self, value: float | None) -> str:
        """Format a score for people: a share as a percentage."""
        return self.plain(value) if not self.is_share or value is None else f"{value:.1%}"

    def gain(self, value: float) -> str:
        """Format a gain with its sign: of a share, in points."""
        size = abs(value) * self.factor
        text = f"{size:.1f}" if self.is_share else self.plain(float(f"{size:.3g}"))
        return text if not text.strip("0.") else f"{'+' if value > 0 else '-'}{text}"

    def interval(self, gain: Gain) -> str:
        """Format a gain's interval, or give an empty text if it has none."""
        if gain.low is None or gain.high is None:
            return ""
        return f"{self.gain(gain.low)} to {self.gain(gain.high)}"


def scored_rows(client: Mapping[str, Any], folds: int, split: str = "test") -> int:
    """Count the rows behind a client's scores. Under cross-validation, all rows are test rows."""
    return sum(client["rows"].values()) if folds > 1 and split == "test" else client["rows"][split]


class ResultSummary:
    """The gains and conclusions of a run's honest clients, and the sentences that state them."""

    def __init__(self, results: Mapping[str, Any]) -> None:
        self.scale = Scale(results["metric"])
        self.folds: int = results.get("folds", 1)
        self._has_models = results.get("models", True)
        self.clients = {name: c for name, c in results["clients"].items() if c["honest"]}
        self.compared = any("alone" in client["test"] for client in self.clients.values())
        self.gains = {
            name: Gain.model_validate(client["gain"])
            for name, client in self.clients.items()
            if client.get("gain")
            and None not in (self.score(name, "final"), self.score(name, "alone"))
        }
        self.conclusions = {name: self._conclude(name) for name in self.clients}
        self.counts = Counter(self.conclusions.values())

    def score(self, client: str, role: str) -> Any:
        """Return the test score of one of a client's models in the run's metric, or `None`."""
        return self.clients[client]["test"].get(role, {}).get(self.scale.metric)

    def gains_in(self, metric: str) -> dict[str, Gain]:
        """Return the gains that a mean is taken of, by client.

        Under cross-validation they are the `federated` models', since the same rows chose `final`.
        """
        if self.folds == 1:
            return self.gains if metric == self.scale.metric else {}
        found = {n: c.get("federated_gains", {}).get(metric) for n, c in self.clients.items()}
        return {name: Gain.model_validate(gain) for name, gain in found.items() if gain}

    def mean_gain_in(self, metric: str) -> Gain | None:
        """Return the clients' mean gain. Their rows are independent, so margins add in squares."""
        if not (gains := list(self.gains_in(metric).values())):
            return None
        value, count = fmean(gain.value for gain in gains), len(gains)
        widths = [g.high - g.low for g in gains if g.high is not None and g.low is not None]
        if count == 1:
            return gains[0]
        if len(widths) == count:
            margin = math.hypot(*widths) / 2 / count
        elif count >= FEWEST_ROWS:
            margin = t_margin(stdev(gain.value for gain in gains) / math.sqrt(count), count)
        else:
            return Gain(value=value)
        return Gain.model_construct(value=value, low=value - margin, high=value + margin)

    @property
    def lead(self) -> str:
        """The first sentence: who clearly gains."""
        if not self._has_models:
            return "This method makes no model. What it found is under `details` in results.json."
        if not any(client["test"] for client in self.clients.values()):
            return "No client reported its scores, so there is no gain to report."
        if not self.compared:
            return "No client was trained alone (baseline=false), so there is no gain to report."
        if len(self.clients) == 1:
            return _ABOUT_ONE[next(iter(self.counts))]
        better, count = self.counts[Conclusion.BETTER], len(self.clients)
        mean, verb = self.mean_gain_in(self.scale.metric), "gains" if better == 1 else "gain"
        if mean and (mean.low or 0) > 0:
            who = f"{better:,} of {count:,} clearly {verb}" if better else "no single gain is clear"
            return f"On average, clients gain over training alone; {who}."
        if mean and (mean.high or 0) < 0:
            return (
                f"On average, clients do worse than alone; {better:,} of {count:,} clearly {verb}."
            )
        if not better:
            return f"None of the {count:,} clients shows a clear gain over training alone."
        return f"{better:,} of {count:,} clients clearly {verb} over training alone."

    @property
    def headline(self) -> str:
        """The sentence `lead`, and one on the other clients."""
        rest = [
            f"{count:,} {phrases[count > 1]}"
            for conclusion, phrases in _PHRASES.items()
            if (count := self.counts[conclusion])
        ]
        if not self.compared or len(self.clients) == 1 or not rest:
            return self.lead
        if len(self.counts) == 1:
            return f"{self.lead} All {rest[0]}."
        others = "the rest" if self.counts[Conclusion.BETTER] else "them"
        return f"{self.lead} Of {others}, {'; '.join(rest)}."

    @property
    def average(self) -> str:
        """The sentences that give the mean gain and its interval."""
        kept = [self.conclusions[name] is Conclusion.KEPT for name in self.gains]
        if kept and all(kept):
            rows = "held-out" if self.folds > 1 else "validation"
            return f"On {rows} rows, the federation's models did no better than training alone."
        metrics = filter(None, (self.scale.metric, all_metrics()[self.scale.metric].beside))
        return " ".join(filter(None, (self._average_of(Scale(metric)) for metric in metrics)))

    def _average_of(self, scale: Scale) -> str:
        if (gain := self.mean_gain_in(scale.metric)) is None:
            return ""
        scored = [self.clients[name]["test"] for name in self.gains_in(scale.metric)]
        before, after = (
            scale.score(fmean(scores.get(role, {}).get(scale.metric) or 0 for scores in scored))
            for role in ("alone", "federated" if self.folds > 1 else "final")
        )
        subject = "Its" if len(self.clients) == 1 else "Mean"
        among = f" at the {len(scored):,} with a score" * (len(scored) < len(self.clients))
        start = f"{subject} {scale.name}{among} goes from {before} alone to {after}: "
        start += f"a gain of {scale.gain(gain.value)}"
        start += " points" if scale.is_share else ""
        if gain.low is None or gain.high is None:
            return f"{start}, on too few rows for an interval."
        chance = ", which could be chance" * (gain.low <= 0 <= gain.high and gain.low < gain.high)
        return f"{start} (95% interval {scale.interval(gain)}){chance}."

    def _conclude(self, name: str) -> Conclusion:
        client, gain = self.clients[name], self.gains.get(name)
        if client["chosen"] == "alone":
            return Conclusion.KEPT
        if "alone" not in client["test"]:
            return Conclusion.UNKNOWN
        if gain is None or gain.low is None or gain.high is None:
            return Conclusion.TOO_FEW
        if gain.low > 0:
            return Conclusion.BETTER
        if gain.high < 0:
            return Conclusion.WORSE
        reach = _TOO_WIDE * (1 if self.scale.is_share else abs(self.score(name, "alone")))
        return Conclusion.TOO_FEW if (gain.high - gain.low) / 2 > reach else Conclusion.UNCLEAR
