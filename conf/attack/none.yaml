name: none
about: Every client is honest
