"""How much does a score depend on the wording, the answer style and the frame?

A way of asking is one wording, in one style and one frame. The ways of one model and treatment are
found among the runs that share a `variant_id`. A run that did not pass its audit is left out, since
its scores say nothing of the model.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations, groupby
from operator import itemgetter
from statistics import fmean

from tracker.analysis.answer import Answer, AnswerTable, ComparisonRequest, query_rows
from tracker.analysis.audience import Note, advice
from tracker.core.rows import Row, Rows
from tracker.core.text import count, differences, listing, plain
from tracker.kinds import INSTRUMENT
from tracker.kinds.instrument.compare.blocks import PROFILED, polls_elsewhere
from tracker.kinds.instrument.compare.labels import labels
from tracker.store.database import Database
from tracker.store.readonly import literal

FACTORS = ("wording", "answer_style", "frame")
_way = itemgetter(*FACTORS)
_MOST_PAIRED, _MOST_FINDINGS = 12, 6
_RANGES = """instrument model run_id dimension n_ways n_failed_audit lowest highest share_wording
    share_answer_style share_frame share_rest robust_low robust_high wording_varied"""
_SIGNS = """instrument dimension model other n_ways least_difference greatest_difference keeps_sign
    ci_low ci_high differs"""


def cells_query(where: str) -> str:
    """A row for each run, dimension and frame."""
    return f"""{PROFILED}
SELECT r.instrument_id, r.variant_id, r.run_id, r.audit_ok, p.dimension, r.wording, r.answer_style,
  f.frame, f.score, p.ci_low, p.ci_high
