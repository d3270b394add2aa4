"""Differential privacy for each training row: the private step, and the ledger of its cost."""
