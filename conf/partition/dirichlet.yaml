name: dirichlet
about: Label skew; a smaller alpha is more skewed
clients: 10
alpha: 0.5
