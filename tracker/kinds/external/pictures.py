"""The series of recorded runs, over their steps."""

import numpy as np

from tracker.analysis import style
from tracker.analysis.answer import Answer, ask_rows
from tracker.core.summary import thinned
from tracker.kinds.external.compare import chosen
from tracker.store.readonly import fetch, literal

_MOST_SERIES = 6


def draw(found_answer: Answer) -> style.Pictures:
    """Draw a panel for each series, with a line for each of the newest runs."""
    db, ask = found_answer.db, found_answer.ask
    logged = "EXISTS (SELECT 1 FROM run_metrics m WHERE m.run_id = c.run_id)"
    runs = ask_rows(
        db, f"SELECT * FROM ({chosen(ask)}) c WHERE {logged} ORDER BY created_at, run_id"
    )
    if not (shown := runs[-len(style.COLOURS) :]):
        return
    ids = ", ".join(literal(run["run_id"]) for run in shown)
    keys = sorted(
        key
        for (key,) in fetch(
            db, f"SELECT DISTINCT key FROM run_metrics WHERE run_id IN ({ids})"
        ).rows
    )
    n = len(keys[:_MOST_SERIES])
    columns = style.across(4) // 2 if n > 1 else 1
    picture = style.figure(2.2 * -(-n // columns) + 0.5 + 0.2 * -(-len(shown) // 2))
    lines = {}
    for place, key in enumerate(keys[:n]):
        axes = picture.add_subplot(
            -(-n // columns), columns, place + 1, xlabel="step", ylabel=style.words(key, 30)
        )
        for i, run in enumerate(shown):
            own = f"run_id = {literal(run['run_id'])} AND key = {literal(key)}"
            if points := thinned(
                list(
                    fetch(db, f"SELECT step, value FROM run_metrics WHERE {own} ORDER BY step").rows
                )
            ):
                (lines[i],) = axes.plot(
                    *np.array(points, dtype=float).T,
                    color=style.COLOURS[i],
                    marker=style.MARKERS[i],
                    markersize=4,
                    markevery=-(-len(points) // 10),
                    label=style.words(f"{run['name'][:80]} ({run['run_id'][:8]})", 50),
                )
    cuts = [f"the newest {len(shown)} of {len(runs):,} runs"] * (len(runs) > len(shown))
    cuts += [f"the first {n} of {len(keys):,} series"] * (len(keys) > n)
    picture.suptitle(f"Logged series{': ' * bool(cuts)}{', '.join(cuts)}")
    style.legend(picture, [lines[i] for i in sorted(lines)], 2)
    yield "series", picture
