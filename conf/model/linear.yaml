name: linear
about: Logistic or linear regression
