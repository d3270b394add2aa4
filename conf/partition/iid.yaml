name: iid
about: Equal shares, drawn at random
clients: 10
