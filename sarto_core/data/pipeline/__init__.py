"""The partition and the split, which are the same for every source."""
