"""`tracker db`: the database's schema revision, its upgrade, and masking stored secrets."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from tracker.commands import options
from tracker.core.messages import say
from tracker.core.rows import Rows
from tracker.core.text import count

if TYPE_CHECKING:
    from tracker.core.output import Output


@click.group("db")
def command() -> None:
    """Check or upgrade the database, or mask its stored secrets."""


@command.command()
@options.address
@options.output
def status(address: str | None, out: Output) -> None:
    """Where the database is, its revision, and how many runs it has."""
    from tracker.store import migrate

    out.rows(Rows.of([migrate.status(address)]))


@command.command()
@options.address
def upgrade(address: str | None) -> None:
    """Set up or upgrade the schema. A SQLite file is copied first."""
    from tracker.store import migrate
    from tracker.store.database import Database
    from tracker.store.revisions import HEAD

    with Database(address, create=True) as db:
        found = migrate.upgrade(db)
    done = "already" if found == HEAD else f"upgraded from {found}, and" if found else "set up, and"
    say(f"{db.name} is {done} at revision {HEAD}.")


@command.command("mask-secrets")
@click.option("--dry-run", is_flag=True, help="List where secrets are, and change nothing.")
@options.address
@options.output
def mask_secrets(dry_run: bool, address: str | None, out: Output) -> None:
    """Mask the keys and passwords that older releases stored.

    It covers the database, the copies that upgrades made of it, and MLflow. It cannot be undone.
    """
    from tracker.history import masking, masking_mirror
    from tracker.store.database import Database
    from tracker.store.migrate import open_database

    with open_database(address) as db:
        findings, secrets = masking.mask_history(db, dry_run)
        for copy in masking.copies(db):
            with Database(copy) as older:
                findings += masking.mask_history(older, dry_run)[0]
        try:
            findings += masking_mirror.mask_mirror(db, secrets, dry_run)
        finally:  # what was done is listed even if MLflow cannot be reached
            if findings:
                out.rows(Rows.of([each._asdict() for each in findings]))
    if findings:
        say(
            f"{'Found' if dry_run else 'Masked'} secrets in {count(len(findings), 'place')}. "
            "Revoke them: backups, reports and other people's copies may still hold them."
        )
    else:
        say("No secrets were found.")
