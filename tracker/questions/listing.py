"""The query and the columns of `tracker runs`."""

from tracker.core.registry import KINDS
from tracker.questions.filters import Filters
from tracker.store.readonly import literal


def table_columns() -> list[str]:
    """The columns that fit on a terminal."""
    own = dict.fromkeys(column for kind in KINDS.values() for column in kind.listed)
    return ["run_id", "created_at", "user_name", "name", "state", *own]


def runs_query(
    filters: Filters, kind: str | None = None, status: str | None = None, most: int | None = None
) -> str:
    """The SQL that lists the chosen runs, newest first.

    It asks for one row more than `most`, to learn whether the list was cut.
    """
    chosen = {"kind": kind, "status": status}
    own = [f"{name} = {literal(value)}" for name, value in chosen.items() if value]
    return f"""\
SELECT run_details.*,
  CASE WHEN excluded IS NOT NULL THEN excluded
       WHEN EXISTS (SELECT 1 FROM run_tags t WHERE t.run_id = run_details.run_id
                    AND t.key = 'outdated') THEN 'outdated'
       WHEN audit_ok THEN 'audit ok' WHEN audit_ok IS NULL THEN 'unaudited'
       WHEN (SELECT max(v.outcome) FROM audit_verdicts v WHERE v.run_id = run_details.run_id
             AND NOT v.ok) = 'cannot tell' THEN 'cannot tell'
       ELSE 'audit failed' END AS state
FROM run_details
{filters.clause(*own)}
ORDER BY created_at DESC, run_id{f" LIMIT {most + 1}" if most else ""}"""
