"""`tracker ui`: serving MLflow's UI on this machine."""

from contextlib import suppress

import click

from tracker.commands import options
from tracker.core.messages import say


@click.command("ui")
@click.option(
    "--port", type=click.IntRange(1, 65535), metavar="N", help="Default: the first free from 5000."
)
@click.option("--experiment", metavar="NAME", help="Open on this one. Default: the newest.")
@options.address
def command(port: int | None, experiment: str | None, address: str | None) -> None:
    """Serve the MLflow UI on this machine, and keep it up to date.

    You can start it before the first run. It then makes an empty history, and shows runs as they
    begin.
    """
    from tracker.mirror.ui import serve
    from tracker.store.migrate import open_database

    if (db := open_database(address, may_be_absent=True)).is_placeholder:
        db.close()
        db = open_database(address, write=True)
        say(f"Started an empty history in {db.name}.")
    with db, suppress(KeyboardInterrupt):
        serve(db, port, experiment, click.echo)
