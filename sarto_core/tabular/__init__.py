"""The models for tables: a GLM, boosted trees, a forest, and their blend. Nothing here needs Flower.

Each has a `Fitter`, which sees only sums over clients, and a function that makes one client's terms.
The same two halves fit a client's local baseline, as a federation of one.
"""
