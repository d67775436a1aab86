"""The rows of `compare effects`: each treatment's effects, and each vector against its controls."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import numpy as np

from tracker.core.rows import Row, Rows
from tracker.core.text import listing, plain, stored_json
from tracker.engine.instruments import effects
from tracker.engine.numerics import Floats
from tracker.kinds.instrument.compare.labels import labels
from tracker.kinds.instrument.compare.treated import Pair, Treated, among, in_order
from tracker.questions.answer import ask_rows
from tracker.store.database import Database

ALPHA = 0.05
_EFFECTS = """heading treatment dimension difference shift specific ci_low ci_high p_holm p found
    counts coherent separable median_change n_items run_id baseline baseline_run_id persona adapter
    step dose"""
_VECTORS = f"""heading vector targets {" ".join(effects.Selectivity._fields)} n_controls n_unscored
    n_as_well p incoherent_doses"""
_DOSES = "heading vector dose coefficient relative_pmass audit_ok coherent run_id"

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


def of_treatments(db: Database, treated: Treated) -> Rows:
    """A row for each treatment and dimension, with Holm's correction over all of them."""
    runs = [run for pair in treated.pairs for run in (pair.run, pair.baseline)]
    items = ask_rows(db, scores_query(f"WHERE {among(runs, 's.run_id')}"))
    scores, signs = (
        {
            key: np.array([row[column] for row in own], float)
            for key, own in groupby(items, itemgetter("run_id", "dimension"))
        }
        for column in ("score", "sign")
    )
    rows: list[Row] = []
    for pair in treated.pairs:
        own, base = pair.run["run_id"], pair.baseline["run_id"]
        changes = {name: scores[own, name] - scores[base, name] for name in treated.profiles[own]}
        keying = {name: signs[own, name] for name in changes if pair.run["kind"] == "ordinal"}
        rows += _of_pair(pair, treated.coherent(pair.run), changes, keying or None)
    for row, p in zip(rows, effects.holm([row["p"] for row in rows]), strict=True):
        row |= {"p_holm": p, "found": row["counts"] and p <= ALPHA}
    return Rows.of([plain(row) for row in rows], _EFFECTS.split())


def _of_pair(
    pair: Pair, coherent: bool | None, changes: dict[str, Floats], signs: dict[str, Floats] | None
) -> Iterator[Row]:
    head = pair.run | {
        "heading": pair.heading,
        "treatment": pair.label,
        "baseline": pair.baseline_label,
        "baseline_run_id": pair.baseline["run_id"],
        "coherent": coherent,
        "counts": pair.run["audit_ok"] and pair.baseline["audit_ok"] and coherent is not False,
        "separable": not signs or effects.separable(signs),
        "median_change": effects.median_change(changes, signs)[0],
    }
    for name, effect in effects.effects(changes, signs).items():
        yield head | effect._asdict() | {"dimension": name, "n_items": changes[name].size}


def of_steering(treated: Treated) -> tuple[Rows, Rows]:
    """A row for each vector, and one for each of its doses."""
    which = itemgetter("instrument_id", "unsteered_id", "vector_id", "targets")
    by_vector: dict[tuple[str, ...], Doses] = {}
    for run in sorted(filter(treated.unsteered, treated.chosen), key=in_order):
        by_vector.setdefault(which(run), {})[run["dose"]] = run
    firsts = [next(iter(runs.values())) for runs in by_vector.values()]
    vectors, doses = [], []
    for runs, first, label in zip(by_vector.values(), firsts, labels(firsts, "dose"), strict=True):
        name = first["vector_name"]
        if len(firsts) > 1:
            name = label if name in label else f"{name} ({label})"
        head = {"heading": treated.blocks.heading(first), "vector": name}
        unsteered = treated.dosed(treated.unsteered(first) or {})
        vectors.append(
            dict.fromkeys(_VECTORS.split()) | head | _judged(treated, runs, first, unsteered)
        )
        for run in runs.values():
            relative = run["mean_pmass"] / max(unsteered.pmass, 1e-300)
            doses.append(
                run | head | {"relative_pmass": relative, "coherent": treated.coherent(run)}
            )
    return Rows.of(vectors, _VECTORS.split()), Rows.of(doses, _DOSES.split())


def _judged(treated: Treated, runs: Doses, first: Row, unsteered: effects.Dosed) -> Row:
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
    own, *theirs = (
        effects.selectivity([*map(treated.dosed, each)], unsteered, targets)
        for each in (list(runs.values()), *controls)
    )
    if own and theirs:
        row["n_as_well"], row["p"] = effects.against_controls(own, theirs)
        row["n_unscored"] = theirs.count(None)
    return row | (own._asdict() if own else {})
