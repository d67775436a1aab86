"""Tuning the garbage collector in the tracker's own processes: commands and workers."""

import atexit
import gc


def tune_garbage_collector() -> None:
    """Collect garbage less often. A user's own process, such as a notebook's, is left alone.

    Imports make a million objects that live to the end. Sweeping them again and again, and once
    more at exit, took a sixth of a short launch.
    """
    gc.set_threshold(100_000, 20, 20)
    atexit.register(gc.freeze)
