"""Compares the clients' numbers in one column: their units, their levels and their codes.

A unit and a true difference can look alike, so neither stops a run. A client that stands apart
scales the column by its own rows, and is left out of the scale that the others share.
"""

import math
from collections.abc import Mapping
from statistics import median_low
from typing import NamedTuple

from sarto_core.data.descriptions import Anomalies, ColumnFacts, Moments
from sarto_core.data.inputs import Adjustment
from sarto_core.data.merging.differences import Difference
from sarto_core.names import name_some

_FEWEST_ROWS = 10
_FEW_CLIENTS = 7
_ROWS_FOR_CODING = 30
_SMALLEST_FACTOR = 1.8
_FACTORS = (
    2.20462,
    2.54,
    3.28084,
    7.50062,
    10,
    12,
    18.016,
    38.67,
    60,
    88.42,
    100,
    365.25,
    1e3,
)
"""Between common units, such as pounds and kilograms, or mg/dL and mmol/L of glucose."""
_REFEREED = {
    "unit": "seems to have another unit at {0}, so {0} scales it by its own rows. If so, convert it",
    "level": "lies far from the others' at {0}, so {0} centres it. If it is on another scale, say so",
    "unused": "never varies at {0}, so {0} does not use it. If it was not measured, say so",
}
"""What is said of a client that stands apart, where the server has none of its figures."""
_IF_TRUE = "If the difference is true, map it with multiply: 1."


class Scales(NamedTuple):
    """The clients that must scale a column by their own rows, and the reasons."""

    apart: dict[str, Adjustment]
    differences: list[Difference]


class _Spread(NamedTuple):
    """How much the clients that agree differ from each other."""

    means: float
    log_sizes: float
    log_deviations: float


def compare_scales(
    name: str, by_client: Mapping[str, ColumnFacts], earlier: Moments | None = None
) -> Scales:
    """Compare the clients' scales of a column with each other's, or with an `earlier` run's."""
    held = {client: facts for client, facts in by_client.items() if facts.moments.count}
    found = Scales({}, _written_units(name, held))
    _shifted_codes(name, held, found)
    for client, facts in held.items():
        if facts.apart and client not in found.apart:
            found.apart[client] = facts.apart
            text = f"Column {name} {_REFEREED[facts.apart].format(client)} in data.mapping. "
            found.differences.append(Difference(name, text + _IF_TRUE))
    varied = {c: f.moments for c, f in held.items() if f.moments.count >= _FEWEST_ROWS}
    constant = [client for client, moments in varied.items() if _is_constant(moments)]
    varied = {client: moments for client, moments in varied.items() if client not in constant}
    if not varied or len(constant) > len(varied):  # the column describes clients, not rows
        return found
    middle = _middle(varied)
    centre, spread = earlier or varied[middle], _spread(varied, varied[middle])
    others = "in the earlier run" if earlier else f"at {middle}"
    for client, facts in held.items():
        if "multiply" in facts.confirmed or client in found.apart:
            continue
        if client in constant:
            _constant(
                name, client, facts, {c: held[c] for c in varied}, centre, len(constant), found
            )
        elif adjustment := _adjustment(facts, centre, spread):
            found.apart[client] = adjustment
            found.differences.append(
                _apart(name, client, facts.moments, centre, others, adjustment)
            )
    return found


