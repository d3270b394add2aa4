"""Child processes that end with their parent: resident workers and supervised daemons."""
