"""Sending messages over a Flower grid, and waiting for the replies."""
