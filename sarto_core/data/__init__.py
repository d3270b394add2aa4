"""Data: its schema, its sources, and the pipeline that partitions and splits their rows."""
