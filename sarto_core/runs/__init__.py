"""The files of a run and of a deployment."""
