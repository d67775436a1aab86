"""Reading and writing the history, on SQLite and PostgreSQL."""
