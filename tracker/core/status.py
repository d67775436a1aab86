"""The status of a run."""

from enum import StrEnum


class Status(StrEnum):
    """The values of the column `status`. Only a finished run has results that can count.

    Code that needs results asks whether a run is finished, and never whether it has not failed.
    A finished or failed run is *stored*, and never changes. The other two are *in progress*.
    """

    FINISHED = "finished"
    FAILED = "failed"
    RUNNING = "running"
    DIED = "died"  # its process was killed or interrupted, and it may still be resumed

    @property
    def in_progress(self) -> bool:
        return self in (Status.RUNNING, Status.DIED)