FROM profiled r
JOIN profiles p ON p.run_id = r.run_id
JOIN frame_scores f ON f.run_id = r.run_id AND f.dimension = p.dimension
{where}
ORDER BY r.instrument, r.instrument_id, r.variant_id, p.position, r.wording, r.answer_style,
  f.frame, r.run_id"""


def _by_dimension(cells: Sequence[Row]) -> Iterator[list[Row]]:
    known = (cell for cell in cells if cell["audit_ok"] and cell["score"] is not None)
    for _, own in groupby(
        known, lambda cell: (cell["instrument_id"], cell["variant_id"], cell["dimension"])
    ):
        yield list(own)


def _ways(cells: Sequence[Row]) -> dict[tuple[str, ...], float]:
    """The score in each way of asking. Runs that differ only in their thresholds count once."""
    return {_way(cell): cell["score"] for cell in cells}


def _covering(cells: Sequence[Row]) -> tuple[float, float]:
    """The least interval that holds every way's score, and every run's interval over items."""
    ends = [
        x
        for cell in cells
        for x in (cell["score"], cell["ci_low"], cell["ci_high"])
        if x is not None
    ]
    return min(ends), max(ends)


def variance_shares(ways: dict[tuple[str, ...], float]) -> list[float | None]:
    """The share of the variance that each factor explains, and then the share that is left.

    Each factor is fitted to what the ones before it have left, which matters only if some
    combinations were not asked. A factor that did not vary has None.
    """
    mean = fmean(ways.values())
    rest = {way: score - mean for way, score in ways.items()}
    total = left = sum(x * x for x in rest.values())
    shares: list[float | None] = []
    for n in range(len(FACTORS)):
        means = {
            own: fmean(x for way, x in rest.items() if way[n] == own)
            for own in {way[n] for way in ways}
        }
        rest = {way: x - means[way[n]] for way, x in rest.items()}
        before, left = left, sum(x * x for x in rest.values())
        shares.append(max(before - left, 0) / total if len(means) > 1 and total > 1e-18 else None)
    return [*shares, left / total if total > 1e-18 else None]


def intervals(db: Database, runs: Sequence[Row]) -> dict[tuple[str, str], tuple[float, float]]:
    """By run and dimension, the covering interval, where the whole history has several wordings."""
    query = f"""{PROFILED} SELECT variant_id FROM profiled WHERE audit_ok
        GROUP BY instrument_id, variant_id
        HAVING count(DISTINCT wording) > 1"""
    varied = {row["variant_id"] for row in query_rows(db, query)} & {
        run["variant_id"] for run in runs
    }
    if not (varied := varied - {None}):
        return {}
    cells = query_rows(
        db, cells_query(f"WHERE r.variant_id IN ({', '.join(map(literal, varied))})")
    )
    several = (own for own in _by_dimension(cells) if len({cell["wording"] for cell in own}) > 1)
    return {
        (cell["run_id"], cell["dimension"]): ends
        for own in several
        for ends in [_covering(own)]
        for cell in own
    }


class Robustness:
    """The chosen runs' scores in every way of asking, with a label for each model."""

    def __init__(self, db: Database, request: ComparisonRequest) -> None:
        where = request.filters.clause(
            "r.control IS NULL AND r.variant_id IS NOT NULL", run_id="r.run_id"
        )
        self.sql = cells_query(where)
        self._db, cells = db, query_rows(db, self.sql)
        self.groups = list(_by_dimension(cells))
        failed = {
            (c["instrument_id"], c["variant_id"], c["run_id"]) for c in cells if not c["audit_ok"]
        }
        self.failed = Counter(key[:2] for key in failed)
        first = {own[0]["run_id"] for own in self.groups}
        runs = [
            run
            for run in query_rows(
                db, f"{PROFILED} SELECT * FROM profiled r {where} ORDER BY instrument_id, run_id"
            )
            if run["run_id"] in first
        ]
        self.runs: dict[str, Row] = {}
        for _, own in groupby(runs, lambda run: run["instrument_id"]):
            block = list({run["variant_id"]: run for run in own}.values())
            names, askings = labels(block), differences([run["asking"] for run in block])[1]
            names = [
                f"{name} {asking}".strip() if names.count(name) > 1 else name
                for name, asking in zip(names, askings, strict=True)
            ]
            for run, name in zip(block, names, strict=True):
                label = f"{name} {run['run_id'][:8]}" if names.count(name) > 1 else name
                self.runs[run["instrument_id"] + run["variant_id"]] = run | {
                    "label": label,
                    "heading": f"{run['instrument']}@{run['version']}",
                }
        self.groups.sort(key=lambda own: (self.run_of(own)["heading"], self.run_of(own)["label"]))

    def run_of(self, cells: Sequence[Row]) -> Row:
        return self.runs[cells[0]["instrument_id"] + cells[0]["variant_id"]]

    def ranges(self) -> Rows:
        rows = []
        for own in self.groups:
            run, ways = self.run_of(own), _ways(own)
            failed = self.failed[run["instrument_id"], run["variant_id"]]
            head = [
                run["heading"],
                run["label"],
                run["run_id"],
                own[0]["dimension"],
                len(ways),
                failed,
            ]
            ends = min(ways.values()), max(ways.values())
            rows.append(
                [
                    *head,
                    *ends,
                    *variance_shares(ways),
                    *_covering(own),
                    len({way[0] for way in ways}) > 1,
                ]
            )
        return Rows(_RANGES.split(), rows)

    def signs(self) -> Rows:
        """Each two models' differences, over the ways in which both were asked on the same items.

        They differ if the difference keeps its sign, and its interval over the items excludes 0.
        The intervals of the table hold together.
        """
        from tracker.kinds.instrument.compare.item_scores import ItemScores  # it loads NumPy

        pairs = list(self._pairs())
        scores = ItemScores(self._db, (cell for _, ways in pairs for way in ways for cell in way))
        over_items, rows = cache(scores.differences), []
        for head, ways in pairs:
            gaps = [ours["score"] - theirs["score"] for ours, theirs in ways]
            runs = tuple(sorted({(ours["run_id"], theirs["run_id"]) for ours, theirs in ways}))
            low, high = over_items(runs)[head[1]].interval(len(pairs))
            keeps = min(gaps) > 1e-4 or max(gaps) < -1e-4
            differs = keeps and (low > 0 or high < 0)
            rows.append(
                [*head, len(gaps), min(gaps), max(gaps), keeps, *plain([low, high]), differs]
            )
        return Rows(_SIGNS.split(), sorted(rows, key=lambda row: (row[0], not row[-1])))

    def _pairs(self) -> Iterator[tuple[list[str], list[tuple[Row, Row]]]]:
        """An instrument, a dimension and two models, with their cells in each shared way."""
        blocks: dict[tuple[str, ...], list[list[Row]]] = {}
        for own in self.groups:
            run = self.run_of(own)
            blocks.setdefault((run["heading"], run["items"], own[0]["dimension"]), []).append(own)
        for (heading, _, dimension), block in blocks.items():
            for pair in combinations(block[:_MOST_PAIRED], 2):
                ours, theirs = ({_way(cell): cell for cell in own} for own in pair)
                if len(ways := [(ours[way], theirs[way]) for way in ours if way in theirs]) > 1:
                    yield [heading, dimension, *(self.run_of(own)["label"] for own in pair)], ways


@dataclass(frozen=True, kw_only=True)
class RobustnessAnswer(Answer):
    """The ranges over the ways of asking, with the scores that they cover."""

    cells: list[list[Row]]  # for each row of the table `ranges`, its score in each way of asking
    n_failed: int  # runs that are left out for their audit

    @cached_property
    def by_instrument(self) -> dict[str, list[tuple[Row, list[Row]]]]:
        """Each row of the table `ranges`, with its cells."""
        rows = zip(self.tables["ranges"].head(self.db), self.cells, strict=True)
        return {key: list(own) for key, own in groupby(rows, lambda each: each[0]["instrument"])}


