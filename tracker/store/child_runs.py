"""Runs that were made as part of another, such as the questionnaire after a round of retraining.

A child run is an ordinary run, and may have several parents. It follows them into their
experiments, to MLflow and through a merge.
"""

from collections.abc import Collection, Iterable
from typing import Any

import sqlalchemy as sa

from tracker.store.runs import among
from tracker.store.schema import run, run_alias, run_link

ROLE = "companion"  # as the view `run_links` shows it

_IS_CHILD = run_link.c.role == ROLE
# A child run may have become an alias.
_shown = sa.func.coalesce(run_alias.c.run_key, run.c.run_key)
_LINKS = (
    sa.select(run_link.c.run_key.label("parent"), _shown.label("child"))
    .join_from(run_link, run, run.c.run_id == run_link.c.linked_id)
    .outerjoin(run_alias, run_alias.c.alias_id == run.c.run_id)
    .where(_IS_CHILD)
)


def any_exist(connection: sa.Connection) -> bool:
    return (
        connection.execute(sa.select(run_link.c.role).where(_IS_CHILD).limit(1)).first() is not None
    )


def links(connection: sa.Connection, parents: Iterable[int]) -> list[tuple[int, int]]:
    """The key of each of these runs that has child runs, with the key of each child."""
    found = among(connection, _LINKS, run_link.c.run_key, parents) if any_exist(connection) else ()
    return [(parent, child) for parent, child in found]


def of(connection: sa.Connection, parents: Iterable[int]) -> list[int]:
    """The keys of these runs' children."""
    return sorted({child for _, child in links(connection, parents)})


def query_of(parents: sa.Select[Any]) -> sa.Select[Any]:
    """A query for the keys of the children of the runs whose keys a query gives."""
    return _LINKS.with_only_columns(_shown).where(run_link.c.run_key.in_(parents))


def unshared(
    connection: sa.Connection, parents: Collection[int], staying: sa.Select[Any]
) -> list[int]:
    """The children of these runs that no other run among those `staying` has too."""
    if not (own := of(connection, parents)):
        return []
    others = connection.execute(_LINKS.where(run_link.c.run_key.in_(staying)))
    leaving = set(parents)
    return sorted(set(own) - {child for parent, child in others if parent not in leaving})
