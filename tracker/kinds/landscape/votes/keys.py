"""The keys of `[landscape]` with `type = "votes"`, and of its `[groups]`."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from tracker import settings
from tracker.core.text import listing
from tracker.engine.votes.params import ENOUGH_RATERS, FOLDS
from tracker.errors import InputError
from tracker.kinds.landscape.spec.groups import LARGEST_REWARD, Size
from tracker.specs.validation import Name, Strict, TableOrText, Text, Whole, validate

# The keys whose one value is a list or a table.
WHOLE_KEYS = ("vote_values", "exclude", "item_columns", "ignore_columns")

Shape = Literal["ratings", "pairs", "chosen", "matrix"]
_NEEDED: dict[Shape, tuple[str, ...]] = {
    "chosen": ("chosen_column", "rejected_column"),
    "pairs": ("item_a_column", "item_b_column", "winner_column"),
    "ratings": ("item_column", "vote_column"),
    "matrix": (),
}
_MEANINGS = ("a", "b", "tie", "skip")
_REFUSED = {
    "temperature": "the groups share one, so that a noisy group is not scaled up",
    "column": "`values` says which raters are in a group",
    "schedule": "held-out gains are for shares that stay the same",
    **dict.fromkeys(("eps", "good", "top"), "a group has a held-out gain, and no basin"),
}


def _as_texts(value: Any) -> Any:
    values = value if isinstance(value, list | tuple) else [value]
    return [str(each) if isinstance(each, bool) else each for each in values]


def _meaning(value: Any) -> float | str:
    if isinstance(value, str) and value.strip().lower() in _MEANINGS:
        return value.strip().lower()
    if isinstance(value, int | float) and abs(value) <= LARGEST_REWARD:
        return float(value)
    raise ValueError('expected a number or "skip", or for pairs "a", "b" or "tie"')


Texts = Annotated[tuple[Text, ...], BeforeValidator(_as_texts)]


class VoteKeys(Strict):
    """Where the votes are, and what their columns mean.

    `raters` and `items` are tables that are joined by id. `vote_values` maps words to numbers, to
    "skip", or for pairs to "a", "b" or "tie". `exclude` leaves out whatever has one of
    these values in a column of any of the three tables. `clustered` says that the groups were
    found in these same votes; Polis's are recognised.
    """

    path: Annotated[Text, Field(min_length=1)] | None = None
    data: TableOrText | None = None
    rater_column: Name = ""  # stored votes need none
    item_column: Name | None = None
    vote_column: Name | None = None
    item_a_column: Name | None = None
    item_b_column: Name | None = None
    winner_column: Name | None = None
    chosen_column: Name | None = None
    rejected_column: Name | None = None
    item_columns: Texts | None = None
    ignore_columns: Texts = ()
    vote_values: dict[Text, Annotated[float | str, BeforeValidator(_meaning)]] | None = None
    higher_is_better: bool = True
    group_column: Name | None = None
    clustered: bool | None = None
    prompt_column: Text | None = None
    text_column: Text | None = None
    text_a_column: Name | None = None
    text_b_column: Name | None = None
    raters: TableOrText | None = None
    raters_id_column: Name | None = None
    items: TableOrText | None = None
    items_id_column: Name | None = None
    exclude: dict[Name, Texts] = Field(default_factory=dict)
    min_raters: Annotated[Whole, Field(ge=FOLDS)] = ENOUGH_RATERS
    min_votes: Annotated[Whole, Field(ge=1)] = 2
    sheet: Text | None = None
    raters_sheet: Text | None = None
    items_sheet: Text | None = None
    quotes: bool | None = None

    @property
    def layout(self) -> Shape:
        """The shape of the table of votes, which follows from the columns that are named."""
        if self.chosen_column or self.rejected_column:
            return "chosen"
        if self.item_a_column or self.item_b_column or self.winner_column:
            return "pairs"
        return "ratings" if self.vote_column or (self.item_column and not self.items) else "matrix"

    @property
    def prompt_name(self) -> str:
        """The column of the prompts. Unless the key is set, one named so is used if it is there."""
        return "prompt" if self.prompt_column is None else self.prompt_column

    @property
    def text_name(self) -> str:
        """The column of the items' texts, which is found in the same way."""
        return "text" if self.text_column is None else self.text_column

    def vote_columns(self) -> dict[str, str]:
        """The columns that make up a vote, by their keys. For pairs `vote_column` is the winner."""
        given = vars(self) | {"winner_column": self.winner_column or self.vote_column}
        needed = _NEEDED[self.layout]
        if not self.rater_column:
            raise InputError("the key 'landscape.rater_column' is missing: it says who voted")
        if missing := [key for key in needed if not given[key]]:
            raise InputError(
                f"the key 'landscape.{missing[0]}' is missing: these votes need {listing(needed)}"
            )
        return {"rater_column": self.rater_column} | {key: str(given[key]) for key in needed}

    def idle_keys(self) -> dict[str, str]:
        """Why a key has no effect, for each key that has none."""
        idle: dict[str, str] = {}
        if self.layout != "matrix":
            idle |= dict.fromkeys(("item_columns", "ignore_columns"), "the votes are no matrix")
        if self.layout in ("ratings", "matrix"):
            idle |= dict.fromkeys(("text_a_column", "text_b_column"), "the votes are no pairs")
        if self.layout == "chosen":
            unused = (*_NEEDED["pairs"], "vote_column", "vote_values")
            idle |= dict.fromkeys(unused, "the chosen item is the winner")
        elif self.winner_column:
            idle["vote_column"] = "winner_column has the votes"
        if self.layout != "ratings" and (self.items is None or self.items_id_column):
            idle["item_column"] = "other keys name the items"
        for table in "raters", "items":
            if getattr(self, table) is None:
                keys = f"{table}_id_column", f"{table}_sheet"
                idle |= dict.fromkeys(keys, f"the key `{table}` names no table")
        return idle


class VoteGroup(Strict):
    """One group of raters: those with one of `values` in the group column, by default its name."""

    share: Size | None = None
    values: Annotated[Texts, Field(min_length=1)] | None = None


def read_vote_groups(data: Any, others: Collection[str] = ()) -> Mapping[str, VoteGroup]:
    """Check the `[groups]` of a spec with votes, which may have none.

    `others` are further keys of a group, which the caller reads.
    """
    if data is None:
        return {}
    if not isinstance(data, dict) or not all(name.strip() for name in data):
        raise InputError("groups must have a table for each group, such as [groups.young]")
    settings.GROUPS.check(len(data), "[groups]")
    found = {}
    for name, keys in data.items():
        if isinstance(keys, dict):
            keys = {key: value for key, value in keys.items() if key not in others}
            for key in (key for key in keys if key in _REFUSED):
                raise InputError(f"groups.{name}.{key} has no meaning with votes: {_REFUSED[key]}")
        found[name] = validate(VoteGroup, keys, f"groups.{name}")
    return found
