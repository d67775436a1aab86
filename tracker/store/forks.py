"""Making a fork wait until no other thread is using SQLite.

SQLite notes its file locks in the process's memory. A child that is forked while another thread
holds one would inherit that note, and wait for a lock that nobody can release. So a fork waits
until the other threads have left SQLite, and they wait for the fork before they enter again.
"""

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

_SECONDS_TO_DELAY = 120  # after this, a fork goes ahead anyway


class _Gate:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.users: Counter[int] = Counter()  # how many blocks each thread has open
        self.forking: set[int] = set()

    def add(self, thread: int, blocks: int) -> None:
        with self.changed:
            if blocks > 0 and not self.users[thread]:
                self.changed.wait_for(lambda: self.forking <= {thread})
            self.users += Counter({thread: blocks})  # which drops the counts of zero
            self.changed.notify_all()

    def before_fork(self) -> None:
        with self.changed:
            self.forking.add(threading.get_ident())
            self.changed.wait_for(lambda: self.users.keys() <= self.forking, _SECONDS_TO_DELAY)

    def in_parent(self) -> None:
        with self.changed:
            self.forking.discard(threading.get_ident())
            self.changed.notify_all()

    def in_child(self) -> None:
        own = threading.get_ident()
        self.changed, self.forking = threading.Condition(), set()
        self.users = +Counter({own: self.users[own]})


_gate = _Gate()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_gate.before_fork, after_in_parent=_gate.in_parent, after_in_child=_gate.in_child
    )


@contextmanager
def delayed() -> Iterator[None]:
    """Make other threads' forks wait until the end of this block."""
    _gate.add(thread := threading.get_ident(), 1)
    try:
        yield
    finally:
        _gate.add(thread, -1)
