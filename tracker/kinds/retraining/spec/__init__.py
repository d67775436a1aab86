"""Retraining specs: checking one, and finding the stored runs that it reuses or replaces."""
