"""Child processes that end with their parent: long-lived workers and supervised daemons."""
