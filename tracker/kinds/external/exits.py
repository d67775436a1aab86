"""Ending the recordings that are still open when their process exits or is told to stop."""

import atexit
import multiprocessing
import multiprocessing.util
import os
import signal
import sys
from contextlib import suppress
from traceback import walk_tb
from types import FrameType
from typing import Any, Protocol

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Watched(Protocol):
    """A recording, as far as the end of its process concerns it."""

    stopped_by: str | None  # the signal that has arrived while it was open

    def close(self, error: str | None) -> None:
        """Write down how the run ended, unless it has ended already."""

    def store_before_exit(self) -> None:
        """Store the run, without waiting long."""


_open: dict[Watched, BaseException | None] = {}  # each with the last traceback shown before it
_replaced: dict[int, Any] = {}  # the handlers that ours stands in for
_hooked: set[int] = set()  # the processes that call `_at_exit`


def watch(recording: Watched) -> None:
    """Ensure that a recording is stored, however this process ends."""
    _open[recording] = getattr(sys, "last_value", None)
    if os.getpid() not in _hooked:
        _hooked.add(os.getpid())
        if multiprocessing.parent_process():  # a forked worker skips `atexit`
            multiprocessing.util.Finalize(None, _at_exit, exitpriority=0)
        else:
            atexit.register(_at_exit)
    for number in _SIGNALS:
        handler = signal.getsignal(number)
        # A handler that was set over ours may call ours, which must then not call it back.
        if handler not in (None, signal.SIG_IGN) and number not in _replaced:
            with suppress(ValueError):  # only the main thread may set a handler
                signal.signal(number, _on_signal)
                _replaced[number] = handler


def forget(recording: Watched) -> None:
    """Stop watching a recording. After the last, signals are handled as they were before."""
    _open.pop(recording, None)
    if not _open:
        _restore()


def watched() -> list[Watched]:
    """The recordings that are open in this process."""
    return list(_open)


def cause(error: BaseException) -> str:
    """An exception as a run's error."""
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def raised_by_handler(error: BaseException) -> str | None:
    """The run's error, if the program's own handler of a signal raised this exception."""
    frames = [frame.f_code for frame, _ in walk_tb(error.__traceback__)]
    for number in _SIGNALS:
        if getattr(signal.getsignal(number), "__code__", None) in frames:
            return _stopped(number)
    return None


def _stopped(number: int) -> str:
    return f"its program was stopped by {signal.Signals(number).name}"


def _restore() -> None:
    for number, handler in list(_replaced.items()):
        if signal.getsignal(number) is _on_signal:
            with suppress(ValueError):
                signal.signal(number, handler)
                del _replaced[number]
        elif not callable(signal.getsignal(number)):
            del _replaced[number]


def _on_signal(number: int, frame: FrameType | None) -> None:
    """Note the signal. Where it would have ended the process, store the runs and then end it."""
    stopped = _stopped(number)
    for recording in list(_open):
        recording.stopped_by = stopped
    if callable(handler := _replaced.get(number)):
        handler(number, frame)
    elif signal.getsignal(number) is _on_signal:  # else a later handler called this, and decides
        signal.signal(number, signal.SIG_DFL)
        try:
            _end_all(dict.fromkeys(_open, stopped))
        finally:
            signal.raise_signal(number)
            os._exit(128 + number)  # a container's first process ignores the signal


def _at_exit() -> None:
    # A worker's exception is still being raised, while that of a script has been shown. At an
    # interactive prompt, the last one that was shown did not end the program.
    shown = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    causes = {}
    for recording, earlier in list(_open.items()):
        error = sys.exception() or (None if shown is earlier else shown)
        if error is None or isinstance(error, SystemExit):
            causes[recording] = recording.stopped_by or "its program ended without calling finish()"
        else:
            causes[recording] = cause(error)
    _end_all(causes)


def _end_all(causes: dict[Watched, str]) -> None:
    for recording, error in causes.items():  # all first, since a kill may follow at any moment
        recording.close(error)
    for recording in causes:
        recording.store_before_exit()


def _in_child() -> None:
    _open.clear()
    _restore()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
