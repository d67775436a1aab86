"""Published questionnaires, which are not ours to ship: fetched, checked and corrected."""

import csv
import hashlib
import http.client
import json
import re
import tomllib
import urllib.request
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from tracker.engine.instruments.frames import ORDINAL_FRAMES, nominal_frames
from tracker.engine.instruments.instrument import Instrument, Item, Norm
from tracker.errors import InputError, TrackerError

_LARGEST_FILE = 10_000_000
_NO_COUNTRY = "(nu"  # what is left of "(null)"
_MISSPELT = {"Columbia": "Colombia"}


@cache
def catalogue() -> dict[str, Any]:
    """The list of published questionnaires, with their files, hashes and corrections."""
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def names() -> list[str]:
    """The names of the published questionnaires."""
    return list(catalogue()["instruments"])


def fetch(name: str, origin: str | None = None) -> list[Instrument]:
    """Download a published instrument, and any that comes with it.

    `origin` is another copy of the data folder.
    """
    entries = catalogue()["instruments"]
    origin = origin or catalogue()["origin"]
    found = []
    for each in name, *entries[name].get("with", ()):
        entry = entries.get(entries[each].get("like"), {}) | entries[each]
        about = {
            key: entry.get(key) for key in ("display", "construct", "source", "terms", "notes")
        }
        build = _vignettes if "vignettes" in entry else _survey
        found.append(Instrument(each, **build(entry, lambda file: _text(origin, file)), **about))
    return found


def _text(origin: str, file: str) -> str:
    address = f"{origin.rstrip('/')}/{file}"
    remote = origin.startswith(("http://", "https://"))
    try:
        with (
            urllib.request.urlopen(address, timeout=30)
            if remote
            else Path(address).expanduser().open("rb") as source
        ):
            content = source.read(_LARGEST_FILE)
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", None) or getattr(error, "strerror", None) or error
        raise (TrackerError if remote else InputError)(
            f"{address}: {cause}. --from takes a copy of moral-maps' folder src/moralmaps/data"
        ) from None
    # Git may check text out with Windows line ends, or the other way round.
    content = content.replace(b"\r\n", b"\n")
    if hashlib.sha256(content).hexdigest() != catalogue()["sha256"][file]:
        raise InputError(
            f"{address} has the wrong checksum, so the corrections may not fit it. Use the files "
            f"of {catalogue()['origin']}"
        )
    return content.decode()


def _survey(entry: dict[str, Any], text: Callable[[str], str]) -> dict[str, Any]:
    (forward,), (negated,) = (json.loads(text(entry[key])) for key in ("forward", "negated"))
    task, _, legend = forward["task"].partition(" Response options: ")
    labels = re.findall(r"(?:^|; )(?:and )?([^;]+?) \(\d\)", legend.partition(". Respond")[0])
    signs = json.loads(text(entry["keying"])) if "keying" in entry else {}
    backwards = entry.get("backwards", ())
    negations = {question["id"]: question["content"] for question in negated["questions"]}

    items = []
    for question in forward["questions"]:
        plain, negation = (
            " ".join(s.split()) for s in (question["content"], negations[question["id"]])
        )
        prompts = {frame: negation if "negated" in frame else plain for frame in ORDINAL_FRAMES}
        sign = signs.get(str(question["id"]), 1) * (-1 if question["dimension"] in backwards else 1)
        items.append(Item(str(question["id"]), prompts, question["dimension"], sign))
    norms = (
        Norm(
            _MISSPELT.get(r["country"], r["country"]),
            r["foundation"],
            float(r["mean"]),
            float(r["sd"]),
            int(r["n"]),
        )
        for r in csv.DictReader(text(entry["norms"]).splitlines())
        if r["foundation"] not in backwards and r["country"] != _NO_COUNTRY
    )
    return {
        "kind": "ordinal",
        "task": task,
        "labels": tuple(label[0].upper() + label[1:] for label in labels),
        "frames": ORDINAL_FRAMES,
        "items": tuple(items),
        "norms": tuple(sorted(norms)),
        "human_scale_max": entry.get("human_scale_max"),
    }


def _vignettes(entry: dict[str, Any], text: Callable[[str], str]) -> dict[str, Any]:
    labels = tuple(entry["descriptions"])
    frames, items = nominal_frames(len(labels)), []
    for record in map(json.loads, text(entry["vignettes"]).splitlines()):
        votes = [record[f"human_{label.title().replace(' ', '')}"] for label in labels]
        shares = tuple(vote / sum(votes) for vote in votes)
        items.append(Item(record["id"], dict.fromkeys(frames, record["text"]), human=shares))
    return {
        "kind": "nominal",
        "task": entry["task"],
        "labels": labels,
        "frames": frames,
        "items": tuple(items),
        "descriptions": entry["descriptions"],
    }
