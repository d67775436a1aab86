"""`tracker show`: printing one run, its spec or its rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from tracker.commands import options
from tracker.commands.extensible import Extensible
from tracker.core.catalog import manifests
from tracker.core.registry import load
from tracker.core.rows import Rows, dotted
from tracker.core.status import Status
from tracker.errors import InputError

if TYPE_CHECKING:
    from tracker.analysis.one_run import RunView
    from tracker.core.manifest import Export, Option
    from tracker.core.output import Output
    from tracker.store.database import Database

_PROVENANCE = """run_id created_at user_name host device git_commit git_dirty versions experiments
    tags aliases identity"""


def _exports() -> list[Export]:
    return [export for each in manifests() for export in each.exports]


def _options() -> list[Option]:
    return [option for export in _exports() for option in (export.option, *export.settings)]


@click.command("show", cls=Extensible, more_options=_options)
@click.argument("run", required=False)
@click.option("--follow", is_flag=True, help="Print its points as they arrive, until it ends.")
@click.option("--spec", is_flag=True, help="Give a spec that launches as this run.")
@options.database
@options.output
def command(
    run: str | None, follow: bool, spec: bool, db: Database, out: Output, **given: Any
) -> bool:
    """One run: its finding, audit, evidence and provenance.

    RUN is the tracker's or MLflow's id of the run, or a unique prefix of it. With --follow, the
    default is the newest running run, and the exit status is 1 unless the run finishes.
    """
    from tracker.analysis.one_run import one_run

    if (export := _chosen_export(given)) and spec:
        raise InputError(f"give --spec or {export.option.flag}, not both")
    if follow:
        if spec or export:
            raise InputError(
                f"give --follow or {export.option.flag if export else '--spec'}, not both"
            )
        run = _follow(db, run, out)
    if run is None:
        raise click.MissingParameter(param_type="argument", param_hint="'RUN'")
    if spec:
        _write_spec(db, run, out)
    elif export:
        load(export.write)(
            db, run, out, **{each.name: given[each.name] for each in export.settings}
        )
    else:
        found = one_run(db, run)
        if out.is_table:
            _describe(found, out)
        else:
            out.rows(Rows.of([found.as_row()]))
        return follow and found.run["status"] != Status.FINISHED
    return False


def _follow(db: Database, run: str | None, out: Output) -> str:
    from tracker.analysis.follow import follow, newest_running

    run = newest_running(db) if run is None else run
    for line in follow(db, run):
        out.sentence(line)
        out.file.flush()
    return run


def _write_spec(db: Database, run: str, out: Output) -> None:
    """Write a run's spec as TOML, unless the format or the file's name asks for JSON or YAML."""
    from tracker.history.rerun import spec_of
    from tracker.specs.documents import as_document

    if out.format in ("csv", "latex"):
        raise InputError("a spec is written as TOML, YAML or JSON, and not as CSV or LaTeX")
    suffix = out.suffix if out.suffix in (".yaml", ".yml") else ".toml"
    out.file.write(as_document(spec_of(db, run), suffix if out.is_table else ".json"))


def _chosen_export(given: dict[str, Any]) -> Export | None:
    chosen = [export for export in _exports() if given[export.option.name]]
    if chosen[1:]:
        raise InputError(f"give {chosen[0].option.flag} or {chosen[1].option.flag}, not both")
    for export in _exports():
        for setting in export.settings:
            if setting.is_set(given[setting.name]) and export not in chosen:
                raise InputError(f"{setting.flag} goes with {export.option.flag}")
    return chosen[0] if chosen else None


def _describe(found: RunView, out: Output) -> None:

    run = found.run
    out.sentence(f"{run['run_id'][:8]}  {run['name']}\n")
    for sentence in found.sentences():
        out.sentence(sentence, bullet=True)
    for name, (rows, columns, remark) in found.summary.sections.items():
        title = name.replace("_", " ").capitalize() + (remark and f" ({remark})")
        out.rows(Rows.of(rows, columns), title)
    out.rows(Rows(["key", "value"], list(dotted(run["spec"]))), "Resolved spec")
    known = [(key, run[key]) for key in _PROVENANCE.split() if run[key] not in (None, [], {})]
    out.rows(Rows(["key", "value"], known), "Provenance")
