"""What decides a reading, in three parts: the model, its treatment, and the way of asking.

A treatment is a persona, an adapter, further training or a steering vector. Runs that differ in the
treatment alone can be compared with the untreated one.
"""

import re
from collections.abc import Mapping, Sequence
from glob import glob, has_magic
from pathlib import Path
from typing import Any

from tracker.core.jobs import Record
from tracker.core.rows import Row
from tracker.core.text import digest, to_json
from tracker.errors import InputError
from tracker.kinds.instrument.readers.base import short
from tracker.kinds.instrument.spec import steering
from tracker.specs.files import locate

# These say which model it was, and not how it was asked.
THE_MODEL = {"model", "revision", "base_url", "data", "base_model", "base_revision"}
THE_MODEL |= {"quantization", "begun_reply", "retrained", "served"}
THE_TREATMENT = {"system", "steering"}
_LABELS = ("model", "persona", "path", "step", "series")


def expanded(grid: Row, folder: Path) -> list[Row]:
    """A spec's grid with its personas and globs as lists, and further grids for its controls."""
    grid = dict(grid)
    if "personas" in grid:
        if not isinstance(personas := grid["personas"], dict) or not personas:
            raise InputError(
                '[personas] has a name and a system message on each line, as in nurse = "You are '
                'a nurse."'
            )
        for name, text in personas.items():
            if not isinstance(text, str):
                raise InputError(
                    f'personas.{name} must be a text: the system message, or "" for none'
                )
        grid["personas"] = [{"name": name, "text": text} for name, text in personas.items()]
    if readers := _tables(grid.get("reader")):
        grid["reader"] = [_with_matches(reader, folder) for reader in readers]
    controlled = []
    for own in _tables(grid.get("steering")):
        if isinstance(n := own.get("controls"), list | dict):
            raise InputError(
                "steering.controls is one number. Fewer controls are among more, so there is "
                "nothing to sweep"
            )
        if isinstance(n, int) and 0 < n <= 100_000:
            doses = {key: value for key, value in own.items() if key == "dose"}
            rest = {key: value for key, value in own.items() if key != "dose"}
            controlled.append(
                grid | {"steering": rest | {"control": list(range(1, n + 1))} | doses}
            )
    return [grid, *controlled]


def _tables(given: Any) -> list[Row]:
    every = given if isinstance(given, list) else [given]
    return every if all(isinstance(each, dict) for each in every) else []


def _with_matches(reader: Row, folder: Path) -> Row:
    found = dict(reader)
    for key in {"model", "adapter"} & reader.keys() if reader.get("type") == "transformers" else ():
        names = reader[key] if isinstance(reader[key], list) else [reader[key]]
        found[key] = [match for name in names for match in _matches(name, folder, key)]
    return found


def _matches(name: Any, folder: Path, key: str) -> list[Any]:
    """The folders that a glob matches, in the order of their numbers; any other name as it is."""
    if not isinstance(name, str) or not has_magic(name) or locate(folder, name).exists():
        return [name]
    paths = [
        path
        for path in glob(str(Path(name).expanduser()), root_dir=folder)
        if (folder / path).is_dir()
    ]
    if not paths:
        raise InputError(
            f"reader.{key} = {name!r} matches no folder. A path is relative to the spec"
        )
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path))


def columns(spec: Row, hints: Mapping[str, Any], served: Sequence[Any]) -> Row:
    """The columns of `instrument_run` that tell a run's model, treatment and way of
    asking apart.

    Runs share a `subject_id` if they treat one model, and an `asking_id` if they ask alike. They
    share an `unsteered_id` if they differ in steering alone, and a `variant_id` if in wording,
    answer style or frames alone. A `vector_id` is shared by the doses of one vector, and a
    `dosing_id` by a vector and its controls.

    `served` is what a server's replies said of their model. Another served model is another model.
    """
    reader, targets = spec["reader"], spec.get("steering", {}).get("targets")
    own, trained = reader.get("steering", {}), reader.get("retrained", {})
    name = reader.get("model") or hints["model"]
    base = trained or reader
    if "base_model" in base:
        subject, version = base["base_model"], base["base_revision"]
    elif hints.get("series"):  # checkpoints of a whole model, whose start is not known
        subject, version = hints["series"], spec.get("names", {}).get("training")
    else:
        subject, version = name, reader.get("revision")
    rest = [
        spec["frames"],
        spec["audit"],
        spec.get("prompt_version"),
        *[spec.get("items")] * ("items" in spec),
    ]

    def without(*keys: str) -> Row:
        return {key: value for key, value in reader.items() if key not in keys}

    system, is_adapter = reader.get("system"), "base_model" in reader and not trained
    # A folder is known by its content, whatever its name.
    is_folder = str(version).startswith("sha256:") and subject != hints.get("series")
    known_as = version if is_folder else [subject, version, reader.get("base_url")]
    behind = [each for each in (reader.get("served"), served) if each]
    return {
        "persona": hints.get("persona")
        or (None if system is None else short("system", system).strip("'")),
        "adapter": (hints.get("path") or name) if is_adapter else None,
        "step": trained.get("round", hints.get("step")),
        "series": hints.get("series") or trained.get("weights"),
        "path": hints.get("path"),
        "dose": own.get("dose", 0.0),
        "control": own.get("control"),
        "coefficient": hints.get("coefficient") if own else None,
        "vector_name": hints.get("vector_name") if own and "control" not in own else None,
        "vector_id": digest(own | {"dose": None}) if own else None,
        "dosing_id": digest([own["layers"], own["kl"]]) if own else None,
        "targets": to_json(targets) if targets else None,
        "wording": short("wording", reader["wording"]) if "wording" in reader else "default",
        "read": reader.get("read", "logprobs"),
        "items": to_json(spec["items"]) if "items" in spec else None,
        "subject": subject,
        "subject_id": digest([known_as, *behind] if behind else known_as),
        "asking_id": digest([without(*THE_MODEL, *THE_TREATMENT), *rest]),
        "unsteered_id": digest([without("steering"), *rest]),
        "variant_id": digest(
            [without("wording", "answer_style", "begun_reply"), spec.get("items"), *behind]
        ),
    }


def stored_hints(record: Record) -> Row:
    """A stored run's labels and vector, for a job that scores its readings again."""
    (row,) = record.rows["instrument_run"]
    return {key: row[key] for key in _LABELS} | steering.stored_hints(record)
