"""Verifying instrument runs, and comparing two runs of one identity."""
