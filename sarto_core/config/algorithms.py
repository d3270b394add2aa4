"""An algorithm's YAML file: its two classes, its settings, and what it refuses."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from sarto_core.config.fields import Items, StrictModel
from sarto_core.config.groups import choices, read_choice
from sarto_core.config.settings import read_yaml
from sarto_core.errors import UserError, first_problem, suggest
from sarto_core.releases import Kind
from sarto_core.user_code import resolve


class ClassReference(StrictModel):
    """A class's `module.Name`, under Hydra's key `_target_`."""

    target: str = Field(alias="_target_")


class Accepts(StrictModel):
    """The values that a setting takes. Without `type`, it is that of the default."""

    type: Literal["float", "int", "bool", "str"] | None = None
    min: float | None = None
    max: float | None = None
    words: list[str] = Field(default_factory=list)
    many: bool = Field(default=False, alias="list")
    """It takes a list, although its default is a word."""
    optional: bool = False
    """It may be null."""
    about_columns: bool = False
    """Its text names columns or a client, and never a file or a module."""

    def annotation(self, default: Any) -> Any:
        """Return the type against which pydantic checks the setting."""
        example = default[0] if isinstance(default, list) and default else default
        types = {"float": float, "int": int, "bool": bool, "str": str}
        kind: Any = types[self.type] if self.type else type(example)
        if kind not in types.values():
            return Any
        if kind is str and self.words:
            return Literal[tuple(self.words)]
        kind = Annotated[kind, Field(ge=self.min, le=self.max)]
        if isinstance(default, list) or self.many:
            kind = Annotated[Items[kind], Field(min_length=1)]
        if self.words:
            kind = kind | Literal[tuple(self.words)]
        return kind | None if default is None or self.optional else kind


class Reveals(StrictModel):
    """How an algorithm's replies give away something that a site may keep at home."""

    how: str
    optional: list[str] = Field(default_factory=list)
    """The groups of tensors that hold it, if a reply may leave them out. Else the site refuses."""


class AlgorithmFile(StrictModel):
    """An algorithm's YAML file. Every key that is not named here is a setting, with its default."""

    model_config = ConfigDict(extra="allow")
    name: str
    about: str = ""
    server_holds: str = "whatever this algorithm's clients send"
    strategy: ClassReference
    solver: ClassReference
    learner: ClassReference | Literal["network", "none"] = "network"
    """A subclass of `Learner` if its models are not networks, or `none` if it makes no model."""
    parts: list[Literal["glm", "trees", "forest"]] = Field(default_factory=list)
    """The models for tables that it blends, if it is made of those."""
    sends: dict[str, Items[Kind]] | None = None
    """The kinds of each group of tensors and each value in its replies. `*` matches any text."""
    report_sections: list[str] = Field(default_factory=list)
    """The functions, each as `module.function`, that draw its own sections of the report."""
    predicts_with: ClassReference | None = None
    """A subclass of `Predictor`, if its saved models are loaded or run in a way of their own."""
    summed: bool | Literal["partly"] = False
    """Every exchange is a `Sum` with one payload for all, so that the server needs no single reply.

    With `partly`, payloads differ, and a client whose payload nobody shares sends its term unmasked.
    """
    averages: bool = False
    """Its strategy gives each mean model to `step`, so that it takes a server optimiser."""
    private: bool = False
    """Its replies are made only of passes that `leave`, so that DP-SGD covers all that it sends."""
    shares_noise: bool = False
    """What it sends is one private step from what it was sent, so the clients' noise adds up."""
    reveals: dict[Literal["labels", "scores"], Reveals] = Field(default_factory=dict)
    """What its replies tell beyond a trained model: counts or shares of classes, or scores."""
    own_models: bool = False
    """No weights travel, so each client may have another architecture."""
    aligned: bool = False
    """Its clients hold the same rows, each with columns and a target of its own."""
    accepts: dict[str, Accepts] = Field(default_factory=dict)
    only_when: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """A setting that has an effect only while others have these values."""
    between_batches: list[str] = Field(default_factory=list)
    """The settings that `sarto onboard` may change."""
    refuses: dict[str, str] = Field(default_factory=dict)
    """Config groups, or single keys, that must stay at their defaults, each with the reason."""

    @classmethod
    def named(cls, name: str) -> Self:
        """Return a built-in algorithm, or a user's own file, whose name is then its absolute path."""
        if name in choices("algorithm"):
            return cls.model_validate(read_choice("algorithm", name))
        if not name.endswith((".yaml", ".yml")):
            hint = suggest(name, choices("algorithm"))
            raise UserError(f"algorithm={name} is not known. {hint}")
        path = Path(name).expanduser().absolute()
        try:
            return cls.model_validate({**read_yaml(path, "algorithm"), "name": str(path)})
        except ValidationError as error:
            raise UserError(
                f"{path}: {first_problem(error)}. The file needs "
                "`strategy` and `solver`, each with `_target_: module.Class`."
            ) from error

    @classmethod
    def of_finished_run(cls, name: str) -> Self | None:
        """Read the file as `named` does, or give `None` if a user's has moved: results outlive it."""
        return cls.named(name) if name in choices("algorithm") or Path(name).is_file() else None

    @property
    def trains_networks(self) -> bool:
        """Whether its models are the torch networks that `model` describes."""
        return self.learner == "network"

    @property
    def has_models(self) -> bool:
        """Whether each client ends with a model."""
        return self.learner != "none"

    @property
    def learner_reference(self) -> str | None:
        """Where its own `Learner` class is, if it has one."""
        return (
            self._locate(self.learner.target) if isinstance(self.learner, ClassReference) else None
        )

    @property
    def defaults(self) -> dict[str, Any]:
        """The default of each setting. Every algorithm has `last_pass`."""
        return {"last_pass": 0} | dict(self.model_extra or {})

    def settings_in(self, given: Mapping[str, Any]) -> SimpleNamespace:
        """Return a run's settings as attributes. A stored run may lack newer ones."""
        return SimpleNamespace(**(self.defaults | dict(given)))

    @cached_property
    def settings_type(self) -> type[BaseModel]:
        """The pydantic model of the settings."""
        accepts = {"last_pass": Accepts(type="int", min=0)} | self.accepts
        fields: dict[str, Any] = {
            key: (accepts.get(key, Accepts()).annotation(default), default)
            for key, default in self.defaults.items()
        }
        return create_model("Settings", __base__=StrictModel, **fields)

    def reference(self, half: Literal["strategy", "solver"]) -> str:
        """Say where the strategy's or the solver's class is, as `user_code.resolve` takes it."""
        return self._locate(getattr(self, half).target)

    def load(self, half: Literal["strategy", "solver"]) -> Any:
        """Import the strategy's class or the solver's, without importing the other."""
        return self.load_target(getattr(self, half).target, half)

    def load_target(self, target: str, key: str) -> Any:
        """Import the `module.name` that the file gives under `key`."""
        return resolve(self._locate(target), f"algorithm={self.name}, {key}")

    def _locate(self, target: str) -> str:
        """A module is a file beside a user's own YAML, or else part of a package."""
        module, _, name = target.rpartition(".")
        beside = Path(self.name).parent / f"{module.replace('.', '/')}.py"
        return f"{beside if beside.is_absolute() and beside.is_file() else module}:{name}"
