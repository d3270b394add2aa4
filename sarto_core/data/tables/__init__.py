"""Tables: files as people save them, in one encoding that the clients agree."""
