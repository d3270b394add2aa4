"""The page that stands in for `report.html` until a run has finished. It reloads itself."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta
from enum import StrEnum
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from sarto_core.config import Config
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.report.history import curves
from sarto_core.report.page import Section, note, page, render, table

RELOAD_SECONDS = 2
_RECENT_ROUNDS = 10
_MOST_LISTED, _MOST_UNFOLDED = 500, 12
_MOST_POINTS = 500


class State(StrEnum):
    """How a client stands, from the most to the least in need of a look."""

    REFUSED = "refused"
    WAITING = "waiting for approval"
    LATE = "late"
    OFFLINE = "offline"
    ONLINE = "online"


class Standing(NamedTuple):
    """A client's state, and the reason for it."""

    state: State
    why: str = ""


_COLOURS = dict(zip(State, ("#b3362b", "#8a5bb5", "#c77d0a", "#7b8794", "#1f8a55"), strict=True))
_OPENING = """<div class="verdict"><p class="lead">{{ lead }}</p><p>{{ more }}</p>
<ul class="tally">
{% for state, count, colour in tally %}
<li style="border-color: {{ colour }}"><b>{{ count }}</b> {{ state }}</li>
{% endfor %}
</ul></div>"""

History = Sequence[Mapping[str, Any]]


def progress_page(
    config: Config, history: History, standings: Mapping[str, Standing], stopped: str | None
) -> str:
    """Make the page of a run that goes on, or that has `stopped` for some reason."""
    lead, more = _stage(config, history)
    if stopped:
        lead, more = f"The run stopped after {len(history)} rounds.", stopped
    counts = Counter(standing.state for standing in standings.values())
    tally = [(str(s), counts[s], _COLOURS[s]) for s in reversed(State) if counts[s]]
    sections = [Section("progress", "", render(_OPENING, lead=lead, more=more, tally=tally))]
    scored = (name for record in history for name in record["val"].get("federated", {}))
    metric = next((name for name in scored if name != "loss"), "loss")
    sections += filter(None, [_clients(standings), curves(_thinned(history), metric)])
    title = f"{Path(config.algorithm.name).stem} on {config.data.name}"
    subtitle = f"As of {time.strftime('%Y-%m-%d %H:%M:%S %Z')}"
    return page(title, subtitle, sections, reload=None if stopped else RELOAD_SECONDS)


def _stage(config: Config, history: History) -> tuple[str, str]:
    done, rounds = len(history), config.rounds * config.batch_count
    if not done:
        return "Starting.", "The time left will be known after the first round."
    if done >= rounds or (history[-1]["converged"] and config.batch_count == 1):
        return f"All {done} rounds are done.", "Each client is now choosing and testing its model."
    each = median(record["seconds"] for record in history[-_RECENT_ROUNDS:])
    bound = "At most" if AlgorithmFile.named(config.algorithm.name).parts else "About"
    left = timedelta(seconds=round(each * (rounds - done)))
    return (
        f"Round {done + 1} of {rounds}.",
        f"{bound} {left} left (hours:minutes:seconds), and then the final evaluation.",
    )


def _clients(standings: Mapping[str, Standing]) -> Section | None:
    if not standings:
        return None
    order = list(State)
    ranked = sorted(standings.items(), key=lambda item: order.index(item[1].state))
    rows = [[name, str(state), why] for name, (state, why) in ranked[:_MOST_LISTED]]
    # A reload closes whatever was unfolded, so all who need a look stay in view.
    shown = max(_MOST_UNFOLDED, sum(row[1] != State.ONLINE for row in rows))
    body = table(["Client", "State", "Why"], rows[:shown], words=True)
    if len(standings) > shown:
        body += note(f"{len(standings) - min(shown, len(rows)):,} more are not listed.")
    return Section("clients", "Clients", body)


def _thinned(history: History) -> History:
    return history[::-1][:: 1 + len(history) // _MOST_POINTS][::-1]
