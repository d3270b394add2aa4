"""The public data sets: where they are published, their file formats and their sources."""
