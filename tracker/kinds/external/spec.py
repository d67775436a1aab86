"""The resolved spec of a recorded run."""

from pydantic import Field

from tracker.core.labels import LONGEST_RUN_NAME
from tracker.core.resolved import ResolvedSpec
from tracker.core.rows import Row
from tracker.core.text import cell, name_terms
from tracker.kinds.external.values import flattened


class RecordedSpec(ResolvedSpec):
    """Holds the parameters that the user's program gave, nested as it gave them."""

    kind: str
    given: Row = Field(alias="params")

    def params(self) -> Row:
        return {key: value for key, value in flattened(self.given).items() if value is not None}

    def explains(self, name: str) -> bool:
        own = {f"{key}={cell(value)}" for key, value in flattened(self.given).items()}
        head, *terms = name_terms(name).values()
        is_cut = len(name) == LONGEST_RUN_NAME
        return not head and ({*terms[:-1]} <= own if is_cut else {*terms} == own)
