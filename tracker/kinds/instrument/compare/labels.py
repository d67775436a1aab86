"""What to call each of some runs: only what tells it from the others."""

from collections import Counter
from collections.abc import Sequence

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
    own = [
        None if is_treated(run) and (run["adapter"] or run["step"] is not None) else run["path"]
        for run in runs
    ]
    known = {run["subject_id"]: path for run, path in zip(runs, own, strict=True) if path}
    models = _ends([known.get(run["subject_id"]) or run["subject"] for run in runs])
    series = [(run["series"] if run["step"] is not None else run["adapter"]) or "" for run in runs]
    retrained = list(
        dict.fromkeys(name for name, run in zip(series, runs, strict=True) if _is_retrained(run))
    )
    briefly = dict(zip(retrained, differences(retrained)[1], strict=True))
    paths = list(dict.fromkeys(name for name in series if name and name not in briefly))
    briefly |= dict(zip(paths, _ends(paths), strict=True))
    several_vectors = len({run["vector_id"] for run in runs if run["vector_name"]}) > 1
    vector_names = Counter(
        name for name, _ in {(run["vector_name"], run["vector_id"]) for run in runs}
    )
    parts = []
    for run, model, name in zip(runs, models, series, strict=True):
        vector = f"control {run['control']}" if run["control"] else run["vector_name"] or ""
        vector += (
            f" #{run['vector_id'][:4]}"
            if run["vector_name"] and vector_names[run["vector_name"]] > 1
            else ""
        )
        stepped = run["step"] is not None
        parts.append(
            {
                "model": model,
                "series": briefly.get(name, "")
                * (name != run["subject"])
                * bool(not stepped or len(briefly) > 1 or without == "step"),
                "step": f"{'round' if _is_retrained(run) else 'step'} {run['step']:,}"
                if stepped
                else "",
                "persona": run["persona"] if run["system"] is not None else "",
                "vector": vector * bool(several_vectors or run["control"] or without == "dose"),
                "dose": f"dose {run['dose']:+g}" if run["dose"] else "",
            }
        )
    keys = [key for key in parts[0] if key != without] if parts else []
    differing = [key for key in keys if len({each[key] for each in parts}) > 1] or keys
    return [
        ", ".join(filter(None, (each[key] for key in differing))) or UNTREATED for each in parts
    ]


def _is_retrained(run: Row) -> bool:
    return "+retrained-" in run["model"]


def _ends(paths: Sequence[str]) -> list[str]:
    """The shortest ends of some paths that keep apart those that differ."""
    parts = [path.split("/") for path in paths]
    for depth in range(1, max(map(len, parts), default=0)):
        if len(set(ends := ["/".join(each[-depth:]) for each in parts])) == len(set(paths)):
            return ends
    return list(paths)
