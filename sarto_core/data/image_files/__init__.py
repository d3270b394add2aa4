"""A user's own image files, in folders or listed in a manifest."""
