"""Gradient-boosted trees from summed histograms, with an offset for each client.

Growing a tree level by level takes an exchange for each level. So several trees grow at once, one at
each level, and every exchange finishes one and starts another. All histograms use the newest
gradients, so a leaf's value is never stale. Each fold's fit is boosted by itself, and the model that
is kept is their mean.

A tree is a complete binary one, whose node n has the children 2n + 1 and 2n + 2. A node has a column,
and a bit for each of that column's bins, which is set if the bin goes right.
"""
