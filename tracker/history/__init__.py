"""Changing and confirming stored runs: annotations, merges and verification."""
