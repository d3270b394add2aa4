name: classes
about: Each client holds only per_client classes
clients: 10
per_client: 2
