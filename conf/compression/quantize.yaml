name: quantize
about: A few bits for each number of a change
bits: 2
