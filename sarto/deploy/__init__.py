"""A real federation: its keys and kits, its server, and the node that a site runs."""
