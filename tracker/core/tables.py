"""Column types and helpers that every table shares."""

from datetime import UTC, datetime
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
    }
)

Part = Literal["summary", "curves", "detail"]
Json = sa.JSON().with_variant(JSONB(), "postgresql")


class UtcTime(sa.TypeDecorator[datetime]):
    """A column type for times, which are stored and returned in UTC.

    SQLite drops a time's offset, so only UTC goes in, and UTC is put back on the way out.
    """

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


def required(type_: Any, *names: str) -> list[sa.Column[Any]]:
    """Declare NOT NULL columns of one type."""
    return [sa.Column(name, type_, nullable=False) for name in names]


def optional(type_: Any, *names: str) -> list[sa.Column[Any]]:
    """Declare nullable columns of one type."""
    return [sa.Column(name, type_) for name in names]


def primary(type_: Any, *names: str) -> list[sa.Column[Any]]:
    """Declare columns of one type that are part of the primary key."""
    return [sa.Column(name, type_, primary_key=True, autoincrement=False) for name in names]


def one_of(column: str, *values: str) -> sa.CheckConstraint:
    """Declare a check that a column holds one of these values."""
    return sa.CheckConstraint(f"{column} IN ({', '.join(map(repr, values))})", name=column)


def part_of_run(
    name: str,
    *items: Any,
    part: Part = "summary",
    as_array: bool = False,
    compared: bool = True,
    long_rows: bool = False,
) -> sa.Table:
    """Declare a table of results, which is written, read, merged and verified with its run.

    `part` says when else its rows are read: for every summary, only for MLflow's curves, or never
    ("detail"). `as_array` keeps a table of numbers as one array in a record. A table that is not
    `compared` may differ between equal runs. `long_rows` keeps SQLite's rowid, which suits large
    rows.
    """
    key: Any = sa.Column(
        "run_key", sa.ForeignKey("run.run_key"), primary_key=True, autoincrement=False
    )
    clustered = sum(bool(getattr(item, "primary_key", False)) for item in items) > 0
    return sa.Table(
        name,
        metadata,
        key,
        *items,
        sqlite_with_rowid=long_rows or not clustered,
        info={"part": part, "as_array": as_array, "compared": compared},
    )
