"""The kind of run whose results a user's own code records, into the shared tables."""

from tracker.core.kind import Uncomputable
from tracker.kinds import EXTERNAL
from tracker.kinds.external.spec import RecordedSpec


class ExternalKind(Uncomputable):
    manifest = EXTERNAL
    name, result_version = manifest.name, manifest.result_version
    reason = "your own code computed it, and the tracker holds only its results"
    spec_type = RecordedSpec


KIND = ExternalKind()
