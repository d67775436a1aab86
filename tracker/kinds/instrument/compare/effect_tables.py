"""The rows of `compare effects`: each treatment's effects, and each vector against its controls."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import numpy as np

from tracker.analysis.answer import query_rows
from tracker.core.rows import Row, Rows
from tracker.core.text import listing, plain, stored_json
from tracker.engine.instruments import effects
from tracker.engine.instruments.intervals import ALPHA
from tracker.engine.numerics import Floats
from tracker.kinds.instrument.compare.blocks import among
from tracker.kinds.instrument.compare.item_scores import ItemScores
from tracker.kinds.instrument.compare.labels import labels
from tracker.kinds.instrument.compare.treated import Pair, Treated, in_order
from tracker.store.database import Database

_EFFECTS = """heading treatment dimension difference shift specific ci_low ci_high p_holm p found
    counts coherent separable agreement audit n_items run_id baseline baseline_run_id persona
    adapter step dose"""
_VECTORS = f"""heading vector targets {" ".join(effects.Selectivity._fields)} n_controls n_unscored
    n_as_well p p_uncorrected found incoherent_doses"""
_DOSES = "heading vector dose coefficient relative_pmass audit_ok coherent vector_found run_id"

_questions = itemgetter("instrument_id", "items")
Doses = dict[float, Row]  # the runs of one vector


def scores_query(where: str) -> str:
    """A row for each run, dimension and item, with the item's sign."""
    return f"""\
SELECT s.run_id, s.dimension, s.item_id, s.score, i.sign
FROM item_scores s
JOIN instrument_runs r ON r.run_id = s.run_id
JOIN instrument_items i ON i.instrument_id = r.instrument_id AND i.item_id = s.item_id
  AND i.frame = 'forward'
{where}
ORDER BY s.run_id, s.dimension, s.item_id"""


def of_treatments(db: Database, treated: Treated, doses: Rows) -> Rows:
    """A row for each treatment and dimension, with Holm's correction over those that count.

    A dose's change is `found` only if its vector beats its controls, or the user named a baseline.
    """
    runs = [run for pair in treated.pairs for run in (pair.run, pair.baseline)]
    scores = ItemScores(db, runs)
    frames: dict[tuple[str, str], dict[str, float]] = {}
    for row in query_rows(db, f"SELECT * FROM frame_scores WHERE {among(runs)}"):
        score = np.nan if row["score"] is None else row["score"]
        frames.setdefault((row["run_id"], row["dimension"]), {})[row["frame"]] = score
    signs = _signs(db, [pair.run for pair in treated.pairs])
    rows: list[Row] = []
    for pair in treated.pairs:
        own, base = pair.run["run_id"], pair.baseline["run_id"]
        changes = {
            name: effects.Change(
                scores.of[own][name] - scores.of[base][name],
                signs.get((_questions(pair.run), name)),
                {frame: x - frames[base, name][frame] for frame, x in frames[own, name].items()},
            )
            for name in treated.profiles[own]
        }
        rows += _of_pair(treated, pair, changes, scores.are_coarse(own, base))
    proven = {row["run_id"] for row in doses.dicts() if row["vector_found"]}
    tested = [row["p"] if row["counts"] else np.nan for row in rows]
    for row, p in zip(rows, effects.holm(tested), strict=True):
        needs_controls = row["dose"] and not treated.blocks.baseline and row["run_id"] not in proven
        row |= {"p_holm": p, "found": p <= ALPHA and not needs_controls}
    return Rows.of([plain(row) for row in rows], _EFFECTS.split())


def _signs(db: Database, runs: list[Row]) -> dict[tuple[tuple[str, ...], str], Floats]:
    """The signs of the items that these runs asked, by dimension. Nominal items have none."""
    one_each = {_questions(run): run for run in runs if run["kind"] == "ordinal"}
    asked = {run["run_id"]: key for key, run in one_each.items()}
    rows = query_rows(db, scores_query(f"WHERE {among(one_each.values(), 's.run_id')}"))
    return {
        (asked[run_id], name): np.array([row["sign"] for row in own], float)
        for (run_id, name), own in groupby(rows, itemgetter("run_id", "dimension"))
    }


