"""Runs that were made as part of another, such as the questionnaire after a round of retraining.

A companion is an ordinary run, and may have several parents. It goes where they go: into their
experiments, to MLflow and through a merge.
"""

from collections.abc import Collection, Iterable

import sqlalchemy as sa

from tracker.store.runs import among
from tracker.store.schema import run, run_alias, run_link

ROLE = "companion"

_IS_ONE = run_link.c.role == ROLE
# A companion may have become an alias.
_shown = sa.func.coalesce(run_alias.c.run_key, run.c.run_key)
_LINKS = (
    sa.select(run_link.c.run_key.label("parent"), _shown.label("companion"))
    .join_from(run_link, run, run.c.run_id == run_link.c.linked_id)
    .outerjoin(run_alias, run_alias.c.alias_id == run.c.run_id)
    .where(_IS_ONE)
)


def any_exist(connection: sa.Connection) -> bool:
    return (
        connection.execute(sa.select(run_link.c.role).where(_IS_ONE).limit(1)).first() is not None
    )


def links(connection: sa.Connection, parents: Iterable[int]) -> list[tuple[int, int]]:
    """The key of each of these runs that has companions, with the key of each companion."""
    found = among(connection, _LINKS, run_link.c.run_key, parents) if any_exist(connection) else ()
    return [(parent, companion) for parent, companion in found]


def of(connection: sa.Connection, parents: Iterable[int]) -> list[int]:
    """The keys of these runs' companions."""
    return sorted({companion for _, companion in links(connection, parents)})


def query_of(parents: sa.Select) -> sa.Select:  # type: ignore[type-arg]
    """A query for the keys of the companions of the runs whose keys a query gives."""
    return _LINKS.with_only_columns(_shown).where(run_link.c.run_key.in_(parents))


def unshared(connection: sa.Connection, parents: Collection[int], staying: sa.Select) -> list[int]:  # type: ignore[type-arg]
    """The companions of these runs that no other run among those `staying` has too."""
    if not (own := of(connection, parents)):
        return []
    others = connection.execute(_LINKS.where(run_link.c.run_key.in_(staying)))
    leaving = set(parents)
    return sorted(set(own) - {companion for parent, companion in others if parent not in leaving})
