"""Parses a table's cells as numbers, dates, booleans or categories."""
