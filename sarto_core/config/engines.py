"""Settings of the engines."""

from typing import Literal

from sarto_core.config.fields import Count, Section


class OneMachine(Section):
    name: Literal["local", "simulation"]
    workers: Count | Literal["auto"] = "auto"


Engine = OneMachine
