"""What instrument runs contribute to the report."""

from tracker.analysis.answer import ComparisonRequest, query_rows
from tracker.analysis.filters import Filters
from tracker.analysis.report_part import Exhibit, Overview, Quotation, ReportPart, table_of
from tracker.core.rows import Row
from tracker.core.text import count, listing
from tracker.kinds.instrument.compare.blocks import PROFILED
from tracker.kinds.instrument.compare.labels import is_treated
from tracker.store.database import Database

_REPORT_TABLES = {
    "Instruments": """SELECT instrument, version, source, terms, notes FROM instruments
        WHERE instrument_id IN (SELECT instrument_id FROM instrument_runs {where}) ORDER BY 1, 2""",
    "Models": "SELECT run_id, name, revision, base_url FROM instrument_runs {where} ORDER BY name",
}


def overview(db: Database, filters: Filters, n_runs: int) -> Overview:
    """What some instrument runs studied. Effects lead if any model was treated."""
    query = f"""{PROFILED} SELECT r.*, i.kind FROM profiled r JOIN instruments i
        USING (instrument_id) {filters.clause()} ORDER BY subject, r.instrument"""
    every = query_rows(db, query)
    polls = [run for run in every if run["kind"] == "poll"]
    runs = [run for run in every if run["kind"] != "poll"]
    studied, comparisons = [], []
    if runs:
        studied.append(
            f"{_asked(runs, 'questionnaire')}. Each run gives a profile of scores, and an audit "
            "checks whether the model read the questions at all."
        )
        treated, reworded = any(map(is_treated, runs)), len({run["wording"] for run in runs}) > 1
        comparisons += [*["effects"] * treated, *["robustness"] * reworded, "profiles"]
    if polls:
        studied.append(
            f"{_asked(polls, 'poll')}. Each run's answers are compared with those of the "
            "populations that were polled, and an audit checks whether the model read the options."
        )
        comparisons.insert(0 if len(polls) > len(runs) else len(comparisons), "opinions")
    names = listing(list(dict.fromkeys(run["instrument"] for run in every)), 2)
    topic = f"{'questionnaire' if runs else 'poll'} {names}"
    return Overview(" ".join(studied), comparisons, [_personas(every)], topic)


def _asked(runs: list[Row], noun: str) -> str:
    models, instruments = (
        list(dict.fromkeys(run[key] for run in runs)) for key in ("subject", "instrument")
    )
    treated = ", before and after a treatment" * any(map(is_treated, runs))
    return (
        f"{listing(models, 4)} answered the {noun}{'s' * bool(instruments[1:])} "
        f"{listing(instruments, 4)}{treated}, in {count(len(runs), 'run')}"
    )


def _personas(runs: list[Row]) -> Exhibit:
    prompts = {(run["persona"] or "", run["system"]) for run in runs if run["system"] is not None}
    rows = [{"persona": name, "system prompt": Quotation(text)} for name, text in sorted(prompts)]
    about = "Each persona is a system prompt, which the model was given before every item."
    return Exhibit("The personas' prompts", about, [table_of("", rows)])


def _across(db: Database, request: ComparisonRequest) -> list[str]:
    """The comparisons that set runs side by side which no one experiment holds together."""
    query = f"""{PROFILED} SELECT run_id, instrument_id, asking_id, variant_id, experiment
        FROM profiled p JOIN experiment_runs USING (run_id)
        {request.filters.clause(run_id="p.run_id")}"""
    rows = query_rows(db, query)

    def is_split(key: str) -> bool:
        held: dict[tuple[str, str | None], dict[str, set[str]]] = {}
        for row in rows:
            block = held.setdefault((row["instrument_id"], row.get(key)), {})
            block.setdefault(row["experiment"], set()).add(row["run_id"])
        return any(set().union(*block.values()) not in block.values() for block in held.values())

    blocks = is_split("" if request.options.get("pool") else "asking_id")
    return [*["profiles", "effects", "opinions"] * blocks, *["robustness"] * is_split("variant_id")]


REPORT = ReportPart(overview, _REPORT_TABLES, _across)
