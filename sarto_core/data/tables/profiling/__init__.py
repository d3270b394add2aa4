"""Describes a client's columns: their statistics, identifiers, outliers and target leaks."""
