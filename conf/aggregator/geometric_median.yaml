name: geometric_median
about: The point with the least summed distance to the updates
f: auto
nnm: false