def find_anomalies(
    name: str, by_client: Mapping[str, Anomalies], pooled: Moments
) -> list[Difference]:
    """Report codes for a missing value, and outliers. `pooled` is of the values that are neither."""

    def is_code(value: float) -> bool:
        return value < -700 or not pooled.count or abs(value - pooled.mean) > 3 * pooled.std

    sure = {c: kept for c, f in by_client.items() if (kept := list(filter(is_code, f.codes)))}
    maybe = {c: [*f.codes, *f.spikes] for c, f in by_client.items() if c not in sure}
    shortest = (
        0 if len(by_client) <= _FEW_CLIENTS else 10
    )  # among many, some hold a 0 or a 9 by nature
    maybe = {
        c: kept for c, codes in maybe.items() if (kept := [v for v in codes if abs(v) >= shortest])
    }
    found = []
    for codes, evidence in ((sure, "far from all its other values"), (maybe, "oddly often")):
        if not codes:
            continue
        values = sorted({value for listed in codes.values() for value in listed})
        text = (
            f"Column {name} holds {name_some(f'{value:.15g}' for value in values)} at "
            f"{name_some(codes)}, {evidence}. If that means missing, say so in data.mapping or "
            "data.missing. If it is a true value, map the column with missing: []."
        )
        rules = {
            client: {"missing": [int(v) if v.is_integer() else v for v in listed]}
            for client, listed in codes.items()
        }
        found.append(Difference(name, text, rules, mistake=codes is sure))
    wild = [client for client, facts in by_client.items() if facts.wild]
    if wild and (
        len(wild) <= 2 or len(by_client) <= _FEW_CLIENTS
    ):  # at more clients, it is the column's nature
        text = (
            f"Column {name} has values far from all the others at {name_some(wild)}. They do not "
            "count in its scale, and are held within 10 deviations. If they are wrong, correct them."
        )
        found.append(Difference(name, text))
    return found


def _is_constant(moments: Moments) -> bool:
    return moments.std <= 1e-12 * abs(moments.mean)


def _log_size(moments: Moments) -> float:
    return math.log(math.hypot(moments.mean, moments.std) or 1e-300)


def _middle(varied: Mapping[str, Moments]) -> str:
    """The client of median size. Between two, it is the one with more rows."""
    ordered = sorted(varied, key=lambda client: _log_size(varied[client]))
    pair = ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1]
    return min(pair, key=lambda client: (-varied[client].count, client))


def _spread(varied: Mapping[str, Moments], middle: Moments) -> _Spread:
    """Median absolute deviations, scaled to standard deviations."""
    gaps = [
        (
            moments.mean - middle.mean,
            _log_size(moments) - _log_size(middle),
            math.log(moments.std / middle.std),
        )
        for moments in varied.values()
    ]
    scale = (
        1.48 if len(varied) > _FEW_CLIENTS else 0.75
    )  # of a few gaps, the median may well be a large one
    return _Spread(*(scale * median_low(map(abs, each)) for each in zip(*gaps, strict=True)))


def _adjustment(facts: ColumnFacts, centre: Moments, spread: _Spread) -> Adjustment | None:
    moments = facts.moments
    gap, usual_gap = abs(moments.mean - centre.mean), math.hypot(centre.std, spread.means)
    if moments.count < _FEWEST_ROWS:
        return ("level" if _is_constant(moments) else "unit") if gap > 30 * usual_gap else None
    if facts.binary:
        return None
    size, deviation = _log_size(moments) - _log_size(centre), math.log(moments.std / centre.std)
    chance = sum((m.std / math.exp(_log_size(m))) ** 2 / m.count for m in (moments, centre)) ** 0.5
    # Another unit multiplies the mean and the deviation alike.
    alike = abs(size - deviation) < math.log(1.6) + 2 / moments.count**0.5
    alike |= abs(size) > math.log(4) and 0.5 < deviation / size < 2  # long tails are noisy
    clear = gap > moments.std + centre.std or (abs(size) > math.log(5) and facts.categories is None)
    beyond_chance = max(math.log(_SMALLEST_FACTOR), 5 * spread.log_sizes + 4 * chance)
    if alike and clear and abs(size) > beyond_chance:
        return "unit"
    if deviation > 6 * spread.log_deviations and moments.std > 8 * usual_gap:
        return "unit"
    return "level" if gap > 6 * usual_gap + 3 * moments.std / moments.count**0.5 else None


