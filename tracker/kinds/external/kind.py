"""The kind of run whose results a user's own code records, into the shared tables."""

from tracker.core.kind import Uncomputable
from tracker.core.resolved import ResolvedSpec
from tracker.core.rows import Row
from tracker.kinds import EXTERNAL
from tracker.kinds.external.values import flattened


class RecordedSpec(ResolvedSpec):
    """The spec of a recorded run, which holds the parameters that its program gave."""

    def params(self) -> Row:
        given = flattened(self.to_json()["params"])
        return {key: value for key, value in given.items() if value is not None}


class ExternalKind(Uncomputable):
    manifest = EXTERNAL
    name, result_version = manifest.name, manifest.result_version
    reason = "your own code computed it, and the tracker holds only its results"
    spec_type = RecordedSpec


KIND = ExternalKind()
