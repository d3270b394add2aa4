"""Turns the server's configuration into the one that a site runs, or refuses it.

Only text can name a file or a module. So a setting that takes free text is refused unless it is
listed here: as harmless, as the site's own to set, or as code that the operator must have allowed.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError

from client_app.policy import Policy, known_as, run_folder
from sarto_core.config import Config, from_stored
from sarto_core.config.algorithms import Accepts, AlgorithmFile
from sarto_core.config.compatibility import check_shared_noise
from sarto_core.config.data import NO_TARGET, USUAL_FOLDS, TableData
from sarto_core.config.formula import read_formula
from sarto_core.config.groups import choices
from sarto_core.config.mapping import (
    EVERY_CLIENT,
    DataMapping,
    on_top,
    rules_for,
    source_name,
)
from sarto_core.config.pretrained import with_hub_models
from sarto_core.data.inputs import TableInputs
from sarto_core.data.normalisation import column_key
from sarto_core.data.schema import Schema
from sarto_core.errors import UserError, first_problem
from sarto_core.protocol.messages import Setup
from sarto_core.user_functions import is_function

_ABOUT_COLUMNS_AND_CELLS = frozenset(
    {
        *("split.by", "split.group", "data.target", "data.client_column", "data.positive"),
        *("data.ignore", "data.numbers", "data.categories", "data.columns", "data.missing"),
        *("data.encoding", "data.sheet", "data.schema.classes", "data.schema.features"),
        *("data.classes", "data.path_column", "data.key", "split.cuts"),
        *("data.known", "data.mapping", "data.event", "data.exposure", "data.text"),
    }
)
_LABELS = frozenset({"preset.name", "model.head", "data.task", "data.schema.task"})
_SET_BY_THE_SITE = frozenset({"out", "init", "engine.dir", "data.path", "model.weights"})
_ONLY_IF_ALLOWED = frozenset(
    {"algorithm.name", "model.factory", "model.backbone", "train.loss", "metric"}
    | {"data.factory", "data.embed"}
)


def admit_config(setup: Setup, policy: Policy, site: Path) -> Config:
    """Return the config that the site runs. Raises `UserError` if it takes no part."""
    try:
        asked = setup.config.for_client(policy.name)
    except ValidationError as error:
        raise UserError(f"clients.{policy.name}.data holds a setting that is not valid.") from error
    known = _ABOUT_COLUMNS_AND_CELLS | _LABELS | _SET_BY_THE_SITE | _ONLY_IF_ALLOWED
    if unknown := [key for key in free_text(asked) if key not in known]:
        raise _could_be_a_path(unknown[0])
    if policy.max_epsilon and asked.split.by != "random":
        raise UserError(
            f"This site has --max-epsilon {policy.max_epsilon:g}, and takes only split.by=random: "
            "in an ordered split one row moves others in or out of training. Leave split.by out."
        )
    if setup.data_schema:
        _check_schema(setup.data_schema, asked)
    tree = asked.model_dump()
    tree["out"] = str(run_folder(site, setup.run)) if setup.run else None
    tree["init"] = str(run_folder(site, setup.earlier_run)) if setup.earlier_run else None
    tree["engine"] = {"name": "deployment", "dir": str(site)}
    tree["data"] = _data(tree["data"], policy)
    tree["algorithm"] = _algorithm(asked, policy)
    tree["model"] = _model(tree["model"], policy)
    if asked.train.loss:
        tree["train"]["loss"] = _own_copy("train.loss", asked.train.loss, policy)
    if is_function(asked.metric):
        tree["metric"] = _own_copy("metric", asked.metric, policy)
    if not policy.allow_attacks:
        tree["attack"] = {"name": "none"}
    tree["device"] = policy.device or asked.device
    if policy.threads or isinstance(asked.threads, int):
        tree["threads"] = policy.threads or min(int(asked.threads), os.cpu_count() or 1)
    return with_hub_models(from_stored(tree), partial(_allowed_model, policy))


def _allowed_model(policy: Policy, asked: str) -> str:
    """A name may be downloaded. A folder stands in for the model that has its name."""
    name = asked if Path(asked).is_absolute() else asked.partition("@")[0]
    for allowed in policy.allow_backbone:
        if Path(allowed).is_absolute() and Path(allowed).name == Path(name).name:
            return allowed
        if allowed in (name, asked) and not Path(asked).is_absolute():
            return asked
    wanted = f"FOLDER/{Path(name).name}" if Path(name).is_absolute() else name
    raise UserError(
        f"The site must allow this pretrained model: sarto join --allow-backbone {wanted[:120]}"
    )


def _check_schema(schema: Schema, asked: Config) -> None:
    """A site has approved settings, so the schema may ask for nothing that they do not say."""
    by_client = asked.split.folds == "clients"
    if not by_client and (
        schema.left_out or schema.folds not in (1, USUAL_FOLDS, asked.split.folds)
    ):
        raise UserError(
            f"The run's schema has {schema.folds} folds, which split.folds does not say."
        )
    if (
        isinstance(schema.inputs, TableInputs)
        and isinstance(asked.data, TableData)
        and not {*map(column_key, schema.inputs.texts)} <= asked.data.text_keys
    ):
        raise UserError("The run's schema reads free text that data.text does not say.")
    if isinstance(inputs := schema.inputs, TableInputs) and inputs.design:
        formula = asked.algorithm.formula
        terms = read_formula(formula, list(inputs.features)) if formula else []
        allowed = {factor.expression for term in terms for factor in term}
        parts = [part for one in inputs.design.inputs for part in one.parts if part.kind == "value"]
        if not terms or any(part.source not in allowed for part in parts):
            raise UserError("The run's schema has inputs that algorithm.formula does not say.")


def free_text(section: BaseModel, prefix: str = "") -> Iterator[str]:
    """Return the keys that are set, and whose type takes any text."""
    for name, field in type(section).model_fields.items():
        value, key = getattr(section, name), prefix + (field.alias or name)
        if isinstance(value, BaseModel):
            yield from free_text(value, f"{key}.")
        elif value and _takes_text(field.annotation):
            yield key


def _takes_text(annotation: Any) -> bool:
    if get_origin(annotation) is Literal:
        return False
    if get_origin(annotation) is Annotated:
        return _takes_text(get_args(annotation)[0])
    if members := get_args(annotation):
        return any(map(_takes_text, members))
    return annotation not in (bool, int, float, type(None))


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_numeric, value))
    return isinstance(value, int | float | None)


def _could_be_a_path(key: str) -> UserError:
    return UserError(
        f"{key} could name a file or a module, and a site does not take that from the server. "
        "Leave it out."
    )


def _data(asked: dict[str, Any], policy: Policy) -> dict[str, Any]:
    held = policy.kind if policy.holds_a_file else policy.data
    if asked["name"] != held:
        raise UserError(f"data={asked['name']}: this site holds data={held}. Ask for that.")
    if not policy.holds_a_file:
        return asked | {"path": None}
    if asked.get("limit"):
        raise UserError("data.limit samples all clients' rows together. Leave it out.")
    local = policy.table
    if "target" in local and asked.get("target") == NO_TARGET:
        asked = asked | {"target": None}
    if asked.get("factory"):
        asked = asked | {"factory": _own_copy("data.factory", asked["factory"], policy)}
    if "target" in local:
        # With any of these the server could pass another column off as the target.
        for key in ("target", "columns", "path_column", "sheet"):
            if asked.get(key) not in (None, local.get(key)) and (
                key == "target" or key not in local
            ):
                raise UserError(
                    f"data.{key}: this site reads its file by its own settings, with "
                    f"data.target={local['target']}. Ask for that, or have the site change them."
                )
    for key in {"event", "exposure"} & local.keys():
        if asked.get(key) not in (None, local[key]):
            raise UserError(f"data.{key}: this site has data.{key}={local[key]}. Ask for that.")
    lists = {
        key: [*(asked[key] or ()), *local[key]] for key in ("ignore", "missing") if key in local
    }
    mapping = {"mapping": _mapping(asked["mapping"], policy)} if "mapping" in asked else {}
    return asked | local | lists | mapping | {"path": policy.data}


def _mapping(asked: dict[str, Any] | None, policy: Policy) -> DataMapping | None:
    """The server's rules for this site, with the site's own on top."""
    parts = TypeAdapter(DataMapping).validate_python(asked or {})
    rules, local = rules_for(parts, policy.name), policy.rules
    if target := policy.table.get("target"):
        columns = policy.target.target_columns
        pinned = {column_key(n) for name in columns for n in (name, source_name(name, local))}
        for name, rule in rules.items():
            moved = rule.source and {column_key(name), column_key(rule.source)} & pinned
            if moved and rule.source != getattr(local.get(name), "source", None):
                raise UserError(
                    f"data.mapping would put another column in the place of {target}, which this "
                    "site has named as its target. The site can do so: sarto join data.mapping=FILE"
                )
    if not (rules or local):
        return None
    named = {*parts.get(policy.name, {}), *local}
    merged = on_top(rules, local)
    return {
        EVERY_CLIENT: {name: rule for name, rule in merged.items() if name not in named},
        policy.name: {name: rule for name, rule in merged.items() if name in named},
    }


def _model(asked: dict[str, Any], policy: Policy) -> dict[str, Any]:
    settings = dict(asked)
    if asked.get("factory"):
        settings["factory"] = _own_copy("model.factory", asked["factory"], policy)
    if asked["weights"]:
        if policy.weights is None:
            raise UserError(
                "model.weights is a file of the server's. Copy it to the site, and name it there: "
                "sarto join --weights FILE"
            )
        settings["weights"] = policy.weights
    elif asked.get("pretrained") and asked["backbone"] not in policy.allow_backbone:
        raise UserError(
            "This model's weights are a download, which the site must allow: "
            f"sarto join --allow-backbone {asked['backbone'][:80]}"
        )
    return settings


def _own_copy(key: str, asked: str, policy: Policy) -> str:
    """`asked` is a path or a module on the server. It only picks among what the operator listed."""
    allowed = {known_as(code): code for code in policy.allow}
    if known_as(asked) not in allowed:
        raise UserError(
            f"{key}={known_as(asked)[:80]} is not allowed at this site. Its operator can read the "
            f"code, and allow a copy: sarto join --allow {Path(asked).name[:80]}"
        )
    return allowed[known_as(asked)]


def _algorithm(asked: Config, policy: Policy) -> dict[str, Any]:
    built_in = (name := asked.algorithm.name) in choices("algorithm")
    if not built_in:
        name = _own_copy("algorithm", name, policy)
    algorithm = AlgorithmFile.named(name)
    if policy.max_epsilon and not (asked.private and algorithm.private):
        raise UserError(
            f"This site has --max-epsilon {policy.max_epsilon:g}, and joins only runs with "
            "privacy=dp_sgd and an algorithm that supports it."
        )
    if asked.privacy.shared_by:
        check_shared_noise(asked, algorithm)
    try:
        settings = algorithm.settings_type.model_validate(asked.algorithm.settings).model_dump()
    except ValidationError as error:
        raise UserError(
            f"algorithm.{first_problem(error).key} does not fit this site's copy of "
            f"{known_as(name)}. Give the server and the site the same one."
        ) from error
    for key, value in settings.items():
        accepts = algorithm.accepts.get(key, Accepts())
        offered = [algorithm.defaults[key], *accepts.words]
        if built_in and not (value in offered or accepts.about_columns or _is_numeric(value)):
            raise _could_be_a_path(f"algorithm.{key}")
    return {"name": name, **settings}
