"""Describes the clients' columns together: Table 1, Kaplan–Meier curves, and the scales of a design.

All rows together are described by sums. A client's own figures leave only if it allows that, and
only those from which no small cell follows.
"""
