"""The tables, as SQLAlchemy declares them. The views' SQL is in the migrations."""

from tracker.schema import instruments, landscapes, runs
from tracker.schema.base import metadata

__all__ = ["instruments", "landscapes", "metadata", "runs"]
