"""What the setting `secure` comes to."""

from pathlib import Path

from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.defences import AttackSettings, Robust
from sarto_core.config.types import Config

FEWEST_CLIENTS = 2
FEWEST_IN_A_FEDERATION = 3
"""Of two clients, each can work out the other's term from the sum."""


def needs_single_updates(config: Config) -> str | None:
    """Name a setting under which the server cannot do with sums."""
    if not AlgorithmFile.named(config.algorithm.name).summed:
        return f"algorithm={Path(config.algorithm.name).stem}"
    if isinstance(config.aggregator, Robust):
        return f"aggregator={config.aggregator.name}"
    if isinstance(config.attack, AttackSettings) and config.attack.sees_honest_updates:
        return f"attack={config.attack.name}"
    if (config.clients_per_round or FEWEST_CLIENTS) < FEWEST_CLIENTS:
        return f"clients_per_round={config.clients_per_round}"
    return for_slow_links(config)


def for_slow_links(config: Config) -> str | None:
    """Name the compression or the buffer, if the run has one."""
    if config.codec:
        return f"compression={config.compression.name}"
    return f"server.buffer={config.server.buffer}" if config.server.buffer else None


def is_secure(config: Config, clients: int | None) -> bool:
    """Say whether a run's sums are masked. `clients` is their number, in a deployment."""
    if isinstance(config.secure, bool):
        return config.secure
    if config.privacy.shared_by:
        return True
    return (clients or 0) >= FEWEST_IN_A_FEDERATION and not needs_single_updates(config)


def shows_single_updates(config: Config, secure: bool, clients: int | None) -> bool:
    """Say whether the server, or the one other client, can get a client's update by itself.

    A fit that leaves a client out differs from the fit on all by just that client's terms.
    """
    summed = AlgorithmFile.named(config.algorithm.name).summed is True
    enough = (clients or 0) >= FEWEST_IN_A_FEDERATION
    return not (secure and summed and enough) or config.split.folds == "clients"
