"""A study in plain words, for whoever approves it."""

import json
import textwrap
from collections.abc import Mapping
from typing import Any

from client_app.policy import Policy, known_as
from client_app.study.terms import Study
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.compatibility import fixed_split
from sarto_core.config.data import NO_TARGET, USUAL_FOLDS
from sarto_core.config.defences import DpSgd
from sarto_core.config.groups import choices, compose_groups
from sarto_core.names import printable

_READING = {
    "text": "The model reads the FREE TEXT in {}, and what leaves can show which words occur.",
    "event": "Whether the time ended in the event is read from {}.",
    "exposure": "Each count is taken over the exposure in {}.",
    "positive": "These values count as the outcome: {}.",
    "missing": "These cells count as empty, and a row whose target is one is left out: {}.",
    "mapping": "Columns are renamed or recoded, which can leave rows out: {}.",
    "key": "Rows are matched with other sites' by {}.",
}


def in_plain_words(study: Study, policy: Policy) -> dict[str, str]:
    """Describe a study under five headings."""
    terms = study.row_terms(policy)
    data = {key.removeprefix("data."): v for key, v in terms.items() if key.startswith("data.")}
    usual = compose_groups({"data": data["name"]})["data"]
    target, ignored, declared = data.pop("target"), data.pop("ignore", 0), data.pop("schema", 0)
    columns = "Every column of the file" if policy.kind == "table" else "All that --data names"
    if declared:
        columns = _listed(list(declared["features"]))
    elif left_out := [*policy.table.get("ignore", ()), *(ignored or ())]:
        columns += f", but for {_listed(left_out)}"
    reading = [
        _READING.get(key, f"data.{key} is {{}}.").format(_listed(value))
        for key, value in data.items()
        if value not in (None, usual.get(key))
    ]
    sections = {
        "Target": _target(study, policy, target),
        "Columns": f"{columns}.",
        "Rows": " ".join([*(reading or ["Every row that has a target."]), _split(study, policy)]),
        "Algorithm": _algorithm(study, policy),
        "What leaves": _leaving(study, policy),
    }
    return {heading: printable(text) for heading, text in sections.items()}


def as_text(words: Mapping[str, str]) -> str:
    """Lay the headings out for a terminal."""
    return "\n".join(
        textwrap.fill(text, 100, initial_indent=f"{heading:14}", subsequent_indent=" " * 14)
        for heading, text in words.items()
    )


def _listed(value: Any) -> str:
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _target(study: Study, policy: Policy, target: str | None) -> str:
    holder = study.config.algorithm.settings.get("labels_at")
    if study.config.algorithm.lacks_labels(policy.name):
        return f"There is none here: this site's columns help {holder} to predict its own."
    if target == NO_TARGET:
        return "There is none: the columns are only described."
    text = f"It predicts {target or 'the label of each sample'}."
    if holder == policy.name:
        text += (
            " THE SERVER AND THE OTHER SITES CAN TELL EACH TRAINING ROW'S LABEL from what is sent."
        )
    return text


def _split(study: Study, policy: Policy) -> str:
    split, seed = study.config.split, study.config.seed
    how = "at random" if split.by == "random" else f"by {split.by}"
    text = (
        f"They are split {how}, with seed {seed}: {100 * split.val:g}% for validation, "
        f"{100 * split.test:g}% for testing and the rest for training."
    )
    if split.group_column:
        text += f" Rows of one {split.group_column} stay together."
    file = _file(study, policy)
    if split.folds == "clients":
        text += " All are trained and tested on, and one of the fits leaves this site out."
    elif (
        file
        and file.parts
        and split.folds != 1
        and not (study.config.private or fixed_split(study.config))
    ):
        folds = USUAL_FOLDS if split.folds == "auto" else split.folds
        text += (
            f" Unless there are very many, all are also trained and tested on, in {folds} folds."
        )
    return text


def _file(study: Study, policy: Policy) -> AlgorithmFile | None:
    """The site's own copy: the study's name for it may be a path at the server."""
    if study.config.algorithm.name in choices("algorithm"):
        return AlgorithmFile.named(study.config.algorithm.name)
    allowed = {known_as(code): code for code in policy.allow}
    return AlgorithmFile.of_finished_run(allowed.get(study.algorithm, "/"))


def _algorithm(study: Study, policy: Policy) -> str:
    config, file = study.config, _file(study, policy)
    text = study.algorithm + (f": {file.about}." if file and file.about else ".")
    if study.unmasked and (settings := config.algorithm.settings):
        text += f" Its settings are {', '.join(f'{k}={v}' for k, v in settings.items())}."
    elif formula := config.algorithm.settings.get("formula"):
        text += f" Its formula is {formula}."
    if config.aggregator.name != "mean":
        text += f" Updates are combined by {config.aggregator.name}."
    if config.clients_per_round:
        text += f" Only {config.clients_per_round} clients train in a round."
    if batch := study.method_terms(policy)["train.batch_size"]:
        text += f" A step takes only {batch} rows."
    return text


def _leaving(study: Study, policy: Policy) -> str:
    privacy, file = study.config.privacy, _file(study, policy)
    fewest = max(policy.min_clients, privacy.shared_by or 0)
    text = (
        "This site's updates and column statistics leave masked, and the server gets only their "
        f"sum over at least {fewest} clients. One other site sees the columns' rounded "
        "means and deviations, to compare units."
    )
    if study.unmasked:
        text = (
            "THIS SITE'S UPDATES CAN BE SEEN BY THEMSELVES, and can reveal rows. The server may "
            f"hold {file.server_holds if file else 'whatever the algorithm sends'}."
        )
    if not isinstance(privacy, DpSgd):
        if policy.kind == "table" and policy.share_labels:
            own = ", with a column of this site's own" * policy.share_description
            text += f" The server may also ask for a table that describes all sites' columns{own}."
        return (
            f"{text} Row counts, column names, categories and scores leave unmasked, where at least "
            f"{policy.min_rows} rows stand behind them and {policy.min_count} hold each value."
        )
    text = text.partition(" One other site")[0]
    text += f" All has noise, for ε = {privacy.epsilon:g} at δ = {privacy.delta:g} in each run."
    if privacy.shared_by:
        text += (
            f" The site adds only its share of that noise, so ε holds only if {privacy.shared_by} "
            "clients of each sum do not collude with the server."
        )
    return text
