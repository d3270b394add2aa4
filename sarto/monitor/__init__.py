"""What a user sees of a run: progress, the closing summary and TensorBoard events."""
