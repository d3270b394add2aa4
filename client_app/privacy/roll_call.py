"""What a client may say at the roll call of a private run."""

from client_app.privacy.ledger import Ledger
from sarto_core.data.schema import Summary


def protect(summary: Summary, ledger: Ledger) -> Summary:
    """Without label counts and warnings, which come from training rows. A table's description holds
    no statistic, since its schema is declared."""
    sealed = ledger.seal(summary.fingerprint)
    return summary.model_copy(update={"labels": None, "warnings": [], "fingerprint": sealed})
