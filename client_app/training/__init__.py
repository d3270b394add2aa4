"""The one training loop, with its data loader and optimisers."""
