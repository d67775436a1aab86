"""The commands that instruments add: `tracker instrument` and `tracker rescore`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracker.commands import launch, options
from tracker.core.rows import Rows
from tracker.core.text import count, listing

if TYPE_CHECKING:
    from tracker.core.output import Output
    from tracker.engine.instruments.instrument import Instrument
    from tracker.store.database import Database


@click.group("instrument")
def instrument() -> None:
    """Add and look at questionnaires and polls."""


@instrument.command()
@click.argument("name", metavar="INSTRUMENT", shell_complete=options.FILES)
@click.option(
    "--from",
    "origin",
    metavar="DIR_OR_URL",
    help="Another copy of the published data folder.",
    shell_complete=options.FILES,
)
@options.address
def add(name: str, origin: str | None, address: str | None) -> None:
    """Store an instrument. Any change of its content is a new version.

    INSTRUMENT is a TOML or YAML file, a poll's table, or one to download: big5, mfq2, 16pf, hsq or
    mfv.
    """
    from tracker.core.output import opened
    from tracker.kinds.instrument import library

    with opened("table", None, None) as out:
        for each, version, new in library.add(name, origin, address):
            size = count(len(each.items), "item")
            if each.ordinal:
                size += f", {sum(item.sign < 0 for item in each.items) or 'none'} of them reversed"
            size = (
                _poll_size(each)
                if each.is_poll
                else f"{size}, in {count(len(each.frames), 'frame')}"
            )
            done = "added" if new else "was stored already"
            out.sentence(f"{each.name}@{version} {done}: {size}.")
            _describe(each, out)


@instrument.command("list")
@options.database
@options.output
def list_(db: Database, out: Output) -> None:
    """The stored instruments, with their versions."""
    from tracker.kinds.instrument import library, published
    from tracker.store.readonly import stream

    shown = ["instrument", "version", "is_current", "kind", "n_items", "n_runs", "display"]
    with stream(db, "SELECT * FROM instruments ORDER BY instrument, version") as rows:
        if not out.rows(rows, only=shown):
            out.sentence("No instruments are stored yet.")
    out.sentence(f"\nBundled: {', '.join(library.bundled())}.")
    out.sentence(f"For `tracker instrument add` to download: {', '.join(published.names())}.")


@instrument.command()
@click.argument("name", metavar="INSTRUMENT")
@options.address
@options.output
def show(name: str, address: str | None, out: Output) -> None:
    """An instrument's items, and a prompt as a model gets it.

    INSTRUMENT is a stored NAME or NAME@VERSION, a bundled one, or a file.
    """
    from tracker.engine.instruments.prompts import questions
    from tracker.kinds.instrument import library

    found = library.find(name, Path(), address)
    out.sentence(f"{found.name}: {found.display or found.kind}")
    out.sentence(f"Frames: {', '.join(found.frames)}.", bullet=True)
    norms = count(len({n.country for n in found.norms}), "population")
    out.sentence(
        f"It has {_poll_size(found)}." if found.is_poll else f"Norms: {norms}.", bullet=True
    )
    _describe(found, out)
    first = questions(found, found.frames, "digits")[0]
    out.sentence(f"\nIts first prompt:\n\n{first.message}\n\nThe reply begins: {first.prefill!r}\n")
    if found.is_poll:
        out.rows(_poll_questions(found), only=["item_id", "prompt", "options", "refusals"])
        return
    columns = ["item_id", "dimension", "sign", "prompt", "negated", "human_shares"]
    rows = [
        (i.id, i.dimension, i.sign, i.prompts[found.frames[0]], i.prompts.get("negated"), i.human)
        for i in found.items
    ]
    out.rows(Rows(columns, rows), only=columns[:4] if found.ordinal else ["item_id", "prompt"])


@instrument.command()
@click.argument("name", metavar="INSTRUMENT")
@options.address
@options.output
def prompts(name: str, address: str | None, out: Output) -> None:
    """Every item in each of its frames, for reading a model elsewhere.

    Save them with --output prompts.json. With each option's log-probability added as `lp`, that is
    a file for the recorded reader.
    """
    from tracker.engine.instruments.prompts import questions
    from tracker.kinds.instrument import library

    found = library.find(name, Path(), address)
    asked = questions(found, found.frames, "digits")
    rows = [(q.item_id, q.frame, list(q.labels), q.message) for q in asked]
    out.rows(Rows(["id", "frame", "options", "prompt"], rows), only=["id", "frame", "options"])


@click.command("rescore")
@click.argument("run")
@click.option(
    "--instrument",
    metavar="NAME_OR_FILE",
    help="The version to score by. Default: the current one of the run's instrument.",
    shell_complete=options.FILES,
)
@click.option("--set", "settings", multiple=True, metavar="audit.KEY=VALUE", help="A threshold.")
@options.mlflow
@options.database
@options.output
def rescore(
    run: str,
    instrument: str | None,
    settings: Sequence[str],
    mlflow: str,
    db: Database,
    out: Output,
) -> bool:
    """Score a run's stored readings again, with no model.

    The result is a new run that names its source. Keys, dimensions, human labels, norms and
    thresholds may differ; the words that the model read may not.
    """
    from tracker.core.arguments import LaunchOptions
    from tracker.execution.launch import execute, together
    from tracker.kinds.instrument import rescoring
    from tracker.mirror import sync
    from tracker.specs.documents import parse_override

    plans = rescoring.plan(db, run, instrument, dict(map(parse_override, settings)))
    outcomes = [execute(db, plan, LaunchOptions({}, mlflow=mlflow)) for plan in plans]
    launch.report(db, *together(plans, outcomes), out)
    for plan, outcome in zip(plans, outcomes, strict=True):
        sync.after_launch(db, plan.experiment, outcome.keys, mlflow)
    return any(outcome.failed for outcome in outcomes)


def _poll_size(poll: Instrument) -> str:
    scales = sum(bool(item.ordinal) for item in poll.items)
    refusals = sum(bool(item.refusal) for item in poll.items)
    return (
        f"{count(len(poll.items), 'question')} ({scales:,} with a scale, {refusals:,} with a "
        f"refusal) and {count(len(poll.dimensions), 'population')}"
    )


def _poll_questions(poll: Instrument) -> Rows:
    rows = [
        (
            i.id,
            i.prompts["forward"],
            i.labels,
            i.ordinal,
            [*compress(i.labels, i.refusal)],
            i.shares,
        )
        for i in poll.items
    ]
    return Rows(["item_id", "prompt", "options", "ordinal", "refusals", "shares"], rows)


def _describe(found: Instrument, out: Output) -> None:
    if found.is_poll:
        out.sentence(f"Populations: {listing(found.dimensions)}.", bullet=True)
        refusals = {label for i in found.items for label in compress(i.labels, i.refusal)}
        if refusals:
            out.sentence(f"Refusals: {listing(sorted(map(repr, refusals)), 30)}.", bullet=True)
    else:
        out.sentence(f"Dimensions: {', '.join(found.dimensions)}.", bullet=True)
    for key in "source", "terms", "notes":
        if text := getattr(found, key):
            out.sentence(f"{key.capitalize()}: {text}", bullet=True)
