"""The local baseline, fine-tuning, and the selection of a client's final model."""
