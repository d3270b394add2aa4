"""Python runs this first in each process that a test starts.

Such a process is short-lived, and would spend a quarter of its time looking for garbage among the
objects that torch and Flower make on import, and again among all of them on exit.
"""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
