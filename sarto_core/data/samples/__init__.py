"""Pairs of an input and a label: from torch datasets, arrays, or LEAF's JSON."""
