"""The landscape type `votes`: items that raters have judged, each rater only some of them."""

from collections.abc import Iterator

from tracker.core.rows import Row
from tracker.kinds.landscape.spec.types import LandscapeType
from tracker.kinds.landscape.votes.keys import WHOLE_KEYS, VoteKeys


class VotesType(VoteKeys, LandscapeType):
    """Its groups come from the raters and its gains are held out, so it has its own method."""

    resolver_path = "tracker.kinds.landscape.votes.resolving:resolve"
    computer_path = "tracker.kinds.landscape.votes.computing:compute"

    @classmethod
    def whole_keys(cls, grid: Row, table: str) -> Iterator[str]:
        yield from (f"{table}.{key}" for key in WHOLE_KEYS)
        tables = groups if isinstance(groups := grid.get("groups"), list) else [groups]
        for each in tables:
            yield from (
                f"groups.{name}.values" for name in (each if isinstance(each, dict) else ())
            )
