"""Trains several clients in one step, on their stacked weights.

A small model's step is nearly all Python, and that costs the same for one client as for fifty. Each
client gets the batches that it would get by itself, and only the order of sums differs.
"""
