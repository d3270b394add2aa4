name: simulation
about: Flower's simulation runtime on Ray
workers: auto
