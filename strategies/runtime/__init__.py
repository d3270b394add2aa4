"""The code that runs a strategy: addressing clients, screening replies, keeping history."""
