"""Data whose rows are numbered pairs of an input and a label: arrays, tokens, texts and images."""
