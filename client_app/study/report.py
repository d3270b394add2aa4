"""`privacy.html`: what a site has agreed to and what has left it, for its privacy officer."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from markupsafe import Markup

from client_app.policy import AUDIT_LOG, Policy
from client_app.study.approvals import Approvals
from client_app.study.peers import peers_met
from client_app.study.wording import in_plain_words
from sarto_core.masking.keys import Identity
from sarto_core.releases import MEANINGS, Kind
from sarto_core.report.defences import at_most
from sarto_core.report.page import Section, note, page, paragraph, table
from sarto_core.storage import write_text

FILE = "privacy.html"
_APPROVED_BY = {
    "join": "the `sarto join` line",
    "kit": "joining with a kit",
    "approve": "`sarto approve`",
    "upgrade": "having joined that run under an earlier version",
}


@dataclass
class _Tally:
    """The replies that held one kind of information, masked or not."""

    replies: int = 0
    rows: list[int] = field(default_factory=list)


@dataclass
class _Log:
    """What `sent.jsonl` adds up to."""

    runs: dict[str, dict[tuple[str, bool], _Tally]] = field(default_factory=dict)
    times: list[str] = field(default_factory=list)
    refusals: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    """Each text that was sent in place of an answer, and how often."""
    spent: dict[str, Any] | None = None
    unreadable: int = 0


def write_privacy_report(site: Path) -> Path:
    """Write the page from a site's flags, its approvals and its log."""
    policy, sent = Policy.load(site), _read_log(site / AUDIT_LOG)
    sections = [
        _overview(sent),
        *_runs(sent),
        _refusals(sent),
        _studies(Approvals.load(site), policy),
        _rules(policy),
        _peers(site, policy),
    ]
    span = f"{sent.times[0]} to {sent.times[-1]}" if sent.times else "Nothing has been sent"
    title, subtitle = f"What has left {policy.name}", f"{span} · {policy.data}"
    write_text(site / FILE, page(title, subtitle, filter(None, sections)))
    return site / FILE


def _read_log(path: Path) -> _Log:
    sent = _Log()
    for line in _lines(path):
        try:
            record = json.loads(line)
        except ValueError:  # as a power cut leaves one
            sent.unreadable += 1
            continue
        sent.times.append(record["time"])
        header = record.get("header", {})
        sent.spent = header.get("privacy") or sent.spent
        if text := record.get("refusal") or record.get("error") or header.get("declined"):
            sent.refusals[text] += 1
        rows_by_kind: dict[tuple[str, bool], list[int]] = defaultdict(list)
        # Format 1's log names no kinds.
        unnamed = (
            {"": {"kinds": [Kind.OTHER]}} if header and record["kind"] != "query.hello" else {}
        )
        for part in record.get("releases", unnamed).values():
            for kind in part["kinds"]:
                rows = [part["rows"]] if part.get("rows") else []
                rows_by_kind[kind, part.get("masked", False)] += rows
        for key, rows in rows_by_kind.items():
            run = sent.runs.setdefault(str(record["run"] or ""), defaultdict(_Tally))
            run[key].replies += 1
            run[key].rows += rows
    return sent


def _lines(path: Path) -> Iterator[bytes]:
    if path.exists():
        with path.open("rb") as file:
            yield from file


def _overview(sent: _Log) -> Section:
    def replies(masked: bool) -> int:
        tallies = (run.get((Kind.MODEL_UPDATE, masked)) for run in sent.runs.values())
        return sum(tally.replies for tally in tallies if tally)

    text = (
        f"The site has sent {len(sent.times):,} replies. {replies(True):,} held a masked update, "
        f"and {replies(False):,} an update without a mask."
    )
    if older := sum((Kind.OTHER, False) in run for run in sent.runs.values()):
        text += f" In {older:,} runs, parts of no declared kind left unmasked."
    if sent.spent:
        text += f" Its private runs have spent ε = {at_most(sent.spent['epsilon'])} in all."
        if alone := sent.spent.get("epsilon_colluding"):
            text += f" If all other clients collude with the server, that is {at_most(alone)}."
    if sent.unreadable:
        text += f" Lines of the log that cannot be read: {sent.unreadable:,}."
    return Section("overview", "", paragraph(text) + note(f"Every reply is listed in {AUDIT_LOG}."))


