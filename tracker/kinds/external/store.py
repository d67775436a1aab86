"""Turning a recording's journal into the rows of its run.

Each result, check and attached file is one part of the journal. Its key is one of the prefixes
below and then its name.
"""

import base64
import hashlib
from collections.abc import Mapping

from tracker.core.jobs import Computed, Job, Record, make_job, verdict_rows
from tracker.core.rows import Row
from tracker.core.summary import stored_value, value_rows
from tracker.core.text import stored_json
from tracker.engine.verdict import Verdict
from tracker.kinds import EXTERNAL
from tracker.kinds.external.spec import RecordedSpec
from tracker.kinds.external.values import flattened
from tracker.store.child_runs import ROLE
from tracker.store.journal.content import Content, Head

RESULT = "result "  # the part is the value
CHECK = "check "  # whether it passed, and its evidence
FILE = "file "  # its content, in base64
CHILD = "child "  # named by the id of a run that was made as part of this one
CONTINUED = "continued from"  # the role of the links to the runs that it resumed, the last first


def from_journal(head: Head, content: Content) -> tuple[Job, Computed]:
    """Build a run's job and result from the journal of its recording."""

    def named(prefix: str) -> Row:
        return {k.removeprefix(prefix): v for k, v in content.parts.items() if k.startswith(prefix)}

    spec = RecordedSpec(kind=EXTERNAL.name, params=head.details["params"])
    verdicts = [Verdict("own", name, *check) for name, check in named(CHECK).items()]
    files = {name: base64.b64decode(text) for name, text in named(FILE).items()}
    rows = {
        "verdict": verdict_rows(verdicts),
        "run_param": value_rows(flattened(spec.given)),
        "run_result": value_rows(named(RESULT)),
        "run_metric": [
            {"key": name, "step": step, "value": value}
            for name, points in content.series.items()
            for step, value in points.items()
        ],
        "run_link": [
            {"role": CONTINUED, "position": position, "linked_id": run_id}
            for position, run_id in enumerate(head.details.get("continues", ()))
        ],
        "run_file": [
            {"name": k, "size": len(v), "sha256": hashlib.sha256(v).hexdigest(), "content": v}
            for k, v in files.items()
        ],
    }
    if links := [*enumerate(named(CHILD))]:
        rows["run_link"] += [{"role": ROLE, "position": n, "linked_id": own} for n, own in links]
    audit_ok = all(each.ok for each in verdicts) if verdicts else None
    return make_job(spec.to_json(), EXTERNAL.result_version, head.name), Computed(audit_ok, rows)


def parts_of(record: Record, files: Mapping[str, bytes]) -> Row:
    """A stored run's results, checks and files, as the parts of a journal."""
    parts = {RESULT + row["key"]: stored_value(row) for row in record.rows.get("run_result", ())}
    for row in record.rows.get("verdict", ()):
        parts[CHECK + row["clause"]] = [bool(row["ok"]), stored_json(row["evidence"])]
    return parts | {FILE + name: base64.b64encode(each).decode() for name, each in files.items()}
