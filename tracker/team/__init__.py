"""One history for several people: merging databases, and confirming stored runs."""