def _runs(sent: _Log) -> Iterator[Section]:
    for number, (name, tallies) in enumerate(sent.runs.items()):
        rows = [
            [
                f"{MEANINGS.get(kind, kind)} ({kind})",
                "masked" if masked else "readable",
                f"{tally.replies:,}",
                f"{min(tally.rows):,}" if tally.rows else "-",
            ]
            for (kind, masked), tally in sorted(tallies.items())
        ]
        titles = ["What left", "To the server", "Replies", "Fewest rows behind it"]
        yield Section(
            f"run-{number}",
            f"Run {name}"
            if name
            else "Outside any run: greetings, `sarto check` and `sarto describe`",
            table(titles, rows, words=True),
        )


def _refusals(sent: _Log) -> Section | None:
    if not sent.refusals:
        return None
    rows = [[text, f"{count:,}"] for text, count in sent.refusals.items()]
    return Section(
        "refusals", "Sent in place of an answer", table(["Text", "Times"], rows, words=True)
    )


def _studies(record: Approvals, policy: Policy) -> Section:
    listed = [(f"Approved by {_APPROVED_BY[a.by]}, {a.time}", a.study) for a in record.approved]
    listed += [("Declined", study) for study in record.declined]
    if record.waiting and record.waiting not in record.declined:
        listed.append(("Waiting", record.waiting))
    tables = (
        table(["Study", status], in_plain_words(study, policy).items(), words=True)
        for status, study in listed
    )
    none = (
        "None yet."
        if policy.holds_a_file
        else "The site holds a public data set, which needs none."
    )
    return Section("studies", "Studies", Markup().join(tables) or paragraph(none))


def _rules(policy: Policy) -> Section:
    rows: list[list[Any]] = [
        ["Fewest rows behind anything that leaves", "--min-rows", policy.min_rows],
        ["Fewest rows of a value that is named or counted", "--min-count", policy.min_count],
        [
            "Fewest rows a parameter, in an unmasked fit",
            "--rows-per-parameter",
            policy.rows_per_parameter,
        ],
        ["Fewest clients in a sum that is opened", "--min-clients", policy.min_clients],
        ["Class counts leave", "--no-share-labels", "yes" if policy.share_labels else "no"],
        ["Scores leave", "--keep-scores", "no" if policy.keep_scores else "yes"],
        [
            "Its own column in Table 1",
            "--share-description",
            "yes" if policy.share_description else "no",
        ],
        ["Limit on ε over all runs", "--max-epsilon", policy.max_epsilon or "none"],
        ["May run unmasked", "--allow-unmasked", ", ".join(policy.allow_unmasked) or "none"],
        ["Code that runs may use", "--allow", ", ".join(policy.allow) or "sarto's own"],
    ]
    shown = [[rule, flag, str(value)] for rule, flag, value in rows]
    return Section("rules", "Today's rules", table(["Rule", "Flag", "Value"], shown, words=True))


def _peers(site: Path, policy: Policy) -> Section:
    rows = [[f"{policy.name} (this site)", Identity.of(site).public.fingerprint, ""]]
    for name, fingerprint in peers_met(site).items():
        pinned = (policy.peers or {}).get(name) == fingerprint
        rows.append([name, fingerprint, "pinned" if pinned else "on the server's word"])
    remark = note(
        "A mask hides an update only if the other clients are real. Compare these fingerprints with "
        "each site, and then give them to `sarto join --peers`."
    )
    body = table(["Client", "Fingerprint", "Trusted"], rows, words=True) + remark
    return Section("peers", "Identities", body)
