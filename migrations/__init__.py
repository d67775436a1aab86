"""Alembic's revisions of the schema, and the backfills that follow them."""
