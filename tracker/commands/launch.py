"""`tracker launch`: running a spec, or previewing it, and printing what its runs found."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from glob import escape, glob
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import click

from tracker.commands import options
from tracker.commands.extensible import Extensible
from tracker.core.catalog import KINDS, comparisons, manifest_of
from tracker.core.messages import warn
from tracker.core.rows import Rows
from tracker.core.text import count
from tracker.specs.examples import DEFAULT_EXAMPLE, examples

if TYPE_CHECKING:
    from tracker.core.arguments import LaunchOptions
    from tracker.core.jobs import Job
    from tracker.core.output import Output
    from tracker.core.plan import Plan
    from tracker.execution.launch import Outcome
    from tracker.store.database import Database

_RUNS_IN_A_TABLE = 30


def _specs(context: click.Context, parameter: click.Parameter, typed: str) -> list[Any]:
    """Complete SPEC with the bundled examples, unless a file starts with what was typed.

    Bash cannot be offered both names and files.
    """
    names = [] if glob(f"{escape(typed)}*") else [n for n in examples() if n.startswith(typed)]
    return names or options.FILES(context, parameter, typed)


def _help() -> dict[str, str]:
    others = [name for name in examples() if name != DEFAULT_EXAMPLE]
    return {"examples": ", ".join([f"{DEFAULT_EXAMPLE} (the default)", *others])}


@click.command("launch", cls=Extensible, more_help=_help)
@click.argument("spec", required=False, shell_complete=_specs)
@click.option("--from", "origin", metavar="RUN", help="Take the spec of this stored run.")
@click.option("--allow-code", is_flag=True, help="Run the Python source that the spec holds.")
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Override a spec key.")
@click.option("--tag", multiple=True, metavar="K=V", help="Tag every run of the launch.")
@click.option("--note", help="Add a note to every run of the launch.")
@click.option("--dry-run", is_flag=True, help="Check the spec and list its runs; store nothing.")
@click.option(
    "--workers",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="Worker processes. Default: chosen from the amount of work.",
)
@click.option("--scheduler", metavar="ADDRESS", help="Compute on this Dask cluster.")
@options.mlflow
@click.option("--strict", is_flag=True, help="Exit with 1 on a failed audit or a violated claim.")
@options.address
@options.output
def command(
    spec: str | None,
    origin: str | None,
    allow_code: bool,
    settings: Sequence[str],
    tag: Sequence[str],
    dry_run: bool,
    strict: bool,
    address: str | None,
    out: Output,
    **rest: Any,
) -> bool:
    """Run a spec, computing only what is not stored.

    SPEC is a TOML or YAML file, or a bundled example: {examples}.
    """
    from tracker.core.arguments import LaunchOptions
    from tracker.execution import launch
    from tracker.history.rerun import plan_from
    from tracker.specs.documents import parse_override
    from tracker.specs.plan import make_plan
    from tracker.store.migrate import open_database

    chosen = LaunchOptions(options.pairs(tag, "--tag"), **rest)
    keys = dict(map(parse_override, settings))
    if spec and origin is not None:
        raise click.UsageError("give a SPEC or --from RUN, not both")
    plan = (
        make_plan(spec, keys, address, allow_code=allow_code)
        if origin is None
        else plan_from(address, origin, keys, allow_code)
    )
    with open_database(address, write=not dry_run, may_be_absent=True) as db:
        if dry_run:
            return _preview(db, plan, chosen, out)
        outcome = launch.execute(db, plan, chosen)
        unsound = report(db, plan, outcome, out)
        out.file.flush()
        launch.mirror(db, plan, outcome, chosen.mlflow)
    return bool(outcome.failed or (strict and unsound))


def _preview(db: Database, plan: Plan, chosen: LaunchOptions, out: Output) -> bool:
    """Print what a launch would do. Returns whether a run is known to fail."""
    import json
    from collections import Counter

    from tracker.execution.estimate import estimate, mark_stored
    from tracker.execution.launch import preview_replacement

    keys = plan.jobs.keys
    mark_stored(db, plan)
    needs = estimate(db, plan, chosen)
    errors = Counter(job.error for job in plan.jobs.missing() if job.error)

    def action(job: Job) -> str:
        return "reuse" if keys[job.place] else "fail" if job.error else job.action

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
        for sentence in needs, *plan.notes(plan.jobs.missing()):
            out.sentence(sentence, bullet=True)
    if replacement := preview_replacement(db, plan):
        warn(replacement)
    return bool(errors)


def report(db: Database, plan: Plan, outcome: Outcome, out: Output) -> bool:
    """Print what a launch found. Returns whether `--strict` is to fail it."""
    from shlex import quote

    from tracker.analysis.launch_table import columns, launched_rows

    headlines = KINDS[plan.kind].headlines()
    found = launched_rows(db, headlines, outcome.keys)
    head = list(islice(found, _RUNS_IN_A_TABLE))
    if brief := out.is_text and len(head) == len(outcome.keys) and headlines.shared:
        out.sentence(f"All names include: {brief}\n")
        head = [row | {"name": headlines.short(row["name"])} for row in head]
    rows = (list(row.values()) for row in chain(head, found))
    if not out.is_text or out.limit is not None or len(outcome.keys) <= _RUNS_IN_A_TABLE:
        out.rows(
            Rows(columns(headlines), rows),
            only=["run_id", "name", "audit_ok", *headlines.terminal_columns(head)],
        )
        out.sentence()
    deque(rows, maxlen=0)

    failed = f", {outcome.failed:,} failed" if outcome.failed else ""
    out.sentence(
        f"{plan.experiment}: {count(len(outcome.keys), 'run')}, {outcome.computed:,} computed, "
        f"{outcome.reused:,} already stored{failed}."
    )
    if headlines.shared and not brief:
        out.sentence(f"All names include: {headlines.shared}", bullet=True)
    for sentence in headlines.sentences():
        out.sentence(sentence, bullet=True)
    tracker = options.program(db)
    run_id = next(iter(headlines.example.values()))["run_id"][:8]
    out.sentence("\nTo look further:")
    out.sentence(f"  {tracker} show {run_id}")
    fitting = [each for each in comparisons().values() if plan.swept & {*each.for_sweeps_of}]
    main = [headlines.comparison] if headlines.comparison else []
    main = main or [each.name for each in manifest_of(plan.kind).comparisons[:1]]
    for name in [*(each.name for each in fitting), *main]:
        out.sentence(f"  {tracker} compare {name} --experiment {quote(plan.experiment)}")
    out.sentence(f"  {tracker} ui")
    return headlines.unsound
