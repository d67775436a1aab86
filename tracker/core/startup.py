"""Tuning the garbage collector in a process that is wholly ours: a command's, or a worker's."""

import atexit
import gc


def tune_garbage_collector() -> None:
    """Collect garbage less often. A notebook's process is never claimed.

    Imports make a million objects that live to the end. Sweeping them again and again, and once
    more at exit, took a sixth of a short launch.
    """
    gc.set_threshold(100_000, 20, 20)
    atexit.register(gc.freeze)
