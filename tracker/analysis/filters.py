"""Choosing runs by experiment, tag, user, date or a condition."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import ClassVar

from tracker.core.text import suggest
from tracker.errors import InputError
from tracker.store.database import Database
from tracker.store.readonly import fetch, literal


@dataclass(frozen=True)
class Filters:
    """Conditions that choose runs.

    A run must pass all of them. None is no condition, and an empty list of experiments matches no
    run. A tag whose value is None matches any value.
    """

    KEYWORDS: ClassVar = ("tags", "user", "since", "until", "where")  # as Python takes them

    experiments: Sequence[str] | None = None
    tags: Mapping[str, str | None] = field(default_factory=dict)
    user: str | None = None
    since: str | date | None = None
    until: str | date | None = None
    where: str | None = None
    without: Sequence[str] = ()  # run ids

    def conditions(self, run_id: str = "run_id") -> list[str]:
        """The filters as SQL conditions on the column named by `run_id`."""

        def among(view: str, condition: str) -> str:
            # With IN, SQLite would visit a large experiment in the random order of its ids.
            chosen = f"SELECT run_id AS chosen FROM {view} WHERE {condition}"
            return f"EXISTS (SELECT 1 FROM ({chosen}) AS f WHERE chosen = {run_id})"

        found = []
        if self.experiments is not None:
            names = ", ".join(map(literal, self.experiments)) or "NULL"
            found.append(among("experiment_runs", f"experiment IN ({names})"))
        for key, value in self.tags.items():
            valued = "" if value is None else f" AND value = {literal(str(value))}"
            found.append(among("run_tags", f"key = {literal(key)}{valued}"))
        if self.user is not None:
            found.append(among("runs", f"user_name = {literal(self.user)}"))
        if self.since is not None:
            found.append(
                among("runs", f"created_at >= {literal(_parse_date(self.since, 'since'))}")
            )
        if self.until is not None:
            found.append(among("runs", f"created_at < {literal(_parse_date(self.until, 'until'))}"))
        if self.without:
            found.append(f"{run_id} NOT IN ({', '.join(map(literal, self.without))})")
        if self.where is not None:
            if not self.where.strip():
                raise InputError("--where is empty. Give a condition, such as 'q > 0.5'")
            closing = "\n" if "--" in self.where else ""  # a comment runs to the end of its line
            found.append(among("run_details", f"({self.where}{closing})"))
        return found

    def clause(self, *own: str, run_id: str = "run_id") -> str:
        """A WHERE clause of these filters and a query's own conditions; empty if there are none."""
        every = [*own, *self.conditions(run_id)]
        return "WHERE " + "\n  AND ".join(every) if every else ""

    def check(self, db: Database, emptied_too: bool = False) -> None:
        """Refuse an unknown experiment, so that a misspelt one does not pass for an empty one.

        An experiment that all of its runs have left is unknown, unless `emptied_too` is set.
        """
        if self.experiments:
            held = """WHERE EXISTS (SELECT 1 FROM membership m
                WHERE m.experiment_key = e.experiment_key AND NOT m.removed)"""
            query = f"SELECT name FROM experiment e {'' if emptied_too else held}"
            known = [name for (name,) in fetch(db, query).rows]
            for name in self.experiments:
                if name not in known:
                    raise InputError(f"there is no experiment {name!r}. {suggest(name, known)}")

    def in_words(self) -> str:
        """Describe the filters for a reader, leaving out the experiments."""
        tags = [f"tag {key}" + ("" if v is None else f"={v}") for key, v in self.tags.items()]
        rest = ((key, getattr(self, key)) for key in self.KEYWORDS[1:])
        return "; ".join(tags + [f"{key} {value}" for key, value in rest if value])

    def nothing(self, what: str, example: str | None = None, advice: str | None = None) -> str:
        """Say that no run was found. `example` is a bundled spec that would make some."""
        if self.conditions():
            return f"No {what} match these filters."
        advice = advice or f"`tracker launch{f' {example}' if example else ''}` runs an example."
        return f"No {what} yet. {advice}"


def _parse_date(value: str | date, option: str) -> datetime:
    """Parse the date of `since` or `until`, as UTC unless it names a zone.

    `until` includes the day or second that it names.
    """
    from dateutil import parser

    text = str(value).strip()
    try:
        # Parsing twice, with different defaults, reveals a date that is incomplete or ambiguous.
        first, second = (
            parser.parse(text, default=default, dayfirst=swap and not text[:4].isdigit())
            for default, swap in ((datetime(2001, 1, 1), False), (datetime(2002, 2, 2, 1), True))
        )
    except (ValueError, OverflowError):
        raise InputError(f"--{option} {text!r} is not a date. Write it as 2026-03-31") from None
    if first.date() != second.date():
        raise InputError(f"--{option} {text!r} is ambiguous or incomplete. Write it as 2026-03-31")
    if option == "until":
        first += timedelta(days=1) if first.hour != second.hour else timedelta(seconds=1)
    return first if first.tzinfo else first.replace(tzinfo=UTC)
