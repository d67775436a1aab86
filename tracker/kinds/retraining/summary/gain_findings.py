"""What a training did for each group, in plain words.

A `step` has the columns of the view `training_steps`, and `gains` its rows of `training_gains`.
"""

from collections.abc import Iterator, Sequence

from tracker.core.rows import Row
from tracker.core.text import count, interval_cell
from tracker.kinds.landscape.summary import wording

_OVER = {
    "paired": "over the prompts, which are the same at both steps",
    "unpaired": "over the prompts, which differ between the steps",
    "replies": "over the replies, since there are no prompts to tell apart",
}


def verdict(step: Row, n_groups: int) -> str:
    """Whether some group is worse off. One interval decides, so many groups do not make one."""
    low, high = step["worst_gain_low"], step["worst_gain_high"]
    some, every = ("at least one group", "every group") if n_groups > 1 else ("the group",) * 2
    if not step["t"]:
        return "there is only one step, so there is no gain to measure"
    if low is None:
        return "the samples cannot tell whether any group loses"
    if high < 0:
        return f"{some} is worse off"
    return (
        f"{every} is better off" if low > 0 else "it is too close to tell whether any group loses"
    )


def finding(first_step: int, step: Row, gains: Sequence[Row]) -> str:
    """The verdict, with each group's gain and the least of them."""
    words = verdict(step, len(gains))
    if not step["t"]:
        return words
    each = wording.some([*map(_gain, sorted(gains, key=lambda row: row["gain"] or 0))])
    words += f". From step {first_step:,} to step {step['step']:,}, with 95% intervals: {each}"
    if step["worst_group"] is None or not gains[1:]:
        return words
    words += f". The lowest estimate is that of {wording.group(step['worst_group'])}"
    if step["worst_gain_low"] is None:
        return words
    ends = wording.interval(step["worst_gain_low"], step["worst_gain_high"])
    return f"{words}, and the worst-off group's true gain is {ends}"


def _gain(row: Row) -> str:
    name = wording.group(row["group_name"])
    if row["change"] is None:
        return f"{name} has no reward at one of these steps"
    if row["gain"] is None:
        ends = (
            row["change_low"] is not None
            and f"{row['change_low']:z.3g} to {row['change_high']:z.3g}"
        )
        return (
            f"{name} {row['change']:+z.3g} in its own units ({ends or 'no interval'}; its SD at "
            "the start is 0)"
        )
    ends = row["gain_low"] is not None and wording.interval(row["gain_low"], row["gain_high"])
    return f"{name} {row['gain']:+z.2f} SD ({ends or 'no interval'})"


def method(step: Row) -> str:
    """What the intervals allow for, and what they do not."""
    return (
        f"The intervals are {_OVER[step['design']]}. They hold for this one training, and another "
        "seed may end elsewhere."
    )


def unscored(start: Sequence[Row], gains: Sequence[Row], sizes: Sequence[int]) -> Iterator[str]:
    """Say which groups left some replies without a reward. `sizes` has both steps' replies."""
    for before, now in zip(start, gains, strict=True):
        if now["change"] is not None and [before["n_scored"], now["n_scored"]] != [*sizes]:
            yield (
                f"The gain of {wording.group(now['group_name'])} is among the replies that it "
                f"scored: {before['n_scored']:,} of {sizes[0]:,} at the start, and "
                f"{now['n_scored']:,} of {count(sizes[1], 'sample')} at the end."
            )


def cell(row: Row, name: str, form: str = "z.2f") -> str | None:
    """A column with its interval, for a table."""
    return interval_cell(row[name], row[f"{name}_low"], row[f"{name}_high"], form)
