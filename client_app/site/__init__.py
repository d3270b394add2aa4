"""A simulated or deployed site: its stored state, its gate and its audit log."""
