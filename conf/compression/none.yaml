name: none
about: Models and updates travel whole
