from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from contextlib import closing
from glob import escape, glob
from typing import TYPE_CHECKING, Any

import click

from tracker.commands import options

if TYPE_CHECKING:
    from tracker.backlog import Plan
    from tracker.choices import Options
    from tracker.jobs import Job
    from tracker.launch import Outcome
    from tracker.output import Output
    from tracker.store.database import Database

_RUNS_IN_A_TABLE = 30
_SHOWN = {
    "landscape": ("a_final", "b_final", "m_final", "a_limit"),
    "instrument": ("mean_pmass", "failed_clauses"),
}


def _specs(context: click.Context, parameter: click.Parameter, typed: str) -> list[Any]:
    """Bundled examples, where no file starts so. Bash cannot be given both."""
    from tracker.plan import examples

    names = [] if glob(f"{escape(typed)}*") else [n for n in examples() if n.startswith(typed)]
    return names or options.FILES(context, parameter, typed)


@click.command("launch")
@click.argument("spec", required=False, shell_complete=_specs)
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Override a spec key.")
@click.option("--tag", multiple=True, metavar="K=V", help="Tag every run of the launch.")
@click.option("--note", help="Add a note to every run of the launch.")
@click.option("--dry-run", is_flag=True, help="Check the spec and list its runs; store nothing.")
@click.option(
    "--workers",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="Processes for landscape runs. Default: as many as the work repays.",
)
@click.option("--scheduler", metavar="ADDRESS", help="Compute on this Dask cluster.")
@options.mlflow
@click.option("--strict", is_flag=True, help="Exit with 1 on a failed audit or a violated claim.")
@options.address
@options.output
def command(
    spec: str | None,
    settings: Sequence[str],
    tag: Sequence[str],
    dry_run: bool,
    strict: bool,
    address: str | None,
    out: Output,
    **rest: Any,
) -> bool:
    """Run a spec, computing only what is not stored.

    SPEC is a TOML or YAML file, or a bundled example: paper-geometry (the default),
    reproduce-paper, scored-samples or questionnaire.
    """
    from tracker.choices import Options
    from tracker.inputs.documents import parse_override
    from tracker.plan import make_plan
    from tracker.pool import Pool

    chosen = Options(options.pairs(tag, "--tag"), **rest)
    with closing(Pool()) as pool:
        foresee = None if dry_run or chosen.workers or chosen.scheduler else pool.head_start
        plan = make_plan(spec, dict(map(parse_override, settings)), address, foresee)
        # Only now, so that these load side by side with the workers' libraries.
        from tracker import launch
        from tracker.store.migrate import open_database

        with open_database(address, write=not dry_run, may_be_absent=True) as db:
            if dry_run:
                return _preview(db, plan, chosen, out)
            outcome = launch.execute(db, plan, chosen, pool)
            pool.close()
            unsound = report(db, plan, outcome, out)
            out.file.flush()
            launch.mirror(db, plan, outcome, chosen.mlflow)
    return bool(outcome.failed or (strict and unsound))


def _preview(db: Database, plan: Plan, chosen: Options, out: Output) -> bool:
    """Returns whether a run is known to fail."""
    import json
    from collections import Counter

    from tracker.estimate import estimate, mark_stored
    from tracker.rows import Rows
    from tracker.text import count

    keys = plan.jobs.keys
    mark_stored(db, plan)
    needs = estimate(db, plan, chosen)
    errors = Counter(job.hints["error"] for job in plan.jobs.missing() if "error" in job.hints)

    def action(job: Job) -> str:
        todo = {"error": "fail", "source_run_id": "rescore"}
        known = (verb for hint, verb in todo.items() if hint in job.hints)
        return "reuse" if keys[job.place] else next(known, "compute")

    rows = ((job.name, action(job), job.identity, json.loads(job.spec)) for job in plan.jobs)
    out.rows(Rows(["name", "action", "identity", "spec"], rows), only=["name", "action"])
    missing = plan.jobs.n_missing
    out.sentence(
        f"{plan.experiment}: {count(len(keys), 'run')}, {missing:,} to compute and "
        f"{len(keys) - missing:,} already stored. Dry run: nothing was changed."
    )
    for error, n in errors.items():
        out.sentence(f"{count(n, 'run')} would fail: {error}.", bullet=True)
    if missing > errors.total():
        out.sentence(needs, bullet=True)
    _warn_of_namesakes(db, plan, out)
    return bool(errors)


def _warn_of_namesakes(db: Database, plan: Plan, out: Output) -> None:
    from tracker.queries import namesakes

    if warning := namesakes.warning(db, plan):
        out.sentence(warning, bullet=True)


def report(db: Database, plan: Plan, outcome: Outcome, out: Output) -> bool:
    """Returns whether an audit failed or a claim was violated."""
    from shlex import quote

    from tracker.queries.launched import COLUMNS, Tally, launched_rows
    from tracker.rows import Rows
    from tracker.text import count

    tally = Tally()
    rows = (list(tally.add(row).values()) for row in launched_rows(db, plan.kind, outcome.keys))
    if not out.is_table or out.limit is not None or len(outcome.keys) <= _RUNS_IN_A_TABLE:
        out.rows(
            Rows(COLUMNS[plan.kind], rows), only=["run_id", "name", "audit_ok", *_SHOWN[plan.kind]]
        )
        out.sentence()
    deque(rows, maxlen=0)

    failed = f", {outcome.failed:,} failed" if outcome.failed else ""
    out.sentence(
        f"{plan.experiment}: {count(len(outcome.keys), 'run')}, {outcome.computed:,} computed, "
        f"{outcome.reused:,} already stored{failed}."
    )
    for sentence in tally.sentences():
        out.sentence(sentence, bullet=True)
    _warn_of_namesakes(db, plan, out)
    tracker = options.program(db)
    run_id = next(iter(tally.example.values()))["run_id"][:8]
    question = "profiles" if plan.kind == "instrument" else "q-windows"
    out.sentence("\nTo look further:")
    out.sentence(f"  {tracker} show {run_id}")
    out.sentence(f"  {tracker} compare {question} --experiment {quote(plan.experiment)}")
    out.sentence(f"  {tracker} ui")
    return tally.strict_failure
