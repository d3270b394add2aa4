"""Settings of the engines."""

from typing import Annotated, Literal

from pydantic import Field

from sarto_core.config.fields import Count, Location, Section


class OneMachine(Section):
    name: Literal["local", "simulation"]
    workers: Count | Literal["auto"] = "auto"


class Deployed(Section):
    name: Literal["deployment"]
    dir: Location
    wait: Annotated[float, Field(ge=0)] = 60
    """Seconds to wait for absent clients: for all at the start, and later for a quorum."""


Engine = Annotated[OneMachine | Deployed, Field(discriminator="name")]
