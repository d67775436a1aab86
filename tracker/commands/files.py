"""`tracker files`: listing and saving the files that are attached to a run."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracker.commands import options
from tracker.core.messages import say
from tracker.core.rows import Rows
from tracker.core.text import count
from tracker.errors import InputError

if TYPE_CHECKING:
    from tracker.core.output import Output
    from tracker.store.database import Database


@click.command("files")
@click.argument("run")
@click.option(
    "--save",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Save them in this folder.",
)
@options.database
@options.output
def command(run: str, save: Path | None, db: Database, out: Output) -> None:
    """List or save the files that are attached to a run."""
    from tracker.core.output import replacing
    from tracker.store import runs

    with db.reading() as connection:
        files = runs.files_of(connection, runs.find_run(connection, run)[0])
    if not out.rows(Rows(["name", "size"], sorted((k, len(v)) for k, v in files.items()))):
        out.sentence("No files are attached to this run.")
    if save and files:
        for name, content in files.items():
            if (save / name).exists() and (save / name).read_bytes() != content:
                raise InputError(f"{save / name} exists with other content. Choose another folder")
        save.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            with replacing(save / name) as partial:
                partial.write_bytes(content)
        say(f"Saved {count(len(files), 'file')} in {save}.")
