"""Client registration, and the admission of clients to a run."""
