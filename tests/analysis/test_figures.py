"""Figures for a paper: at a column's width, with the user's title, and in grey."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.text import Text

from tests.support.user import plateau
from tests.support.votes import simulated
from tracker.analysis import style
from tracker.core.catalog import comparisons

COLUMN = (3.3, 2)


def ink_at_the_edge(figure):
    """Whether a picture is cut off, judged by its pixels."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    figure.set_dpi(200)
    (canvas := FigureCanvasAgg(figure)).draw()
    grey = np.asarray(canvas.buffer_rgba())[..., :3].min(axis=2)
    return min(grey[0].min(), grey[-1].min(), grey[:, 0].min(), grey[:, -1].min()) < 200


def texts(figure):
    return [each for each in figure.findobj(Text) if each.get_text() and each.get_visible()]


@pytest.mark.parametrize("new_database", ["sqlite"], indirect=True)
def test_every_picture_is_whole_and_legible_in_one_column(landscapes, models):
    keys = simulated()[1]
    models.launch({"name": "v", "landscape": keys, "steps": 2, "rule": ["own", "mean", "maxmin"]})
    models.launch("finite-samples", set={"seed": [0, 1], "samples": [10, 100], "rounds": 5})
    heights = {}
    for question in comparisons():
        for n, figure in enumerate(models.api.plot(question, size=COLUMN)):
            heights[question, n] = figure.get_figheight()
            assert figure.get_figwidth() == COLUMN[0] and not ink_at_the_edge(figure), question
            assert min(text.get_fontsize() for text in texts(figure)) >= 6, question
    assert {"groups", "remedies", "forecast", "survival", "profiles"} <= {q for q, _ in heights}
    assert [heights[q, 0] for q in ("groups", "remedies", "survival", "claims")] == [2] * 4


def test_a_picture_that_cannot_fit_grows_and_says_so(local):
    local.launch(plateau())
    done = local("compare", "claims", "--plot", "c.pdf", "--size", "3.3", "1")
    assert "inches high, since less would clip it" in done.stderr
    (figure,) = local.api.plot("claims", size=(3.3, 1))
    assert figure.get_figheight() > 1 and not ink_at_the_edge(figure)


def test_a_triangle_grows_until_its_numbers_have_room(local):
    local.launch("three-groups", set={"steps": 2})
    triangle = local.api.plot("groups", size=COLUMN)[0]
    assert not triangle.axes[0].axison and triangle.axes[0].bbox.width >= 2 * triangle.dpi


def test_the_title_is_the_users_text(local):
    local.launch(plateau())
    title = r"From $5 to $\bad"
    done = local("compare", "claims", "--plot", "c.svg", "--title", title)
    assert "For the caption" in done.stderr and "The claims" in done.stderr
    assert "From" in Path("c.svg").read_text() and "The claims" not in Path("c.svg").read_text()
    (figure,) = local.api.plot("claims", title="", size=COLUMN)
    assert not any("claims" in text.get_text() for text in texts(figure))
    assert "--title goes with --plot" in local("compare", "claims", "--title", "", status=2).stderr


def test_the_first_colours_differ_in_grey():
    def lightness(colour):  # CIE L*
        rgb = np.array(to_rgb(colour))
        linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
        return max(116 * np.cbrt(linear @ [0.2126, 0.7152, 0.0722]) - 16, 0)

    assert min(abs(a - b) for a, b in combinations(map(lightness, style.COLOURS[:4]), 2)) > 15
