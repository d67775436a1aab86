"""`tracker bundle`: packing an experiment for a reviewer."""

from collections.abc import Sequence
from pathlib import Path

import click

from tracker.commands import options
from tracker.core.messages import say


@click.command("bundle")
@click.argument("experiment")
@click.option(
    "--output",
    type=click.Path(path_type=Path),
    default="bundle",
    show_default=True,
    metavar="FOLDER",
    help="A new or empty folder.",
)
@click.option("--anonymous", is_flag=True, help="Leave out users, hosts, paths and repositories.")
@click.option("--hide", multiple=True, metavar="WORD", help="Hide this too, such as a lab's name.")
@click.option("--keep", multiple=True, metavar="WORD", help="This name may stay in data and keys.")
@options.address
def command(
    experiment: str,
    output: Path,
    anonymous: bool,
    hide: Sequence[str],
    keep: Sequence[str],
    address: str | None,
) -> None:
    """Pack an experiment for a reviewer.

    The folder has its database, specs, report, tables and figures, and the commands that verify
    it and make them again.
    """
    from tracker.history.bundle import write_bundle

    for sentence in write_bundle(address, experiment, output, anonymous, hide, keep):
        say(sentence)
    check = " Read its report for names that the tracker cannot know; --hide replaces them."
    say(f"Wrote {output}.{check * anonymous}")
