"""Instrument runs between the engine and the store: their files, specs, rows and findings."""