def answer(db: Database, request: ComparisonRequest) -> Answer:
    """Give each score's range over the ways of asking, and the differences that keep their sign."""
    found = Robustness(db, request)
    sql = found.sql
    tables = {
        "ranges": AnswerTable(
            "Over the ways of asking",
            sql,
            _range,
            lambda row: row["instrument"],
            whole=True,
            computed=found.ranges,
        ),
        "signs": AnswerTable(
            "Differences between models",
            sql,
            _sign,
            lambda row: row["instrument"],
            whole=True,
            computed=found.signs,
        ),
    }

    def findings() -> Iterator[str]:
        rows, signs = (table.head(db) for table in tables.values())
        models = [list(own) for _, own in groupby(rows, lambda row: row["run_id"])]
        models.sort(key=lambda own: not own[0]["wording_varied"])
        yield from map(_finding, models[:_MOST_FINDINGS])
        if models[_MOST_FINDINGS:]:
            yield Note(f"These sentences leave out {count(len(models) - _MOST_FINDINGS, 'model')}.")
        if alone := sum(not own[0]["wording_varied"] for own in models):
            yield Note(
                f"Wording was not varied for {alone:,} of {count(len(models), 'model')}."
                + advice(
                    "To vary it, sweep reader.wording over default, survey, brief and item_first."
                )
            )
        if signs:
            kept = [row for row in signs if row["differs"]]
            some = [
                f"{row['model']} is {'above' if row['least_difference'] > 0 else 'below'} "
                f"{row['other']} on {row['dimension']}"
                for row in kept
            ]
            yield (
                f"{len(kept):,} of {count(len(signs), 'difference')} between models keep their "
                "sign under every way of asking, and exceed the noise between items"
                f"{': ' * bool(kept)}{listing(some, 4)}."
            )
        yield from polls_elsewhere(db, request)
        if failed := found.failed.total():
            yield Note(f"Left out: {count(failed, 'run')} that did not pass the audit.")
        if signs and len(models) > _MOST_PAIRED:
            yield Note(
                f"Only the first {_MOST_PAIRED} models of an instrument are compared with one "
                "another." + advice("Filters choose others.")
            )

    return RobustnessAnswer(
        "profiles",
        findings,
        tables,
        example=INSTRUMENT.example,
        cells=found.groups,
        n_failed=found.failed.total(),
    )


def _finding(rows: list[Row]) -> str:
    row = max(rows, key=lambda row: row["highest"] - row["lowest"])
    if row["n_ways"] == 1:
        return f"{row['instrument']}, {row['model']}: it was asked in one way only."
    if row["highest"] - row["lowest"] < 0.005:
        return f"{row['instrument']}, {row['model']}: {row['n_ways']:,} ways of asking score alike."
    shares = {factor.replace("_", " "): row[f"share_{factor}"] for factor in FACTORS}
    most = max(shares, key=lambda factor: shares[factor] or 0)
    words = (
        f"{row['instrument']}, {row['model']}: over {count(row['n_ways'], 'way')} of asking, "
        f"{row['dimension']} moves most, from {row['lowest']:.2f} to {row['highest']:.2f}."
    )
    if sum(share is not None for share in shares.values()) > 1:
        words += f" The {most} explains {shares[most]:.0%} of that variance."
    elif shares[most]:
        words += f" Only the {most} was varied."
    return words


def _range(row: Row) -> Row:
    shares = {
        name: row[f"share_{key}"]
        for key, name in (
            *zip(FACTORS, ("wording", "style", "frame"), strict=True),
            ("rest", "rest"),
        )
    }
    return {
        "model": row["model"],
        "dimension": row["dimension"],
        "ways": row["n_ways"],
        "range": "{lowest:.2f} to {highest:.2f}".format(**row),
        **{name: None if share is None else f"{share:.0%}" for name, share in shares.items()},
        "covering interval": "[{robust_low:.2f}, {robust_high:.2f}]".format(**row)
        + " (one wording)" * (not row["wording_varied"]),
    }


def _sign(row: Row) -> Row:
    span = "{least_difference:+z.2f} to {greatest_difference:+z.2f}".format(**row)
    return {
        "dimension": row["dimension"],
        "model": row["model"],
        "less": row["other"],
        "difference": span,
        "keeps its sign": row["keeps_sign"],
        "verdict": "differs" * row["differs"],
    }
