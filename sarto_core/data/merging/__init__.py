"""Merges the clients' summaries into one schema. It runs on the server, and reads no rows."""
