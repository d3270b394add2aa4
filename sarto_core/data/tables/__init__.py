"""Tables, from the files that people save to encoded rows."""
