"""rho_t and log m_t over time, for the runs that matter most."""

from typing import Any

import numpy as np

from tracker.analysis import style
from tracker.analysis.answer import Answer, ask_rows
from tracker.kinds.landscape.compare import rho
from tracker.store.readonly import fetch

_MOST_RUNS = 8
_RHO_TICKS = (1e-100, 1e-20, 1e-5, 0.01, 0.25, 0.7, 0.9, 1, 1.1, 1.5, 4, 10, 100, 1e5, 1e20, 1e100)


def draw(found_answer: Answer) -> style.Pictures:
    """Draw the first runs that violate rho < 1, or else those that come closest."""
    db, ask = found_answer.db, found_answer.ask
    found = list(rho.answer(db, ask).table(None).fetch(db, _MOST_RUNS + 1).dicts())
    title = (
        f"Of the runs in which rho reaches 1, the {_MOST_RUNS} that matter most:\npassed audits "
        "first, then lasting and high peaks"
        if found[_MOST_RUNS:]
        else "The runs in which rho reaches 1"
    )
    if not found:
        where = ask.filters.clause("rho_max IS NOT NULL")
        found = ask_rows(
            db, f"SELECT * FROM landscape_runs {where} ORDER BY rho_max DESC LIMIT {_MOST_RUNS}"
        )
        title = "rho stays below 1 in every run; these come closest"
    if not found:
        return
    runs = found[:_MOST_RUNS]
    picture = style.figure(3.4 + 0.16 * len(runs))
    growth, mass = style.axes_of(picture, 2)
    for n, run in enumerate(runs):
        query = (
            f"SELECT t, rho_t, log_m_t FROM trace_rows WHERE run_id = '{run['run_id']}' ORDER BY t"
        )
        t, rho_t, log_m = np.array(fetch(db, query).rows, float).T
        marks = [
            "" if run["audit_ok"] else " (audit failed)",
            " (persistent)" if run["persistent"] else "",
        ]
        look = {"color": style.COLOURS[n], "linestyle": style.DASHES[n % 4], "linewidth": 1.3}
        look["marker"] = "o" if t.size == 1 else ""
        shown = np.where((rho_t > 1e-100) & (rho_t < 1e100), rho_t, np.nan)
        growth.plot(t, shown, label=style.words(run["name"], 90) + "".join(marks), **look)
        mass.plot(t, log_m, **look)
    growth.axhline(1, color=style.GREY, linewidth=0.7, zorder=0)
    _stretch_around_one(growth)
    growth.set(ylabel=r"$\rho_t$, the largest growth factor outside")
    if mass.dataLim.ymin < -60:
        mass.set_yscale("symlog", linthresh=1)
    mass.set(ylabel=r"$\log m_t$, the mass outside", ylim=(None, 0.3))
    for axes in growth, mass:
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)
        axes.set(xlabel="step $t$", xlim=(0, None))
    picture.suptitle(title)
    style.legend(picture, growth, 1)
    yield "rho", picture


def _stretch_around_one(axes: Any) -> None:
    """Give the y axis a scale that magnifies the values near 1.

    The question is on which side of 1 a curve lies, often by a few hundredths.
    """

    def forward(rho: Any) -> Any:
        return np.arcsinh(10 * np.log(np.maximum(rho, 1e-200)))

    axes.set_yscale(
        "function", functions=(forward, lambda y: np.exp(np.sinh(np.clip(y, -9, 9)) / 10))
    )
    low, high = min(axes.dataLim.ymin, 0.9), max(axes.dataLim.ymax, 1.1)
    axes.set_yticks(_RHO_TICKS, [f"{tick:g}" for tick in _RHO_TICKS])
    axes.set_ylim(low**1.2, high**1.2)
