"""Reporting what the callback could not do, without stopping the training."""

from collections.abc import Iterator
from contextlib import contextmanager

from tracker import settings
from tracker.core.messages import show_traceback, warn
from tracker.core.secrets import masked
from tracker.core.text import listing, scrub
from tracker.errors import TrackerError


class Failures:
    """The failures of one training, each with the steps at which it happened."""

    def __init__(self) -> None:
        self.step = 0  # that the training has reached
        self._steps: dict[str, list[int]] = {}  # of each message

    @contextmanager
    def reporting(self, doing: str) -> Iterator[None]:
        """Warn of an error, once for each task, and let the training go on."""
        try:
            yield
        except Exception as error:
            if settings.debugging():
                show_traceback(error)
            known = isinstance(error, TrackerError)
            cause = masked(scrub(str(error) if known else f"{type(error).__name__}: {error}"))
            lead = f"could not {doing}: "
            words = next((w for w in self._steps if w.startswith(lead)), lead + cause[:1000])
            if words not in self._steps:
                warn(f"TrackerCallback {words}. The training goes on.")
            self._steps.setdefault(words, []).append(self.step)

    def summary(self) -> str:
        """Each failure with its steps, or nothing if there were none."""
        each = (
            f"{words} (at {listing([f'step {step:,}' for step in steps], 5)})"
            for words, steps in self._steps.items()
        )
        return "; ".join(each)[:5000]
