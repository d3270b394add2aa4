"""Training clients who join in waves."""
