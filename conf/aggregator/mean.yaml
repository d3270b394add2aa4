name: mean
about: The mean, weighted by training rows
cap: null
