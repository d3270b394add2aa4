"""The public image data sets: their sources, their file formats and their cache."""
