"""What a new run starts from: a seeded model, or the run that `init` names."""

from collections.abc import Mapping

from torch import nn

from sarto_core.bundle import Bundle, Weights
from sarto_core.config import Config
from sarto_core.config.models import CustomModel, Model
from sarto_core.data.alignment import starting_schema
from sarto_core.data.schema import Schema
from sarto_core.models import build_model, trained_part, weights_of
from sarto_core.models.checks import check_model, check_private
from sarto_core.models.parts import batchnorm_tensors
from sarto_core.models.slicing import corner
from sarto_core.runs.folder import RunFolder

__all__ = ["starting_schema", "starting_weights"]


def starting_weights(
    config: Config, schema: Schema, own_schemas: Mapping[str, Schema] | None = None
) -> Weights:
    """The earlier run's shared model, if there is one. Clients bring their own final models."""
    for name, own in config.clients.items():  # so that one that does not fit is refused now
        _checked(own.model, (own_schemas or {}).get(name, schema), config.seed, blank=True)
    model = _checked(config.model, schema, config.seed)
    if config.private:
        check_private(model, schema)
    weights = weights_of(model)
    if config.init is not None:
        earlier = Bundle.load(RunFolder.open(config.init).checkpoint_file).tensors
        # A method without a shared model lends its first: a body, or that of one cluster.
        models = (group for group in earlier.values() if group and group.keys() <= weights.keys())
        for name, lent in (earlier.get("shared") or next(models, {})).items():
            corner(name, weights[name], lent.shape).copy_(corner(name, lent, lent.shape))
    local = batchnorm_tensors(trained_part(model)) if config.model.local_batchnorm else ()
    return {name: tensor for name, tensor in weights.items() if name not in local}


def _checked(settings: Model, schema: Schema, seed: int, *, blank: bool = False) -> nn.Module:
    model = build_model(settings, schema, seed, blank=blank)
    if isinstance(settings, CustomModel):
        check_model(model, schema)
    return model
