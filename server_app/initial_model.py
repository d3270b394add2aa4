"""What a new run starts from: a seeded model, or the run that `init` names."""

import logging
from collections.abc import Mapping

from torch import nn

from sarto_core.bundle import Bundle, Weights
from sarto_core.config import Config
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.models import CustomModel, Model, Timm
from sarto_core.data.schema import Schema
from sarto_core.models import build_model, trained_part, weights_of
from sarto_core.models.adapters import base_checksum
from sarto_core.models.checks import check_model, check_private
from sarto_core.models.parts import batchnorm_tensors, frozen_tensors
from sarto_core.models.slicing import corner
from sarto_core.runs.folder import RunFolder
from sarto_core.user_code import resolve

log = logging.getLogger("sarto")


def starting_weights(
    config: Config, schema: Schema, client_schemas: Mapping[str, Schema] | None = None
) -> Weights:
    """Return the model that a run starts from: a seeded one, or the shared model of `init`."""
    algorithm = AlgorithmFile.named(config.algorithm.name)
    if config.init and (algorithm.parts or _had_parts(config.init)):
        log.info("init gives the settings and the encoding. The models are fitted anew.")
    if not algorithm.trains_networks:
        learner = algorithm.learner_reference
        return resolve(learner, "learner")(config, schema).initial() if learner else {}
    for name, client in config.clients.items():  # so that one that does not fit is refused now
        _checked(client.model, (client_schemas or {}).get(name, schema), config.seed, blank=True)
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


def with_base_checksum(config: Config, schema: Schema) -> Schema:
    """Return `schema` with what lets every machine check its own copy of the adapters' base."""
    checksum = None
    if getattr(config.model, "lora", None) and not config.clients and not schema.per_client:
        checksum = base_checksum(build_model(config.model, schema, config.seed))
    return schema.model_copy(update={"base_checksum": checksum})


def reproducible_frozen(config: Config, schema: Schema) -> Weights:
    """Return the frozen parameters that come out the same each time that the model is built."""
    if not isinstance(config.model, CustomModel | Timm) or config.model.lora or config.clients:
        return {}

    def build(*, blank: bool = False) -> nn.Module:
        return trained_part(build_model(config.model, schema, config.seed, blank=blank))

    if not (frozen := frozen_tensors(build(blank=True))):
        return {}
    first, second = weights_of(build()), weights_of(build())
    return {name: t for name, t in first.items() if name in frozen and t.equal(second[name])}


def _had_parts(run: str) -> bool:
    earlier = AlgorithmFile.of_finished_run(RunFolder.open(run).config().algorithm.name)
    return bool(earlier and earlier.parts)


def _checked(settings: Model, schema: Schema, seed: int, *, blank: bool = False) -> nn.Module:
    model = build_model(settings, schema, seed, blank=blank)
    if isinstance(settings, CustomModel):
        check_model(model, schema)
    return model
