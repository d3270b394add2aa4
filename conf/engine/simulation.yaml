name: simulation
about: Flower's simulation runtime on Ray; engine.address joins a Ray cluster
workers: auto
address: null
