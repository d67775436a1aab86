"""The errors that the tracker raises. The command line shows each as one message."""

RESUME = "What was stored is safe, and the same command resumes from there"


class TrackerError(Exception):
    """Something could not be done. The message names the cause and what to do next."""


class InputError(TrackerError):
    """The user's spec, file, query or option is invalid."""


class TrainingError(TrackerError):
    """A model's training has diverged, or has run out of memory."""


class StorageError(TrackerError):
    """The database could not do what was asked. Nothing of that transaction was kept."""


class ConnectionLost(StorageError):
    """The database server went away. Repeating the call resumes from what was stored."""


class MirrorError(TrackerError):
    """MLflow could not be reached or written. The database has lost nothing."""


def unexpected(error: BaseException) -> str:
    """The message for an unexpected exception."""
    return (
        f"{type(error).__name__}: {error} (to see where this arose, repeat it with TRACKER_DEBUG=1 "
        "or `tracker --debug`)"
    )
