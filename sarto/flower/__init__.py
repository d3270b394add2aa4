"""All that knows Flower's flags, ports, files and private modules. An upgrade starts here."""
