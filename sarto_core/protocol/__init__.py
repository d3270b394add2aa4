"""The messages that the server and the clients exchange."""
