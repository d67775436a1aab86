"""Options that several commands share. Each decorator passes its command one parsed value."""

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click

from tracker.core.messages import say
from tracker.core.text import count
from tracker.errors import InputError
from tracker.settings import MLFLOW_MODES, MOST_RUNS_AT_ONCE

Command = Callable[..., Any]
FILE = click.Path(dir_okay=False, path_type=Path)
# For text that may be a path. Once completion is on, a shell offers no files unless it is told to.
FILES = click.Path().shell_complete
# The flags that make a command write something other than rows, with the suffixes that fit it.
_DOCUMENTS = {"spec": (".toml", ".yaml", ".yml", ".json"), "show_sql": (".sql",)}


def _with(options: Sequence[Any], command: Command) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def address(command: Command) -> Command:
    """Add `--db`, and pass its value as `address`. It may come before the command or after it."""

    @wraps(command)
    def wrapper(db: str | None, **rest: Any) -> Any:
        return command(address=db or click.get_current_context().obj, **rest)

    help = "A URL or a SQLite file. Default: TRACKER_DB, else tracker.db in TRACKER_HOME."
    return click.option("--db", metavar="URL", help=help, shell_complete=FILES)(wrapper)


def database(command: Command) -> Command:
    """Add `--db`, and pass the open database as `db`. The database is never created."""

    @wraps(command)
    def wrapper(address: str | None, **rest: Any) -> Any:
        from tracker.store.migrate import open_database

        with open_database(address) as db:
            if db.is_placeholder:
                say(f"There is no history in {db.name} yet.")
            return command(db=db, **rest)

    return address(wrapper)


def output(command: Command) -> Command:
    """Add `--format`, `--output` and `--limit`, and pass an Output as `out`.

    The command's return value becomes its exit status.
    """

    @wraps(command)
    def wrapper(format: str | None, output: Path | None, limit: int | None, **rest: Any) -> None:
        from tracker.core.output import opened

        documents = [
            own for flag in _DOCUMENTS if rest.get(flag) is True for own in _DOCUMENTS[flag]
        ]
        with opened(format, output, limit, documents) as out:
            status = command(out=out, **rest)
        if status:
            click.get_current_context().exit(int(status))

    options = [
        click.option(
            "--format",
            type=click.Choice(["table", "csv", "json", "latex"], case_sensitive=False),
            help="Default: table, or what the name given to --output ends in.",
        ),
        click.option("--output", type=FILE, help="Write to this file."),
        click.option(
            "--limit",
            type=click.IntRange(0, 10**15),
            metavar="N",
            help="At most N rows; 0 for all. Default: 100 in a table, otherwise all.",
        ),
    ]
    return _with(options, wrapper)


def filters(command: Command) -> Command:
    """Add the options that choose runs, and pass them as `filters`.

    This decorator goes below `database`, against which the filters are checked.
    """

    @wraps(command)
    def wrapper(experiment: Sequence[str], tag: Sequence[str], **rest: Any) -> Any:
        from tracker.analysis.filters import Filters

        chosen = {key: rest.pop(key) for key in Filters.KEYWORDS[1:]}
        found = Filters(experiment or None, pairs(tag, "--tag", bare=True), **chosen)
        found.check(rest["db"])
        return command(filters=found, **rest)

    options = [
        click.option("--experiment", multiple=True, metavar="NAME", help="In this experiment."),
        click.option("--tag", multiple=True, metavar="K[=V]", help="With this tag."),
        click.option("--user", metavar="NAME", help="Computed by this user."),
        click.option("--since", metavar="DATE", help="Computed on or after this date (UTC)."),
        click.option("--until", metavar="DATE", help="Computed on or before this date (UTC)."),
        click.option("--where", metavar="SQL", help="A condition on the view run_details."),
    ]
    return _with(options, wrapper)


mlflow = click.option(
    "--mlflow",
    type=click.Choice(MLFLOW_MODES, case_sensitive=False),
    default="auto",
    help=f"auto mirrors up to {MOST_RUNS_AT_ONCE} runs at once, with curves, "
    "and leaves more to `sync`.",
)
dry_run = click.option("--dry-run", is_flag=True, help="List the runs; change nothing.")
show_sql = click.option("--show-sql", is_flag=True, help="Print the query in place of its answer.")


def report_change(changed: Sequence[Any], done: str, dry_run: bool, out: Any, nothing: str) -> None:
    """Say how many runs were changed. A dry run lists them, and so do other formats."""
    from tracker.history.select_runs import as_rows

    if dry_run or not out.is_text or out.file is not sys.stdout:
        out.rows(as_rows(changed))
    if not changed:
        say(nothing)
    elif dry_run:
        say(f"{count(len(changed), 'run')} would be {done}. Dry run: nothing was changed.")
    else:
        say(f"{count(len(changed), 'run')} {done}.")


def pairs(settings: Iterable[str], option: str, bare: bool = False) -> dict[str, Any]:
    """Parse K=V settings into a dict. With `bare`, a K alone has the value None."""
    found = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not key.strip() or not (equals or bare):
            raise InputError(f"{option} {setting!r}: expected KEY=VALUE")
        found[key.strip()] = value if equals else None
    return found


def program(db: Any) -> str:
    """The command line that calls this program again on this database, for use in hints.

    It may be a path, since after `make run` the program is not on the PATH.
    """
    import os
    import shlex
    import shutil

    name, context = "tracker", click.get_current_context()
    if not shutil.which(name) and Path(sys.argv[0]).name == name:
        name = min(sys.argv[0], os.path.join(".", os.path.relpath(sys.argv[0])), key=len)
    return shlex.join(
        [name, "--db", db.name] if context.obj or context.params.get("db") else [name]
    )
