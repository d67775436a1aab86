"""Landscape runs: a model retrained on its own samples, which two groups curate."""
