"""rho_t and log m_t over time, for the runs that matter most."""

from typing import Any

import numpy as np

from tracker.analysis import style
from tracker.kinds.landscape.compare.rho import RhoAnswer

_RHO_TICKS = (1e-100, 1e-20, 1e-5, 0.01, 0.25, 0.7, 0.9, 1, 1.1, 1.5, 4, 10, 100, 1e5, 1e20, 1e100)


def draw(answer: RhoAnswer) -> style.Pictures:
    """Draw the first runs that violate rho < 1, or else those that come closest."""
    runs, reach_one, has_more = answer.curves
    if not runs:
        return
    if has_more:
        title = (
            f"Of the runs in which rho reaches 1, the {len(runs)} that matter most:\n"
            "passed audits first, then lasting and high peaks"
        )
    elif reach_one:
        title = "The runs in which rho reaches 1"
    else:
        title = "rho stays below 1 in every run; these come closest"
    picture = style.figure(3.4 + 0.16 * len(runs))
    growth, mass = style.axes_of(picture, 2)
    for n, (run, trace) in enumerate(runs):
        t, rho_t, log_m = np.array([[*row.values()] for row in trace], float).T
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
