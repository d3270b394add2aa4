"""`data.mapping`: how each client brings its columns into line with the others'."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationInfo, field_validator

from sarto_core.config.fields import Items, StrictModel
from sarto_core.config.tables import read_checked
from sarto_core.data.normalisation import column_key

EVERY_CLIENT = "*"
UNDECIDED = "CHOOSE"
"""What a draft holds where only the user knows the answer."""
_FORM = "Write it as  CLIENT: {COLUMN: {from: GLU, multiply: 18, missing: [-999], values: {1: M}}}"


class ColumnRule(StrictModel):
    """A column's mapping, applied in the order of its fields. An empty one confirms the column."""

    model_config = ConfigDict(serialize_by_alias=True)
    source: str | None = Field(default=None, alias="from")
    missing: Items[str] | None = None
    values: dict[str, str | None] | None = None
    multiply: Annotated[float, Field(ge=-1e30, le=1e30)] | None = None
    add: Annotated[float, Field(ge=-1e30, le=1e30)] | None = None

    @field_validator("values")
    @classmethod
    def _decided(cls, values: dict[str, str | None] | None) -> dict[str, str | None] | None:
        if UNDECIDED in (values or {}).values():
            raise ValueError(f"replace each {UNDECIDED} by the value that the other clients write")
        return values

    @field_validator("multiply")
    @classmethod
    def _keeps_values_apart(cls, factor: float | None) -> float | None:
        if factor == 0:
            raise ValueError("0 would wipe the column out")
        return factor


Rules = dict[str, ColumnRule]
"""By the name that the column has once it is mapped."""
DataMapping = dict[str, Rules]


def read_mapping(value: Any, info: ValidationInfo) -> Any:
    """Replace a mapping's path by the file's content, unless the settings came in a message."""
    if not isinstance(value, str | Path) or info.mode == "json":
        return value
    return read_checked(value, "data.mapping", TypeAdapter(DataMapping).validate_python, _FORM)


def read_own_part(path: str | Path, client: str) -> Rules:
    """Return a site's rules, from the consortium's file or from one that lists only columns."""
    keys = {field.alias or name for name, field in ColumnRule.model_fields.items()}

    def check(content: Any) -> Rules:
        parts = content.values() if isinstance(content, dict) else [None]
        if all(isinstance(part, dict) and part.keys() <= keys for part in parts):
            content = {client: content}
        return rules_for(TypeAdapter(DataMapping).validate_python(content), client)

    return read_checked(path, "data.mapping", check, _FORM)


def rules_for(mapping: Mapping[str, Rules] | None, client: str) -> Rules:
    """Return the rules for every client, with the client's own on top."""
    return on_top(*((mapping or {}).get(name, {}) for name in (EVERY_CLIENT, client)))


def source_name(name: str, rules: Rules) -> str:
    """Return what the column `name` is called in the client's own file."""
    sources = {column_key(column): rule.source for column, rule in rules.items()}
    return sources.get(column_key(name)) or name


def on_top(common: Rules, local: Rules) -> Rules:
    """Merge two sets of rules. Each part of a rule in `local` takes the place of the common one."""
    merged, spelled = dict(common), {column_key(name): name for name in common}
    for name, rule in local.items():
        given = {key: value for key, value in rule if value is not None}
        merged[name] = merged.pop(spelled.get(column_key(name), name), rule).model_copy(
            update=given
        )
    return merged
