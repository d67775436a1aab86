"""The query and the columns of `tracker runs`."""

from tracker.analysis.filters import Filters
from tracker.core.catalog import manifests
from tracker.store.readonly import literal

TABLE_COLUMNS = ["run_id", "created_at", "user_name", "name", "state", "groups_kept"]


def runs_query(
    filters: Filters, kind: str | None = None, status: str | None = None, most: int | None = None
) -> str:
    """The SQL that lists the chosen runs, newest first.

    It asks for one row more than `most`, to learn whether the list was cut.
    """
    chosen = {"kind": kind, "status": status}
    own = [f"{name} = {literal(value)}" for name, value in chosen.items() if value]
    kept = " ".join(
        f"WHEN {literal(each.name)} THEN {each.groups_kept or 'NULL'}" for each in manifests()
    )
    return f"""\
SELECT run_details.*,
  CASE WHEN excluded IS NOT NULL THEN excluded
       WHEN EXISTS (SELECT 1 FROM run_tags t WHERE t.run_id = run_details.run_id
                    AND t.key = 'outdated') THEN 'outdated'
       WHEN audit_ok THEN 'audit ok' WHEN audit_ok IS NULL THEN 'unaudited'
       WHEN (SELECT max(v.outcome) FROM audit_verdicts v WHERE v.run_id = run_details.run_id
             AND NOT v.ok) = 'cannot tell' THEN 'cannot tell'
       ELSE 'audit failed' END AS state,
  CASE kind {kept} END AS groups_kept
FROM run_details
{filters.clause(*own)}
ORDER BY created_at DESC, run_id{f" LIMIT {most + 1}" if most else ""}"""
