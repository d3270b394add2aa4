"""Rows that lie in one numbered pool, from which each client has its share."""
