"""`compare forecast`: how far the measured rounds lie from their forecasts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from tracker.analysis.answer import Answer, AnswerTable, ComparisonRequest, query_rows
from tracker.analysis.audience import Note, advice
from tracker.core.rows import Row, Rows
from tracker.core.text import count
from tracker.kinds.retraining.compare import bands, ideal_line, scores
from tracker.kinds.retraining.compare.ideal_line import SettingRounds
from tracker.kinds.retraining.compare.seeds import (
    caveats,
    chosen,
    distinguishing_names,
    named_by_columns,
    without_seed,
)
from tracker.kinds.retraining.summary.bands import when
from tracker.store.database import Database

_CURVE_POINTS = 50


@dataclass(frozen=True, kw_only=True)
class Forecasts(Answer):
    """`curves` gives every trained setting, with enough of its rounds to draw it.

    `runs_with_bands` gives the runs whose forecasts were scored, the largest miss first, or else
    those that no round has tested. `bands_of` gives some runs' bands, and their measurements.
    """

    curves: Callable[[], list[SettingRounds]]
    runs_with_bands: Callable[[], list[Row]]
    bands_of: Callable[[Sequence[str]], tuple[list[Row], list[Row]]]

    def table(self, name: str | None) -> AnswerTable:
        """People see the scores first, but the main table is the one that every run has rows in."""
        return super().table(name or "groups")


def answer(db: Database, request: ComparisonRequest) -> Forecasts:
    """Score the stored bands, and set each round's masses beside the ideal line."""
    names = cache(lambda: named_by_columns(db, request))
    scored = cache(lambda: query_rows(db, scores.by_run(request)))
    untested = cache(lambda: bands.open_forecasts(db, request))

    def renamed(rows: Rows) -> Rows:
        found = [
            row | {"name": names().get(row["replicate_id"], row["name"])} for row in rows.dicts()
        ]
        return Rows.of(found, rows.columns)

    @cache
    def labels() -> dict[str, str]:
        query = f"""{chosen(request, untrained=True)}
SELECT s.replicate_id, x.name FROM settings s JOIN retraining_runs x USING (run_id)"""
        every = {row["replicate_id"]: row["name"] for row in query_rows(db, query)} | names()
        shared, own = distinguishing_names(list(every.values()))
        return dict(zip(every, own if own[1:] else shared.split()[:1], strict=True))

    def label(row: Row) -> str:
        return labels()[row["replicate_id"]]

    def findings() -> Iterator[str]:
        settings = ideal_line.settings(db, request, 1, renamed)
        # Until a pilot's forecast has been tested, what it expects is the news.
        parts = [scores.findings(scored(), label), bands.findings(db, request, untested(), label)]
        for part in parts if any(run["made_at"] for run in scored()) else reversed(parts):
            yield from part
        yield from ideal_line.findings(settings, label)
        if without := bands.settings_without(db, request):
            yield Note(
                f"No bands were stored for {count(without, 'setting')}."
                + advice("To get them, launch again with `steps`, the rounds to forecast.")
            )
        yield from caveats(db, request) if settings or untested() else ()

    def runs_with_bands() -> list[Row]:
        latest = {run["run_id"]: run for run in reversed(scored()) if run["measure"] == "mass"}
        runs = sorted(latest.values(), key=scores.miss, reverse=True) or untested()
        return [run | {"label": label(run)} for run in runs]

    def bands_of(run_ids: Sequence[str]) -> tuple[list[Row], list[Row]]:
        forecasts = query_rows(db, bands.query(request, run_ids))
        return forecasts, query_rows(db, bands.measured(run_ids))

    def of_settings(
        title: str, query: Callable[..., str], show: Callable[[Row], Row]
    ) -> AnswerTable:
        return AnswerTable(
            title,
            query(request),
            show,
            lambda row: f"{without_seed(row['name'])} ({count(row['seeds'], 'seed')})",
            renamed,
            limited=lambda n: f"{query(request, 10)} LIMIT {n}",
            thinning="Of a setting with over 10 rounds, this has about 10, evenly spaced.",
        )

    tables = {
        "scores": AnswerTable(
            "Scores",
            scores.by_run(request),
            scores.display,
            scores.heading,
            whole=True,
            computed=lambda: scores.table(scored(), label),
        ),
        "groups": of_settings("Masses", ideal_line.by_group, ideal_line.display_group),
        "variety": of_settings("Variety", ideal_line.variety, ideal_line.display_variety),
        "bands": AnswerTable(
            "Bands",
            bands.query(request),
            bands.display,
            lambda row: f"{row['name']}, made {when(row['made_at'])}",
            renamed,
        ),
    }
    return Forecasts(
        "retraining runs",
        findings,
        tables,
        example="finite-samples",
        curves=cache(lambda: ideal_line.settings(db, request, _CURVE_POINTS, renamed)),
        runs_with_bands=runs_with_bands,
        bands_of=bands_of,
    )
