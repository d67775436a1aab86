"""`tracker compare`: running one of the comparisons that the kinds declare."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracker.commands import options
from tracker.commands.extensible import Extensible, Names
from tracker.core.catalog import comparison_options, comparisons
from tracker.core.messages import say

if TYPE_CHECKING:
    from tracker.analysis.filters import Filters
    from tracker.core.output import Output
    from tracker.store.database import Database


def _help() -> dict[str, str]:
    every = comparisons().values()
    several = (f"{each.name} has {', '.join(each.tables)}" for each in every if each.tables)
    return {
        "questions": "\n".join(f"{each.name:<11} {each.help}" for each in every),
        "tables": "; ".join(several),
    }


@click.command(
    "compare", cls=Extensible, more_options=lambda: comparison_options().values(), more_help=_help
)
@click.argument("question", type=Names(comparisons))
@click.option("--plot", type=options.FILE, help="Draw it: a .png, .svg or .pdf file.")
@click.option("--size", type=(float, float), metavar="W H", help="Its width and height in inches.")
@click.option("--title", metavar="TEXT", help="Its title; an empty one leaves it out.")
@click.option("--table", metavar="NAME", help="Only this table.")
@options.show_sql
@options.database
@options.filters
@options.output
def command(
    question: str,
    plot: Path | None,
    size: tuple[float, float] | None,
    title: str | None,
    table: str | None,
    show_sql: bool,
    db: Database,
    filters: Filters,
    out: Output,
    **given: Any,
) -> None:
    """Compare stored runs, with findings, tables and a plot.

    \b
    {questions}

    CSV, JSON, LaTeX and --show-sql give the first table, or the one that --table names: {tables}.
    """
    from concurrent.futures import ThreadPoolExecutor

    from tracker.analysis import in_progress, pictures
    from tracker.analysis.answer import ComparisonRequest, answer_to, unsupported_options

    for option in unsupported_options(question, given):
        raise click.UsageError(f"{option.flag} does not go with `compare {question}`")
    if plot:
        pictures.format_of(plot)
        pictures.check_size(size)
    elif size or title is not None:
        raise click.UsageError(f"{'--size' if size else '--title'} goes with --plot")
    answer = answer_to(db, question, ComparisonRequest(filters, given))
    chosen = answer.table(table)
    if show_sql:
        print(chosen.sql, file=out.file)
        return
    shown = [chosen] if table or not out.is_text else list(answer.tables.values())
    with ThreadPoolExecutor() as threads:  # each query is a pass over the history
        for each in shown if out.is_table else ():
            threads.submit(each.head, db)
        findings = list(answer.findings())
    written = pictures.save(answer, plot, size, title) if plot else []  # a pipe may close early
    for finding in findings:
        out.sentence(finding, bullet=True)
    if not findings:
        out.sentence(filters.nothing(answer.about, answer.example, answer.advice))
    for each in shown if findings or not out.is_table else ():
        each.write(db, out)
    in_progress.say_left_out(db, filters, "compared")
    if plot:
        say(f"Drew {', '.join(map(str, written))}" if written else "There is nothing to draw.")
