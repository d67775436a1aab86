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
    """SQLite drops a time's offset, so only UTC goes in, and UTC is put back on the way out."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


def required(type_: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_, nullable=False) for name in names]


def optional(type_: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_) for name in names]


def primary(type_: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_, primary_key=True, autoincrement=False) for name in names]


def one_of(column: str, *values: str) -> sa.CheckConstraint:
    return sa.CheckConstraint(f"{column} IN ({', '.join(map(repr, values))})", name=column)


def part_of_run(
    name: str,
    *items: Any,
    part: Part = "summary",
    as_array: bool = False,
    compared: bool = True,
    long_rows: bool = False,
) -> sa.Table:
    """Declare a table of results. Its rows are written, read, merged and verified with their run.

    `part` says who else reads it: a summary, MLflow's curves, or nobody. `as_array` keeps a table
    of numbers as one array in a record. One that is not `compared` may differ between equal runs.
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
