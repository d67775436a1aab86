"""The picture of `compare gains`."""

import numpy as np

from tracker.analysis import style
from tracker.analysis.arrays import columns
from tracker.kinds.retraining.compare.gains import TrainingGains

_MOST_PANELS, _MOST_GROUPS = 3, 8


def draw(answer: TrainingGains) -> style.Pictures:
    """Draw each group's gain by step, with its interval, for the newest runs."""
    every = [rows for rows in answer.runs() if any(r["t"] and r["gain"] is not None for r in rows)]
    if not (shown := every[: 1 if style.is_small() else style.across(_MOST_PANELS)]):
        return
    picture = style.figure(3.2)
    panels = picture.subplots(1, len(shown), sharey=True, squeeze=False)[0]
    known = (row["group_name"] for rows in shown for row in rows if row["gain"] is not None)
    names = list(dict.fromkeys(known))[:_MOST_GROUPS]
    lines, bands = {}, []
    for axes, rows in zip(panels, shown, strict=True):
        axes.axhline(0, color=style.GREY, linewidth=0.8)
        for n, name in enumerate(names):
            if not (own := [row for row in rows if row["group_name"] == name]):
                continue
            step, gain, low, high = columns(own, "step", "gain", "gain_low", "gain_high")
            low[0] = high[0] = gain[0]
            look = {"color": style.COLOURS[n], "label": style.words(name, 24)}
            marks = {
                "marker": style.MARKERS[n],
                "markersize": 3.5,
                "markevery": step.size // 20 + 1,
            }
            (lines[name],) = axes.plot(step, gain, linewidth=1.4, **look, **marks)
            bands.append((axes, step, low, high, style.COLOURS[n]))
            axes.update_datalim([(step[0], y) for y in (*low, *high) if np.isfinite(y)])
        failed = "" if rows[0]["audit_ok"] else ", audit failed"
        title = f"{rows[0]['name'].partition(' (')[0]} ({rows[0]['run_id'][:8]}{failed})"
        axes.set_title(style.words(title, 90 // len(shown)), size=8)
        axes.set_xlabel("training step")
        axes.xaxis.get_major_locator().set_params(integer=True)
    panels[0].autoscale_view()
    limits = panels[0].set_ylim(panels[0].get_ylim())
    for axes, step, low, high, colour in bands:  # an interval with no end reaches the edge
        ends = np.clip([low, high], *limits)
        axes.fill_between(step, *ends, color=colour, alpha=0.18, linewidth=0)
    panels[0].set_ylabel("gain, in SD at the start")
    picture.suptitle("Gains with 95% intervals")
    style.legend(picture, list(lines.values()), 4)
    runs = len(answer.runs()) - len(shown)
    groups = len({row["group_name"] for rows in shown for row in rows} - {*names})
    omitted = style.counted(runs, "other run"), style.counted(groups, "group")
    yield "gains", style.left_out(picture, *omitted)
