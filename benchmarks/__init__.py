"""`make bench`: each figure of docs/performance.md, beside its baseline from the same run."""
