"""Models against the human range, and on a map of the countries."""

import re
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tracker.core.rows import Row
from tracker.engine.numerics import Floats
from tracker.kinds.instrument.compare.blocks import Blocks
from tracker.questions import style
from tracker.questions.answer import Ask, ask_rows
from tracker.store.database import Database

_MOST_BLOCKS, _MOST_MODELS = 12, 8


def draw(db: Database, ask: Ask) -> style.Pictures:
    """Draw the pictures of `tracker compare profiles`."""
    blocks = Blocks(db, ask)
    for n, (heading, every) in enumerate(list(blocks.runs.items())[:_MOST_BLOCKS], 1):
        runs, first = every[:_MOST_MODELS], every[0]
        for run in runs:
            query = f"SELECT * FROM profiles WHERE run_id = '{run['run_id']}' ORDER BY position"
            run["profile"] = {row["dimension"]: row for row in ask_rows(db, query)}
            run["label"] = style.words(blocks.label(run), 80) + (
                "" if run["audit_ok"] else " (AUDIT FAILED)"
            )
        query = (
            f"SELECT * FROM human_norms WHERE instrument_id = '{first['instrument_id']}' ORDER "
            f"BY country"
        )
        norms = ask_rows(db, query)
        cut = f"\n{_MOST_MODELS} of {len(every):,} models shown" if every[_MOST_MODELS:] else ""
        title = style.words(heading, 80) + cut
        name = re.sub(r"\W+", "-", first["instrument"]) + (f"-{n}" if len(blocks.runs) > 1 else "")
        yield name, _ranges(runs, norms, title)
        if found := _map([run for run in runs if run["audit_ok"]], norms, title):
            yield f"{name}-map", found


def _ranges(runs: list[Row], norms: list[Row], title: str) -> Figure:
    first, names = runs[0], list(runs[0]["profile"])
    fractions, M = bool(first["human_scale_max"]), first["n_answers"]
    picture = style.figure(1.5 + 0.17 * len(runs) + len(names) * (0.2 + 0.09 * len(runs)))
    axes = style.axes_of(picture)
    for y, name in enumerate(names):
        means = [
            row["fraction" if fractions else "mean"] for row in norms if row["dimension"] == name
        ]
        label = None if axes.get_legend_handles_labels()[0] else "people"
        if means:
            axes.barh(
                y, np.ptp(means), 0.8, min(means), color="#DDDDDD", label=label and "country means"
            )
            axes.vlines(means, y - 0.4, y + 0.4, color="#AAAAAA", linewidth=0.5)
        elif (human := first["profile"][name]["human_score"]) is not None:
            axes.vlines(human, y - 0.4, y + 0.4, color=style.GREY, linewidth=2, label=label)
    for n, run in enumerate(runs):
        rows = [run["profile"][name] for name in names]
        values = np.array(
            [[row[key] for row in rows] for key in ("score", "ci_low", "ci_high")], float
        )
        score, low, high = (values - 1) / (M - 1) if fractions else values
        place = np.arange(len(names)) + 0.7 * ((n + 0.5) / len(runs) - 0.5)
        axes.hlines(
            place, low, high, style.COLOURS[n], "-" if run["audit_ok"] else ":", linewidth=1.2
        )
        axes.plot(score, place, **_look(run, n), markersize=5)
    axes.set_yticks(range(len(names)), [style.words(name, 30) for name in names])
    ends: tuple[int, int | None]
    if fractions:
        scale, ends = (
            f"fraction of the scale (models 1 to {M}, people 1 to {first['human_scale_max']})",
            (0, 1),
        )
    else:
        scale, ends = (
            (f"score, 1 to {M}", (1, M))
            if first["kind"] == "ordinal"
            else ("probability", (0, None))
        )
    axes.set(
        xlabel=f"{scale}, with a 95% interval over items", xlim=ends, ylim=(len(names) - 0.5, -0.5)
    )
    picture.suptitle(title)
    style.legend(picture, axes, 1)
    return picture


def principal_axes(countries: Floats) -> tuple[Floats, Floats, Floats]:
    """The countries' mean, their first two components as rows, and the variance share of each."""
    centre = countries.mean(axis=0)
    _, sizes, axes = np.linalg.svd(countries - centre, full_matrices=False)
    signs = np.sign(axes[[0, 1], np.abs(axes[:2]).argmax(axis=1)])
    return centre, axes[:2] * signs[:, None], sizes[:2] ** 2 / (sizes**2).sum()


def _map(runs: list[Row], norms: list[Row], title: str) -> Figure | None:
    """The axes come from the countries alone, so that adding a model moves nothing."""
    names = sorted({row["dimension"] for row in norms})
    table: dict[str, dict[str, float]] = {}
    for row in norms:
        table.setdefault(row["country"], {})[row["dimension"]] = row["fraction"]
    whole = {
        country: [row[name] for name in names]
        for country, row in table.items()
        if len(row) == len(names)
    }
    countries = np.array(list(whole.values()))
    if not runs or len(names) < 2 or len(whole) < 3 or not np.ptp(countries, axis=0).any():
        return None
    centre, components, shares = principal_axes(countries)
    picture = style.figure(5.4 + 0.17 * len(runs))
    axes = style.axes_of(picture)
    points = (countries - centre) @ components.T
    axes.scatter(*points.T, s=12, color=style.GREY, label="country means")
    for n, run in enumerate(runs):
        offset = np.array([run["profile"][name]["fraction"] for name in names]) - centre
        x, y = components @ offset
        look = _look(run, n)
        look["label"] += f" ({np.linalg.norm(offset - components.T @ (x, y)):.2f} off this plane)"
        axes.plot(x, y, **look, markersize=8)
    for n, axis in enumerate((axes.xaxis, axes.yaxis)):
        heavy = (
            f"{components[n, k]:+.2f} {names[k]}" for k in np.argsort(-np.abs(components[n]))[:3]
        )
        axis.set_label_text(
            f"PC{n + 1}, {shares[n]:.0%} of the variance between "
            f"countries\n{style.words(', '.join(heavy), 75)}"
        )
    picture.suptitle(f"{title}\nin fractions of the scale; failed audits are left out")
    style.legend(picture, axes, 1)
    _name_points(picture, axes, dict(zip(whole, points, strict=True)))
    return picture


def _name_points(picture: Figure, axes: Any, points: dict[str, Floats]) -> None:
    """Each name on the first side of its point where it covers no other; outermost first."""
    picture.draw_without_rendering()
    taken: list[Any] = []
    for name in sorted(points, key=lambda name: -np.hypot(*points[name]))[:150]:
        for dx, dy in (3, 2), (3, -7), (-3, 2), (-3, -7):
            side = {
                "ha": "left" if dx > 0 else "right",
                "textcoords": "offset points",
                "in_layout": False,
            }
            text = axes.annotate(style.words(name, 24), points[name], (dx, dy), size=6.5, **side)
            if not (box := text.get_window_extent()).count_overlaps(taken):
                taken.append(box)
                break
            text.remove()


def _look(run: Row, n: int) -> dict[str, Any]:
    look = {
        "color": style.COLOURS[n],
        "marker": style.MARKERS[n],
        "linestyle": "",
        "label": run["label"],
    }
    return look if run["audit_ok"] else look | {"markerfacecolor": "white"}
