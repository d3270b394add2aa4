name: krum
about: The one update nearest to its neighbours
f: auto
nnm: false
