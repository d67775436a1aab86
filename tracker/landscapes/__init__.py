"""Landscape runs between the engine and the store: their specs, rows and findings."""
