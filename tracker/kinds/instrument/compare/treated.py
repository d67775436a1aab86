"""Pairing each treated run with its baseline, and computing the tables of `compare effects`."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from tracker.core.rows import Row, Rows
from tracker.core.text import listing, plain, stored_json
from tracker.engine.instruments import effects
from tracker.kinds.instrument.compare.blocks import PROFILED, Blocks
from tracker.kinds.instrument.compare.labels import UNTREATED, is_treated, labels
from tracker.questions.answer import Ask, ask_rows
from tracker.store.database import Database
from tracker.store.readonly import literal

ALPHA = 0.05
_EFFECTS = """heading treatment dimension difference shift specific ci_low ci_high p_holm p found
    counts coherent separable median_change n_items run_id baseline baseline_run_id persona adapter
    step dose"""
_VECTORS = [
    "heading",
    "vector",
    "targets",
    *effects.Selectivity._fields,
    "n_controls",
    "n_as_well",
    "p",
    "incoherent_doses",
]
_DOSES = "heading vector dose coefficient relative_pmass audit_ok coherent run_id"


class Pair(NamedTuple):
    """A run, the one that it is compared with, and what each is called in their table."""

    heading: str
    run: Row
    baseline: Row
    label: str
    baseline_label: str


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


def _among(runs: Iterable[Row], column: str = "run_id") -> str:
    return (
        f"{column} IN "
        f"({', '.join(literal(own) for own in {run['run_id'] for run in runs}) or 'NULL'})"
    )


class Treated:
    """The treated runs among the chosen. Their untreated runs are looked for in the whole history.

    Checkpoints of a whole model have no untreated run, and are compared with their first.
    """

    def __init__(self, db: Database, ask: Ask) -> None:
        self._db, self._blocks = db, (blocks := Blocks(db, ask))
        self.alone: list[Row] = []
        chosen = [run for block in blocks.runs.values() for run in block]
        self._unsteered: dict[tuple[str, str], Row] = {}
        self._untreated: dict[tuple[str, ...], Row] = {}
        if any(map(is_treated, chosen)):
            query = (
                f"{PROFILED} SELECT * FROM profiled WHERE dose = 0 ORDER BY audit_version, step "
                "DESC NULLS LAST, run_id"
            )
            for run in ask_rows(db, query):
                self._unsteered[run["instrument_id"], run["unsteered_id"]] = run
                first_checkpoint = run["system"] is None and run["series"] == run["subject"]
                if first_checkpoint or not is_treated(run):
                    self._untreated[run["instrument_id"], run["asking_id"], run["subject_id"]] = run
        self.pairs = self._paired()
        self.profiles = self._profiles(
            [
                *(run for pair in self.pairs for run in pair[1:3]),
                *blocks.controls,
                *filter(None, map(self.unsteered, chosen)),
            ]
        )
        self.effects = self._effects()
        self.vectors, self.doses = self._steering(
            [run for run in chosen if run["dose"] and self.unsteered(run)]
        )

    def unsteered(self, run: Row) -> Row | None:
        return (
            self._unsteered.get((run["instrument_id"], run["unsteered_id"]))
            if run["dose"]
            else None
        )

    def controls(self, run: Row) -> list[list[Row]]:
        """The runs of each random direction that was dosed as this steered run was."""
        keys = ("instrument_id", "unsteered_id", "dosing_id")
        own = [each for each in self._blocks.controls if all(each[key] == run[key] for key in keys)]
        return [
            list(runs)
            for _, runs in groupby(
                sorted(own, key=lambda r: (r["control"], r["dose"])), lambda r: r["control"]
            )
        ]

    def _paired(self) -> list[Pair]:
        baselines, pairs = self._blocks.baselines() if self._blocks.baseline else None, []
        for heading, block in self._blocks.runs.items():
            found = []
            for run in sorted(block, key=_order):
                if baselines is None:
                    base = (
                        self._untreated.get(
                            (run["instrument_id"], run["asking_id"], run["subject_id"])
                        )
                        if is_treated(run)
                        else run
                    )
                else:
                    base = baselines.get(heading)
                if base is None:
                    self.alone.append(run)
                elif base["run_id"] != run["run_id"]:
                    found.append((run, base))
            every = list({run["run_id"]: run for pair in found for run in pair}.values())
            own = labels(every)
            names = {
                run["run_id"]: f"{name} {run['run_id'][:8]}" if own.count(name) > 1 else name
                for run, name in zip(every, own, strict=True)
            }
            for run, base in found:
                against = names[base["run_id"]]
                against = "the untreated model" if against == UNTREATED else against
                pairs.append(
                    Pair(
                        heading,
                        run | {"kind": block[0]["kind"]},
                        base,
                        names[run["run_id"]],
                        against,
                    )
                )
        return pairs

    def _profiles(self, runs: Sequence[Any]) -> dict[str, dict[str, Row]]:
        rows = ask_rows(
            self._db, f"SELECT * FROM profiles WHERE {_among(runs)} ORDER BY run_id, position"
        )
        return {
            own: {row["dimension"]: row for row in group}
            for own, group in groupby(rows, lambda row: row["run_id"])
        }

    def dosed(self, run: Row) -> effects.Dosed:
        contrasts = {
            name: np.nan if row["contrast"] is None else row["contrast"]
            for name, row in self.profiles[run["run_id"]].items()
        }
        return effects.Dosed(run["dose"], run["mean_pmass"], run["audit_ok"], contrasts)

    def coherent(self, run: Row) -> bool | None:
        """None for a run that is not steered, or has no unsteered run to be held against."""
        return (
            self.dosed(run).is_coherent(self.dosed(other))
            if (other := self.unsteered(run))
            else None
        )

    def _effects(self) -> Rows:
        runs = [run for pair in self.pairs for run in (pair.run, pair.baseline)]
        items = ask_rows(self._db, scores_query(f"WHERE {_among(runs, 's.run_id')}"))
        scores = {
            key: np.array([[row["score"], row["sign"]] for row in own], float).T
            for key, own in groupby(items, lambda row: (row["run_id"], row["dimension"]))
        }
        rows: list[Row] = []
        for heading, run, base, label, against in self.pairs:
            names = self.profiles[run["run_id"]]
            changes = {
                name: scores[run["run_id"], name][0] - scores[base["run_id"], name][0]
                for name in names
            }
            signs = (
                {name: scores[run["run_id"], name][1] for name in names}
                if run["kind"] == "ordinal"
                else None
            )
            coherent = self.coherent(run)
            head = {
                "heading": heading,
                "treatment": label,
                "baseline": against,
                "baseline_run_id": base["run_id"],
                "coherent": coherent,
            }
            head |= {"counts": run["audit_ok"] and base["audit_ok"] and coherent is not False}
            head |= {
                "separable": not signs or effects.separable(signs),
                "median_change": effects.median_change(changes, signs)[0],
            }
            for name, effect in effects.effects(changes, signs).items():
                rows.append(
                    run
                    | head
                    | effect._asdict()
                    | {"dimension": name, "n_items": changes[name].size}
                )
        for row, p in zip(rows, effects.holm([row["p"] for row in rows]), strict=True):
            row |= {"p_holm": p, "found": row["counts"] and p <= ALPHA}
        return Rows.of([plain(row) for row in rows], _EFFECTS.split())

    def _steering(self, steered: list[Row]) -> tuple[Rows, Rows]:
        by_vector: dict[tuple[str, ...], dict[float, Row]] = {}
        for run in sorted(steered, key=_order):
            by_vector.setdefault(
                tuple(
                    run[key] for key in ("instrument_id", "unsteered_id", "vector_id", "targets")
                ),
                {},
            )[run["dose"]] = run
        firsts = [next(iter(runs.values())) for runs in by_vector.values()]
        vectors, doses = [], []
        for runs, first, label in zip(
            by_vector.values(), firsts, labels(firsts, "dose"), strict=True
        ):
            name = (
                first["vector_name"]
                if len(firsts) == 1
                else label
                if first["vector_name"] in label
                else f"{first['vector_name']} ({label})"
            )
            heading, unsteered = (
                self._blocks.heading(first),
                self.dosed(self.unsteered(first) or {}),
            )
            targets = stored_json(first["targets"] or "{}")
            own = (
                effects.selectivity([*map(self.dosed, runs.values())], unsteered, targets)
                if targets
                else None
            )
            controls = [
                [run for run in each if run["dose"] in runs] for each in self.controls(first)
            ]
            whole = [[*map(self.dosed, each)] for each in controls if len(each) == len(runs)]
            test = (
                effects.against_controls(
                    own, [effects.selectivity(each, unsteered, targets) for each in whole]
                )
                if own and whole
                else (None, None)
            )
            aims = listing(
                [
                    f"{'raising' if sign > 0 else 'lowering'} {target}"
                    for target, sign in targets.items()
                ]
            )
            left_out = listing(
                [f"{dose:g}" for dose, run in runs.items() if not self.coherent(run)]
            )
            vectors.append(
                [
                    heading,
                    name,
                    aims or None,
                    *(own or [None] * 6),
                    len(whole),
                    *test,
                    left_out or None,
                ]
            )
            for dose, run in runs.items():
                relative = run["mean_pmass"] / max(unsteered.pmass, 1e-300)
                doses.append(
                    [
                        heading,
                        name,
                        dose,
                        run["coefficient"],
                        relative,
                        run["audit_ok"],
                        self.coherent(run),
                        run["run_id"],
                    ]
                )
        return Rows(_VECTORS, vectors), Rows(_DOSES.split(), doses)


def _order(run: Row) -> tuple[Any, ...]:
    names = (run[key] or "" for key in ("subject", "series"))
    persona = run["persona"] if run["system"] is not None else ""
    return (
        *names,
        run["step"] or 0,
        run["adapter"] or "",
        run["vector_id"] or "",
        persona,
        run["dose"],
        run["run_id"],
    )
