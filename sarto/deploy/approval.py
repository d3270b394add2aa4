"""`sarto approve`: shows a site's operator the study that waits, and records the answer."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from client_app.gate.admission import admit_config
from client_app.policy import FILE, Policy
from client_app.study.approvals import Approvals, Source
from client_app.study.terms import Study
from client_app.study.wording import in_plain_words
from sarto_core.data.sources import open_site_dataset
from sarto_core.errors import UserError
from sarto_core.protocol.messages import Setup


def approve(
    site: str | Path, yes: bool | Callable[[dict[str, str]], bool] = False
) -> dict[str, str] | None:
    """Return the study that waits at a site, in plain words by heading, or `None` if there is none.

    With `yes=True` it is approved. A function is given those words, and approves or declines.
    """
    folder = Path(site).expanduser().absolute()
    if not (folder / FILE).is_file():
        raise UserError(f"{site} is not a site's folder. Give the --dir of `sarto join`.")
    policy, record = Policy.load(folder), Approvals.load(folder)
    if (study := record.waiting) is None:
        return None
    words = in_plain_words(study, policy) | {"Why it waits": f"Because {record.reason}."}
    if callable(yes) and not yes(words):
        with Approvals.changing(folder) as record:
            record.declined.append(study)
    elif yes:
        record_approval(folder, study, policy, "approve")
    return words


def record_approval(site: Path, study: Study, policy: Policy, by: Source) -> None:
    """Approve a study, unless it and an earlier one would together give a few rows away."""
    approved = Approvals.load(site).approved
    if by == "kit" and any(one.by == "kit" and one.study == study for one in approved):
        return
    for before in (one.study for one in approved):
        noised = before.config.private or study.config.private
        if noised or not study.row_changes(before, policy):
            continue
        if few := _few_rows_apart(site, policy, before, study):
            raise UserError(
                f"This study cannot be approved: its rows differ by only {few} from those of one "
                "that the site has approved, so the server could subtract the answers and learn "
                "about those rows. Ask for the earlier settings. If the rows are wrong, correct the "
                "file, or give data.missing or data.mapping on the `sarto join` line."
            )
    with Approvals.changing(site) as record:
        record.approve(study, by, policy)


def _few_rows_apart(site: Path, policy: Policy, *studies: Study) -> int:
    """By how many rows two studies differ in today's file, if by a few in any part of it."""
    with suppress(UserError):  # the site gives no answer under a study that it cannot read
        first, second = (_row_sets(site, policy, study) for study in studies)
        gaps = (max(len(a - b), len(b - a)) for a in first for b in second)
        return min((gap for gap in gaps if 0 < gap < policy.min_count), default=0)
    return 0


def _row_sets(site: Path, policy: Policy, study: Study) -> list[set[object]]:
    """The training rows, those and the validation rows, and all: by place, and by their cells too."""
    config = admit_config(Setup(start="", config=study.config), policy, site)
    source = open_site_dataset(config, policy.name, policy.data, policy.secret, policy.local_data)
    sets: list[set[object]] = []
    places, cells = set[object](), set[object]()
    for numbers, hashes in source.row_hashes(policy.name):
        places = places | set(numbers.tolist())
        cells = cells | set(zip(numbers.tolist(), hashes.tolist(), strict=True))
        sets += [places, cells]
    return sets
