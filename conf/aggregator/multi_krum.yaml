name: multi_krum
about: The mean of the n - f updates nearest to their neighbours
f: auto
nnm: false