def _apart(
    name: str, client: str, moments: Moments, centre: Moments, others: str, adjustment: Adjustment
) -> Difference:
    ratio = math.exp(_log_size(centre) - _log_size(moments))
    known = min(
        (f**sign for f in _FACTORS for sign in (1, -1)), key=lambda f: abs(math.log(f / ratio))
    )
    factor = float(f"{known if abs(math.log(known / ratio)) < 0.15 else ratio:.5g}")
    rule = (
        {"multiply": factor}
        if adjustment == "unit"
        else {"add": float(f"{centre.mean - moments.mean:.3g}")}
    )
    text = (
        f"Column {name} is {moments.mean:.4g} ± {moments.std:.3g} at {client}, and {centre.mean:.4g} ± "
        f"{centre.std:.3g} {others}. So {client} scales it by its own rows. If it has another unit "
        f"there, convert it in data.mapping. {_IF_TRUE}"
    )
    return Difference(name, text, {client: rule})


def _constant(
    name: str,
    client: str,
    facts: ColumnFacts,
    varied: Mapping[str, ColumnFacts],
    centre: Moments,
    constant: int,
    found: Scales,
) -> None:
    """A column that never varies at one client, though by the others' rows it should have."""
    value, rows = facts.moments.mean, facts.moments.count
    measured = all(other.categories is None for other in varied.values())
    # Cantelli's inequality: at least this share of another client's rows hold some other value.
    share = min(
        (gap := (other.moments.mean - value) ** 2) / (gap + other.moments.std**2)
        for other in varied.values()
    )
    far = abs(value - centre.mean) / centre.std
    unused = far > (2 if value == 0 else 6) and (measured or share > 0.9)
    odd = (1 - share) ** rows < 1e-7 or (measured and constant == 1 and rows >= 50)
    if not (unused or (odd and constant <= 2)):  # among many, it is one way in which clients differ
        return
    text = f"Column {name} is {value:.6g} in every training row at {client}, but varies elsewhere. "
    if unused:
        found.apart[client] = "unused"
        text += f"It is taken as not measured, and {client} does not use it. "
    text += (
        "If it was not measured, say so in data.mapping. If it is true, map it with multiply: 1."
    )
    rule = {"missing": [int(value) if value.is_integer() else value]}
    found.differences.append(Difference(name, text, {client: rule}))


def _shifted_codes(name: str, held: Mapping[str, ColumnFacts], found: Scales) -> None:
    """As with 0 and 1 at some clients, and 1 and 2 at all others."""
    by_codes: dict[tuple[int, ...], list[str]] = {}
    for client, facts in held.items():
        codes = list(facts.categories or ())
        whole = len(codes) > 1 and all(code.lstrip("-").isdecimal() for code in codes)
        if not whole or facts.moments.count < _ROWS_FOR_CODING:
            return
        by_codes.setdefault(tuple(sorted(map(int, codes))), []).append(client)
    if len(by_codes) != 2:
        return
    usual, odd = sorted(by_codes, key=lambda codes: (-len(by_codes[codes]), codes))
    shift = usual[0] - odd[0]
    clients = [c for c in by_codes[odd] if not {"values", "multiply"} & set(held[c].confirmed)]
    if abs(shift) == 1 and tuple(code + shift for code in odd) == usual and clients:
        text = (
            f"Column {name} holds {name_some(map(str, odd))} at {name_some(clients)}, and "
            f"{name_some(map(str, usual))} at {name_some(by_codes[usual])}. So each centres it by "
            "its own rows. If these are codes for the same things, say which in data.mapping."
        )
        found.apart.update(dict.fromkeys(clients, "level"))
        rule = {"values": dict(zip(odd, usual, strict=True))}
        found.differences.append(Difference(name, text, dict.fromkeys(clients, rule)))


def _written_units(name: str, held: Mapping[str, ColumnFacts]) -> list[Difference]:
    units: dict[str, list[str]] = {}
    for client, facts in held.items():
        if facts.unit and "multiply" not in facts.confirmed:
            units.setdefault(facts.unit, []).append(client)
    if len(units) < 2:
        return []
    places = " and ".join(f"in {unit} at {name_some(clients)}" for unit, clients in units.items())
    text = f"Column {name} is written {places}. Convert it with multiply in data.mapping."
    return [Difference(name, text, mistake=True)]
