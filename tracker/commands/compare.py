from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracker.commands import options

if TYPE_CHECKING:
    from tracker.output import Output
    from tracker.queries.filters import Filters
    from tracker.store.database import Database

_QUESTIONS = click.Choice(["q-windows", "rho", "claims", "refinement", "profiles"], False)


@click.command("compare")
@click.argument("question", type=_QUESTIONS)
@click.option("--plot", type=options.FILE, help="Draw it: a .png, .svg or .pdf file.")
@click.option(
    "--table",
    metavar="NAME",
    help="One table. q-windows: windows, runs. profiles: profiles, differences, items.",
)
@options.profiles
@options.show_sql
@options.database
@options.filters
@options.output
def command(
    question: str,
    plot: Path | None,
    table: str | None,
    baseline: str | None,
    pool: bool,
    show_sql: bool,
    db: Database,
    filters: Filters,
    out: Output,
) -> None:
    """Answer a standing question over the history.

    \b
    q-windows   For which q both groups keep mass, against the lemma's window
    rho         Which runs violate rho < 1, when, and whether it persists
    claims      How often each claim holds, and its tightest margin
    refinement  Whether the results converge over the grids
    profiles    Models against one another, and against people

    CSV, JSON and --show-sql give the first table, or the one that --table names.
    """
    from concurrent.futures import ThreadPoolExecutor

    from tracker import compare, pictures
    from tracker.compare.answer import Ask
    from tracker.progress import say

    if (baseline or pool) and question != "profiles":
        raise click.UsageError("--baseline and --pool go with `compare profiles`")
    if plot:
        pictures.format_of(plot)
    ask = Ask(filters, baseline, pool)
    answer = compare.module(question).answer(db, ask)
    chosen = answer.table(table)
    if show_sql:
        print(chosen.sql, file=out.file)
        return
    shown = [chosen] if table or not out.is_table else list(answer.tables.values())
    with ThreadPoolExecutor() as threads:  # each query is a pass over the history
        for each in shown if out.is_table else ():
            threads.submit(each.head, db)
        findings = list(answer.findings())
    for finding in findings:
        out.sentence(finding, bullet=True)
    if not findings:
        out.sentence(filters.nothing(answer.about))
    if not out.is_table:
        out.rows(chosen.fetch(db, out.most and out.most + 1))
    for each in shown if findings and out.is_table else ():
        blocks, cut = each.blocks(db, out.most)
        for title, rows in blocks:
            out.rows(rows, title)
        if cut:
            out.cut()
    if plot:
        written = pictures.save(db, question, ask, plot)
        say(f"Drew {', '.join(map(str, written))}" if written else "There is nothing to draw.")
