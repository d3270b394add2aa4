"""Code that both the strategy and the solver of one method need."""
