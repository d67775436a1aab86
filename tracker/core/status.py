"""The status of a stored run."""

from enum import StrEnum


class Status(StrEnum):
    """The values of the column `status`. Only a finished run has results that can count.

    Code that needs results asks whether a run is finished, and never whether it has not failed.
    """

    FINISHED = "finished"
    FAILED = "failed"
