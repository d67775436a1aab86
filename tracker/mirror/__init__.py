"""The MLflow mirror. The database is the record, and `sync` can always rebuild this from it."""
