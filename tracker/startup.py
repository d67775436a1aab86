"""Savings for a process that is wholly ours: the command line's, or a worker's.

A notebook gets none of them, since each changes something beyond this package.
"""

import atexit
import gc
import os
import sys

_ours = False


def claim_process() -> None:
    global _ours
    _ours = True
    # No BLAS call of NumPy's here is large enough to repay the start of its threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make a million objects that live to the end. Sweeping them again and again, and once
    # more at exit, took a sixth of a short launch.
    gc.set_threshold(100_000, 20, 20)
    atexit.register(gc.freeze)


def load_numba() -> None:
    """Numba imports scipy.linalg to learn whether there is a BLAS, which no kernel here calls."""
    probe = "scipy.linalg.cython_blas"
    if _ours and probe not in sys.modules:
        sys.modules[probe] = None  # type: ignore[assignment]
        try:
            import numba.np.arraymath  # noqa: F401
        finally:
            del sys.modules[probe]
