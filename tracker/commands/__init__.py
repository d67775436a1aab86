"""The command line. Commands parse, call one function and print.

Each imports the heavy modules that it needs inside its body, so that `tracker --help` is quick.
"""

import os
import signal
import sys
from typing import Any

import click

from tracker import settings
from tracker.commands import (
    annotate,
    bundle,
    compare,
    db,
    diff,
    experiment,
    files,
    launch,
    merge,
    options,
    report,
    runs,
    schema,
    show,
    sql,
    sync,
    ui,
    verify,
    void,
)
from tracker.core import startup
from tracker.core.catalog import manifests
from tracker.core.messages import on_stderr, say, show_traceback
from tracker.core.registry import load
from tracker.errors import InputError, TrackerError, unexpected
from tracker.version import __version__

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
_BY_PURPOSE = {
    "Run a study, or bring one in": "launch import instrument rescore",
    "See what it found": "runs show compare diff ui sql schema files",
    "Write it up, and check it": "report bundle verify",
    "Keep the history in order": "experiment tag note void unvoid",
    "Share and maintain the history": "push pull sync recover db",
}


class Commands(click.Group):
    """The shared commands and those that the kinds add. It turns each error into one message."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._all())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self.commands.get(cmd_name) or self._all().get(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands by what a user wants to do. Those of plug-ins come last."""
        left = self._all()
        width = max(map(len, left))
        for purpose, names in [*_BY_PURPOSE.items(), ("From plug-ins", "")]:
            own = {name: left.pop(name) for name in names.split() or [*left] if name in left}
            limit = formatter.width - width - 4
            if rows := [(n.ljust(width), c.get_short_help_str(limit)) for n, c in own.items()]:
                with formatter.section(purpose):
                    formatter.write_dl(rows)

    def _all(self) -> dict[str, click.Command]:
        added = (load(path) for each in manifests() for path in each.commands)
        return {
            **self.commands,
            **{each.name: each for each in added if each.name not in self.commands},
        }

    def invoke(self, ctx: click.Context) -> Any:

        ctx.with_resource(on_stderr())
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            from tracker.core.secrets import masked

            if settings.debugging():
                show_traceback(error)
            expected = isinstance(error, TrackerError | MemoryError | OSError)
            cause = masked(str(error) if expected else unexpected(error))
            say(f"Error: {cause or 'out of memory'}")
            ctx.exit(BAD_INPUT if isinstance(error, InputError) else FAILED)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tracker")
@click.option(
    "--db",
    metavar="URL",
    help="The database, for the command that follows.",
    shell_complete=options.FILES,
)
@click.option(
    "--debug", is_flag=True, help="Show the traceback of each error, as TRACKER_DEBUG=1 does."
)
@click.pass_context
def cli(context: click.Context, db: str | None, debug: bool) -> None:
    """Run audited experiments on plural values, and keep every result in SQL.

    Start with `tracker launch votes`, which asks who is left behind on real people's votes.
    """
    context.obj = db
    if debug:
        os.environ["TRACKER_DEBUG"] = "1"  # where the workers see it too


for module in (
    launch,
    runs,
    show,
    diff,
    files,
    sql,
    schema,
    compare,
    report,
    bundle,
    experiment,
    ui,
    sync,
    verify,
):
    cli.add_command(module.command)
for command in (
    annotate.tag,
    annotate.note,
    void.void,
    void.unvoid,
    merge.push,
    merge.pull,
    db.command,
):
    cli.add_command(command)


def main() -> None:
    """Run the `tracker` program, after setting up its signals and output streams."""
    # A cluster's scheduler or a closed terminal stops a launch as cleanly as Ctrl-C does.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    startup.tune_garbage_collector()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    cli(prog_name="tracker")
