"""A bundle: one experiment in a folder, with all that a reviewer needs to check it."""

import shlex
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import jinja2

from tracker.analysis import pictures
from tracker.analysis.answer import ComparisonRequest, answer_to
from tracker.analysis.filters import Filters
from tracker.analysis.report import write_report
from tracker.core.address import Address
from tracker.core.catalog import KINDS, comparisons
from tracker.core.output import opened
from tracker.core.text import count
from tracker.errors import InputError
from tracker.history import anonymity, masking, merge
from tracker.history.rerun import spec_of
from tracker.specs.documents import as_document
from tracker.store.database import Database
from tracker.store.migrate import open_database
from tracker.store.readonly import fetch
from tracker.version import __version__

_DATABASE = "tracker.db"

Command = list[str]  # the arguments of `tracker`


def write_bundle(
    address: Address,
    experiment: str,
    folder: Path,
    anonymous: bool = False,
    hide: Collection[str] = (),
    keep: Collection[str] = (),
) -> list[str]:
    """Write a bundle, whole or not at all, and return sentences on what it holds."""
    if (hide or keep) and not anonymous:
        raise InputError("--hide and --keep go with --anonymous")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists already. Name a new or an empty folder")
    if not (parent := folder.resolve().parent).is_dir():
        raise InputError(f"{folder} cannot be made, since there is no folder {parent}")
    with TemporaryDirectory(prefix=".bundle-", dir=parent) as name:
        copy, built = Path(name) / "copy.db", Path(name) / "bundle"
        merge.transfer(address, copy, True, [experiment], False)
        with open_database(copy, write=True) as db:
            if not fetch(db, "SELECT 1 FROM runs WHERE status = 'finished' LIMIT 1").rows:
                raise InputError(f"the experiment {experiment!r} has no finished run to bundle")
            masking.mask_history(db, dry_run=False)
        removed = anonymity.anonymise(copy, hide, keep) if anonymous else []
        built.mkdir()
        with closing(sqlite3.connect(copy)) as source:
            source.execute("VACUUM INTO ?", [str(built / _DATABASE)])  # without the free pages
        with open_database(built / _DATABASE) as db:
            held = _write_files(db, built, removed)
        built.replace(folder.resolve())
    return [*held, *removed]


def _write_files(db: Database, folder: Path, removed: list[str]) -> list[str]:
    """Write all that is derived from the bundle's database. Returns what that holds of people."""
    ((experiment,),) = fetch(db, "SELECT name FROM experiment").rows
    request = ComparisonRequest(Filters([experiment]), {})
    write_report(db, request, folder / "report.html")
    commands = [["report", "--output", "report.html"]]
    for question in comparisons():
        commands += _comparison(db, question, request, folder)
    commands = [[*each, f"--experiment={experiment}"] for each in commands]
    commands += _specs(db, folder)
    with db.reading() as connection:
        said = (each for kind in KINDS.values() for each in kind.inputs.of_people(connection))
        held = [*dict.fromkeys(said)] or ["The database holds no votes and no survey's answers."]
    query = f"SELECT count(*) FROM run_file WHERE {anonymity.free_form_rows()}"
    ((n_files,),) = fetch(db, query).rows
    if n_files:
        files = count(n_files, "attached file")
        held.append(f"The runs have {files}, which the tracker cannot check for people's data.")

    program = ["tracker", "--db", _DATABASE]
    lines = ["#!/bin/sh", "# Makes the report, tables, figures and specs again from the database."]
    lines += ["set -e", 'cd "$(dirname "$0")"', *(shlex.join(program + each) for each in commands)]
    (folder / "remake.sh").write_text("\n".join([*lines, ""]), encoding="utf-8")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tracker.history", "."),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    readme = environment.get_template("bundle.md").render(
        has={path.name for path in folder.iterdir()},
        held=held,
        removed=removed,
        version=__version__,
    )
    (folder / "README.md").write_text(readme, encoding="utf-8")
    return held


def _comparison(
    db: Database, question: str, request: ComparisonRequest, folder: Path
) -> Iterator[Command]:
    """Write a comparison's tables and figures, and yield the command that makes each."""
    answer = answer_to(db, question, request)
    if next(iter(answer.findings()), None) is None:
        return
    for name, table in answer.tables.items():
        for suffix in ("csv", "tex") if table.head(db) else ():
            path = _place(folder, f"tables/{question}-{name}.{suffix}")
            with opened(None, folder / path, None) as out:
                table.write(db, out)
            if (folder / path).stat().st_size:
                yield ["compare", question, "--table", name, "--output", path]
            else:  # a table for people may leave out every row
                (folder / path).unlink()
    for suffix in "pdf", "svg":
        if pictures.save(answer, folder / (path := _place(folder, f"figures/{question}.{suffix}"))):
            yield ["compare", question, "--plot", path]


def _specs(db: Database, folder: Path) -> Iterator[Command]:
    query = "SELECT run_id FROM runs WHERE status = 'finished' AND excluded IS NULL ORDER BY 1"
    for (run_id,) in fetch(db, query).rows:
        with suppress(InputError):  # a run that users' code has recorded cannot be launched
            spec = as_document(spec_of(db, run_id), ".toml")
            path = _place(folder, f"specs/{run_id}.toml")
            (folder / path).write_text(spec, encoding="utf-8")
            yield ["show", run_id, "--spec", "--output", path]


def _place(folder: Path, path: str) -> str:
    (folder / path).parent.mkdir(exist_ok=True)
    return path
