"""A client's side of a training round: it runs the solver, and wraps what it sends."""
