"""A user's image files, in folders or listed in a manifest."""
