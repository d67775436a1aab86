"""The errors under the name that the first release gave them. They live in `tracker.errors`."""

from tracker.errors import RESUME, InputError, StorageError, TrackerError

__all__ = ["RESUME", "InputError", "StorageError", "TrackerError"]
