"""Which clients an experiment makes hostile."""

from collections.abc import Sequence

from sarto_core.config import Config
from sarto_core.config.defences import AttackSettings
from sarto_core.errors import UserError
from sarto_core.seeds import stream


def attackers(config: Config, clients: Sequence[str]) -> list[str]:
    """A seeded sample, in the order of `clients`. A larger fraction keeps a smaller one's."""
    if not isinstance(config.attack, AttackSettings):
        return []
    fraction = config.attack.fraction
    count = int(fraction * len(clients) + 0.5)
    if fraction and not 0 < count < len(clients):
        raise UserError(
            f"attack.fraction={fraction:g} makes {count} of the {len(clients)} clients hostile. "
            "Choose a fraction that leaves some of each kind."
        )
    drawn = stream(config.seed, "attackers").permutation(len(clients))[:count]
    return [clients[index] for index in sorted(drawn)]
