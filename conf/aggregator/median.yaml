name: median
about: The median of each coordinate
f: auto
nnm: false
