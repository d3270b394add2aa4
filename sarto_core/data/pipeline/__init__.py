"""Partitions, splits and limits the rows of every kind of data."""
