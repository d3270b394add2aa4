name: trimmed_mean
about: The mean of each coordinate without its f least and f greatest values
f: auto
nnm: false
