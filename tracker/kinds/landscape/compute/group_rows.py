"""The labels in the rows of `group_result`, which landscape and retraining runs share."""

from collections.abc import Mapping, Sequence
from typing import Any

from tracker.core.rows import Row
from tracker.core.text import to_json
from tracker.kinds.landscape.spec.groups import role
from tracker.kinds.landscape.spec.resolved import ResolvedCuration
from tracker.kinds.landscape.store.group_schema import group_result

_EMPTY = dict.fromkeys(group_result.columns.keys()[1:])


def group_rows(
    results: Sequence[Row], spec: ResolvedCuration, hints: Mapping[str, Any]
) -> list[Row]:
    """Complete each group's results with its name, column and shares.

    A group that the spec did not name is called after its column, or else r1 or r2.
    """
    phases, origin = spec.curation().phases, hints.get("origin") or {}
    columns = [origin.get(f"{role(n)}_column") for n in range(len(results))]
    rows = []
    for n, (result, column) in enumerate(zip(results, columns, strict=True)):
        row = _EMPTY | result | {"position": n + 1, "column_name": column}
        unnamed = column if column and columns.count(column) == 1 else role(n)
        row["group_name"] = spec.names.get(role(n), unnamed)
        row["share"], row["share_last"] = phases[0][1][n], phases[-1][1][n]
        if labels := hints.get("groups"):
            row |= labels[n] | {"written": to_json(labels[n]["written"])}
        rows.append(row)
    return rows
