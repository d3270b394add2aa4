"""The server's half of a description of the clients' columns: see `sarto_core.describing`."""
