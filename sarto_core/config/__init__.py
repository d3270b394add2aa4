"""Configuration: Hydra groups, checked against typed models. Imports neither torch nor Flower."""

from sarto_core.config.compose import compose, from_stored, with_settings
from sarto_core.config.settings import flatten, parse_overrides
from sarto_core.config.types import Config

__all__ = ["Config", "compose", "flatten", "from_stored", "parse_overrides", "with_settings"]
