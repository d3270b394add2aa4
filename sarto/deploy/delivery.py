"""Brings an earlier client its offered model when it next connects, by resuming that run."""

import logging
import subprocess
import sys
from collections.abc import Collection

from sarto_core.names import name_some
from sarto_core.runs.deployment import DeploymentFolder
from sarto_core.runs.pending_updates import pending_updates

log = logging.getLogger("sarto")


class UpdateDelivery:
    """One delivery at a time, and one try for each offer and connection."""

    def __init__(self, folder: DeploymentFolder) -> None:
        self._folder = folder
        self._tried: set[tuple[str, int, str]] = set()
        self._delivery: subprocess.Popen[bytes] | None = None

    def look(self, online: Collection[str]) -> None:
        """Start a delivery if none is running and a client that one waits for is `online`."""
        self._tried = {attempt for attempt in self._tried if attempt[-1] in online}
        if self._delivery and self._delivery.poll() is None:
            return
        if self._delivery and self._delivery.returncode:
            log.warning("An offer was not delivered. See %s.", self._folder.log_file)
        self._delivery = None
        for offer in pending_updates(self._folder.path):
            due = {(offer.run, offer.batches, name) for name in offer.clients if name in online}
            if due := due - self._tried:
                self._tried |= due
                log.info(
                    "Offering %s a model from %s", name_some(sorted(d[-1] for d in due)), offer.run
                )
                command = [sys.executable, "-m", "sarto", "resume", offer.run]
                with self._folder.log_file.open("ab") as output:
                    self._delivery = subprocess.Popen(
                        command, stdin=subprocess.DEVNULL, stdout=output, stderr=output
                    )
                return

    def close(self) -> None:
        """Stop the delivery that is running."""
        if self._delivery:
            self._delivery.terminate()
            self._delivery.wait()
