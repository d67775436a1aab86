"""Saving instruments in the database, and reading stored runs back."""
