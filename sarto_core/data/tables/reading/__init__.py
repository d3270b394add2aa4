"""Finds table files, and reads each into a DataFrame of text cells."""
