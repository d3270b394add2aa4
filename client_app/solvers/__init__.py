"""The client half of each algorithm: its mathematics, and nothing else."""
