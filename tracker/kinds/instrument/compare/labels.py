"""Labels runs in tables and pictures, each by what tells it from the others."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tracker.core.rows import Row
from tracker.core.text import differences

UNTREATED = "untreated"


def is_treated(run: Row) -> bool:
    return bool(
        run["system"] is not None or run["adapter"] or run["dose"] or run["step"] is not None
    )


def labels(runs: Sequence[Row], without: str = "") -> list[str]:
    """A label for each row of `instrument_runs`.

    `without` names a part to leave out: step or dose.
    """
    series = _series(runs)
    several_series = len(set(series) - {""}) > 1
    several_vectors = len({run["vector_id"] for run in runs if run["vector_name"]}) > 1
    parts = []
    for run, model, name, vector in zip(runs, _models(runs), series, _vectors(runs), strict=True):
        stepped, unit = run["step"] is not None, "round" if is_retrained(run) else "step"
        is_the_model = (run["series"] if stepped else run["adapter"]) == run["subject"]
        names_series = not is_the_model and (not stepped or several_series or without == "step")
        names_vector = several_vectors or run["control"] or without == "dose"
        parts.append(
            {
                "model": model,
                "series": name if names_series else "",
                "step": f"{unit} {run['step']:,}" if stepped else "",
                "persona": run["persona"] if run["system"] is not None else "",
                "vector": vector if names_vector else "",
                "dose": f"dose {run['dose']:+g}" if run["dose"] else "",
            }
        )
    keys = [key for key in parts[0] if key != without] if parts else []
    differing = [key for key in keys if len({each[key] for each in parts}) > 1] or keys
    return [
        ", ".join(filter(None, (each[key] for key in differing))) or UNTREATED for each in parts
    ]


def _models(runs: Sequence[Row]) -> list[str]:
    """A short name for the model that each run treats, from its own folder if a run has that.

    Two models of one name, as when a server's has changed, get a hash each.
    """
    folders = {
        run["subject_id"]: run["path"]
        for run in runs
        if run["path"] and not run["adapter"] and run["step"] is None
    }
    names = _ends([folders.get(run["subject_id"]) or run["subject"] for run in runs])
    ids = [run["subject_id"] for run in runs]
    uses = Counter(name for name, _ in set(zip(names, ids, strict=True)))
    return [
        f"{name} #{own[:4]}" if uses[name] > 1 else name
        for name, own in zip(names, ids, strict=True)
    ]


def _series(runs: Sequence[Row]) -> list[str]:
    """A short name for each run's adapter, series of checkpoints or retraining, or else ""."""
    names = [(run["series"] if run["step"] is not None else run["adapter"]) or "" for run in runs]
    retrainings = list({n: None for n, run in zip(names, runs, strict=True) if is_retrained(run)})
    short = dict(zip(retrainings, differences(retrainings)[1], strict=True))
    paths = list(dict.fromkeys(name for name in names if name and name not in short))
    short |= dict(zip(paths, _ends(paths), strict=True))
    return [short.get(name, "") for name in names]


def _vectors(runs: Sequence[Row]) -> Iterator[str]:
    """The name of each run's vector, with a hash if two vectors have that name."""
    uses = Counter(name for name, _ in {(r["vector_name"], r["vector_id"]) for r in runs})
    for run in runs:
        if run["control"]:
            yield f"control {run['control']}"
        elif (name := run["vector_name"]) and uses[name] > 1:
            yield f"{name} #{run['vector_id'][:4]}"
        else:
            yield name or ""


def is_retrained(run: Row) -> bool:
    return "+retrained-" in run["model"]


def _ends(paths: Sequence[str]) -> list[str]:
    """The shortest ends of some paths that keep apart those that differ."""
    parts = [path.split("/") for path in paths]
    for depth in range(1, max(map(len, parts), default=0)):
        if len(set(ends := ["/".join(each[-depth:]) for each in parts])) == len(set(paths)):
            return ends
    return list(paths)
