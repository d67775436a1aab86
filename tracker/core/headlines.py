"""The results that a launch prints: a row for each run, and a sentence for each finding."""

from collections import Counter
from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from tracker.core.rows import Row
from tracker.core.text import count

_MOST_FINDINGS, _LONG_NAME = 12, 36


class Headlines:
    """Reads the main results of a launch's runs in batches, and counts their findings.

    This base class has no columns of its own, and takes each finding from the run's summary.
    """

    columns: Sequence[str] = ()  # of the rows that `read` gives, beside `finding`
    comparison = ""  # the one to suggest for these runs, if not their kind's first

    def __init__(self) -> None:
        self.example: dict[str, Row] = {}  # the first run with each gist
        self.counts: Counter[str] = Counter()
        self._shared: list[str] | None = None  # the words that all names have
        self.unsound = False  # whether `--strict` is to fail the launch

    def read(self, connection: sa.Connection, keys: Sequence[int]) -> dict[int, Row] | None:
        """The `finding` and `columns` of the finished runs among these, by key.

        With None, each run is summarized instead, which is too slow for a large sweep.
        """
        return None

    def terminal_columns(self, rows: Sequence[Row]) -> Sequence[str]:
        """Choose the `columns` that fit on a terminal, given the launch's first rows."""
        return self.columns

    def gist(self, row: Row) -> str:
        """The text by which runs are grouped. A kind overrides it to drop a finding's numbers."""
        return row["finding"]

    def add(self, row: Row) -> Row:
        """Count one run's row, and return it unchanged."""
        self.counts[words := self.gist(row)] += 1
        self.example.setdefault(words, row)
        own = row["name"].split(" ")
        self._shared = [
            word for word in (own if self._shared is None else self._shared) if word in own
        ]
        self.unsound |= row["audit_ok"] is False
        return row

    @property
    def shared(self) -> str:
        """The words that all names have, if they are long enough to be worth printing once."""
        words = " ".join(self._shared or ())
        return words if len(words) > _LONG_NAME and self.counts.total() > 1 else ""

    def short(self, name: str) -> str:
        """A run's name without the `shared` words."""
        shared = self.shared.split(" ")
        return " ".join(word for word in name.split(" ") if word not in shared) or "(base)"

    def sentences(self) -> Iterator[str]:
        """Yield a sentence for each of the commonest findings, with a run as its example."""
        for words, n in self.counts.most_common(_MOST_FINDINGS):
            first = self.example[words]
            which = (
                f"{'' if n == 1 else 'such as '}{first['run_id'][:8]}, {self.short(first['name'])}"
            )
            yield f"{count(n, 'run')}: {first['finding'] if n == 1 else words} ({which})."
        if (n := len(self.counts)) > _MOST_FINDINGS:
            yield f"Cut after {_MOST_FINDINGS} of {n:,} findings; `tracker runs` lists all."
