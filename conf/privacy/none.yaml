name: none
about: No noise is added
