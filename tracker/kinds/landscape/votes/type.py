"""The landscape type `votes`: items that raters have judged, each rater only some of them."""

from collections.abc import Iterator

from tracker.core.rows import Row
from tracker.errors import InputError
from tracker.kinds.landscape.spec.types import LandscapeType
from tracker.kinds.landscape.votes.keys import WHOLE_KEYS, VoteKeys
from tracker.specs.validation import validate

# Likely guesses at a key, whose nearest spelling would be a wrong one.
_MEANT = {
    **dict.fromkeys(("rating_column", "score_column", "value_column"), "vote_column"),
    **dict.fromkeys(("vote_map", "mapping", "words", "values"), "vote_values"),
    "left_column": "item_a_column",
    "right_column": "item_b_column",
    "items_path": "items",
    "raters_path": "raters",
    "min_group_size": "min_raters",
}


class VotesType(VoteKeys, LandscapeType):
    """Its groups come from the raters and its gains are held out, so it has its own method."""

    resolver_path = "tracker.kinds.landscape.votes.resolving:resolve"
    computer_path = "tracker.kinds.landscape.votes.computing:compute"

    @classmethod
    def read(cls, keys: Row, table: str) -> "VotesType":
        """Check the keys of a spec's `table`."""
        for key in (key for key in keys if key in _MEANT):
            raise InputError(f"unknown key '{table}.{key}'. Did you mean {_MEANT[key]!r}?")
        return validate(cls, keys | {"type": "votes"}, table)

    @classmethod
    def whole_keys(cls, grid: Row, table: str) -> Iterator[str]:
        yield from (f"{table}.{key}" for key in WHOLE_KEYS)
        tables = groups if isinstance(groups := grid.get("groups"), list) else [groups]
        for each in tables:
            yield from (
                f"groups.{name}.values" for name in (each if isinstance(each, dict) else ())
            )
