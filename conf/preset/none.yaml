name: none
about: The data set's own defaults
