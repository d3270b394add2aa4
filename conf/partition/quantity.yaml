name: quantity
about: The same label mix, in very different amounts
clients: 10
alpha: 0.5
