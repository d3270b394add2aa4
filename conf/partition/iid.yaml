name: iid
about: Equal shares, dealt at random
clients: 10
