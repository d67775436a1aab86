"""The types of reader that a spec's `[reader]` table can name."""