def _of_pair(
    treated: Treated, pair: Pair, changes: dict[str, effects.Change], coarse: bool
) -> Iterator[Row]:
    found, coherent = effects.effects(changes, coarse), treated.coherent(pair.run)
    failed = next((run for run in (pair.run, pair.baseline) if not run["audit_ok"]), None)
    head = pair.run | {
        "heading": pair.heading,
        "treatment": pair.label,
        "baseline": pair.baseline_label,
        "baseline_run_id": pair.baseline["run_id"],
        "coherent": coherent,
        "counts": not failed and coherent is not False,
        "audit": failed and treated.blocks.audit_mark(failed["run_id"]),
        "separable": found.separable,
        "agreement": found.agreement,
    }
    for name, effect in found.by_dimension.items():
        yield head | effect._asdict() | {"dimension": name, "n_items": changes[name].by_item.size}


def of_steering(treated: Treated) -> tuple[Rows, Rows]:
    """A row for each vector, with Holm's correction over them, and one for each of its doses."""
    which = itemgetter("instrument_id", "unsteered_id", "vector_id", "targets")
    by_vector: dict[tuple[str, ...], Doses] = {}
    for run in sorted(filter(treated.unsteered, treated.chosen), key=in_order):
        by_vector.setdefault(which(run), {})[run["dose"]] = run
    firsts = [next(iter(runs.values())) for runs in by_vector.values()]
    vectors: list[Row] = []
    doses: list[Row] = []
    for runs, first, label in zip(by_vector.values(), firsts, labels(firsts, "dose"), strict=True):
        name = first["vector_name"]
        if len(firsts) > 1:
            name = label if name in label else f"{name} ({label})"
        head = {"heading": treated.blocks.heading(first), "vector": name}
        unsteered = treated.dosed(treated.unsteered(first) or {})
        vectors.append(
            dict.fromkeys(_VECTORS.split())
            | head
            | _against_controls(treated, runs, first, unsteered)
        )
        for run in runs.values():
            relative = run["mean_pmass"] / max(unsteered.pmass, 1e-300)
            doses.append(
                run | head | {"relative_pmass": relative, "coherent": treated.coherent(run)}
            )
    for row, p in zip(
        vectors, effects.holm([row["p_uncorrected"] for row in vectors]), strict=True
    ):
        row |= {"p": p, "found": p <= ALPHA and row["selectivity"] > 0}
    vectors = [plain(row) for row in vectors]
    beat = {(row["heading"], row["vector"]) for row in vectors if row["found"]}
    doses = [row | {"vector_found": (row["heading"], row["vector"]) in beat} for row in doses]
    return Rows.of(vectors, _VECTORS.split()), Rows.of(doses, _DOSES.split())


def _against_controls(treated: Treated, runs: Doses, first: Row, unsteered: effects.Dosed) -> Row:
    """A vector's selectivity, against that of the controls which have all of its doses."""
    targets = stored_json(first["targets"] or "{}")
    aims = [f"{'raising' if sign > 0 else 'lowering'} {name}" for name, sign in targets.items()]
    left_out = [f"{dose:g}" for dose, run in runs.items() if not treated.coherent(run)]
    controls = [[run for run in each if run["dose"] in runs] for each in treated.controls(first)]
    controls = [each for each in controls if len(each) == len(runs)]
    row: Row = {
        "targets": listing(aims) or None,
        "n_controls": len(controls),
        "incoherent_doses": listing(left_out) or None,
    }
    if not targets:
        return row
    own = effects.selectivity([*map(treated.dosed, runs.values())], unsteered, targets)
    if own:
        theirs = [[*map(treated.dosed, each)] for each in controls]
        scored, row["n_as_well"], row["p_uncorrected"] = effects.against_controls(
            own, theirs, unsteered, targets
        )
        row["n_unscored"] = len(controls) - scored
    return row | (own._asdict() if own else {})
