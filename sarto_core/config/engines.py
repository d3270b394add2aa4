"""Settings of the engines."""

from typing import Annotated, Literal

from pydantic import Field

from sarto_core.config.fields import Count, Location, Section


class OneMachine(Section):
    name: Literal["local"]
    workers: Count | Literal["auto"] = "auto"


class Simulated(Section):
    name: Literal["simulation"]
    workers: Count | Literal["auto"] = "auto"
    address: str | None = None
    """Of a Ray cluster to join: HOST:PORT, or `auto` for the one that this machine is part of."""


class Deployed(Section):
    name: Literal["deployment"]
    dir: Location
    wait: Annotated[float, Field(ge=0)] = 60
    """Seconds to wait for absent clients: for all at the start, and later for a quorum."""


Engine = Annotated[OneMachine | Simulated | Deployed, Field(discriminator="name")]
