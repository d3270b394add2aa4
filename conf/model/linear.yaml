name: linear
about: Logistic or linear regression
weights: null
freeze: false
