"""What every run's rows of `group_result` have in common, whatever computed them."""

from collections.abc import Mapping, Sequence
from typing import Any

from tracker.core.jobs import Record
from tracker.core.rows import Row
from tracker.core.text import stored_json, to_json
from tracker.kinds.landscape.spec.groups import as_written, curation_of, role
from tracker.kinds.landscape.store.group_schema import group_result

_EMPTY = dict.fromkeys(group_result.columns.keys()[1:])


def labelled(results: Sequence[Row], spec: Row, hints: Mapping[str, Any]) -> list[Row]:
    """Complete each group's results with its name, column and shares.

    A group that the spec did not name is called after its column, or else r1 or r2.
    """
    phases, origin = curation_of(spec).phases, hints.get("origin") or {}
    columns = [origin.get(f"{role(n)}_column") for n in range(len(results))]
    rows = []
    for n, (result, column) in enumerate(zip(results, columns, strict=True)):
        row = _EMPTY | result | {"position": n + 1, "column_name": column}
        row["group_name"] = column if column and columns.count(column) == 1 else role(n)
        row["group_name"] = spec.get("names", {}).get(role(n), row["group_name"])
        row["share"], row["share_last"] = phases[0][1][n], phases[-1][1][n]
        if labels := hints.get("groups"):
            row |= labels[n] | {"written": to_json(labels[n]["written"])}
        rows.append(row)
    return rows


def written_spec(record: Record, from_columns: bool) -> Row:
    """A run's spec with its groups under their names, so that `--set groups.NAME.share` works."""
    rows = record.rows.get("group_result", ())
    parsed = [row | {"written": stored_json(row["written"] or "null")} for row in rows]
    return as_written(record.spec, parsed, from_columns)
