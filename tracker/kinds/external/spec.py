"""The resolved spec of a recorded run."""

from pydantic import Field

from tracker.core.resolved import ResolvedSpec
from tracker.core.rows import Row
from tracker.kinds.external.values import flattened


class RecordedSpec(ResolvedSpec):
    """Holds the parameters that the user's program gave, nested as it gave them."""

    kind: str
    given: Row = Field(alias="params")

    def params(self) -> Row:
        return {key: value for key, value in flattened(self.given).items() if value is not None}
