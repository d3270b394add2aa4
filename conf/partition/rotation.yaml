name: rotation
about: Client i sees images turned by the angle of group i mod groups
clients: 10
groups: 4
